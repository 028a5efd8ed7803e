/* Preloaded into a command, it makes one of its file operations go wrong.
 *
 *     INGOT_FAULT=count       prints "changes=N reads=N" at exit
 *     INGOT_FAULT=kill:N      is killed at the Nth change to a file or a name; a write is torn in half
 *     INGOT_FAULT=full:N      from the Nth change on, writes find the disk full
 *     INGOT_FAULT=bad:N       the Nth read fails
 *     INGOT_FAULT=touch:N     the file of the Nth read is modified
 *     INGOT_FAULT=small:N     the disk has N bytes free */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic long changes, reads;

/* The number after `kind`, or -1 if another fault was asked for. */
static long wanted(const char *kind)
{
    const char *fault = getenv("INGOT_FAULT");
    return fault && strncmp(fault, kind, strlen(kind)) == 0 ? strtol(fault + strlen(kind), NULL, 10) : -1;
}

[[gnu::destructor]] static void report(void)
{
    if (wanted("count") == 0)
        fprintf(stderr, "changes=%ld reads=%ld\n", changes, reads);
}

static void change(void)
{
    if (++changes == wanted("kill:"))
        raise(SIGKILL);
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the C library's names are reserved */
ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
    long number = ++changes;
    bool killed = number == wanted("kill:");
    if (wanted("full:") > 0 && number >= wanted("full:")) {
        errno = ENOSPC;
        return -1;
    }
    ssize_t count = syscall(SYS_pwrite64, fd, bytes, killed ? size / 2 : size, offset);
    if (killed)
        raise(SIGKILL);
    return count;
}

ssize_t pread(int fd, void *into, size_t size, off_t offset)
{
    long number = ++reads;
    if (number == wanted("touch:"))
        futimens(fd, NULL);
    if (number != wanted("bad:"))
        return syscall(SYS_pread64, fd, into, size, offset);
    errno = EIO;
    return -1;
}

int rename(const char *from, const char *to)
{
    change();
    return renameat(AT_FDCWD, from, AT_FDCWD, to);
}

int unlink(const char *path)
{
    change();
    return unlinkat(AT_FDCWD, path, 0);
}

int ftruncate(int fd, off_t size)
{
    change();
    return (int)syscall(SYS_ftruncate, fd, size);
}

int statvfs(const char *, struct statvfs *disk)
{
    *disk =
        (struct statvfs){.f_frsize = 1, .f_blocks = wanted("small:") >= 0, .f_bavail = (fsblkcnt_t)wanted("small:")};
    return 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
