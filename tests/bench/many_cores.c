/* Preloaded into a command, it models as many cores as `--threads` says. Each parallel region runs on one thread, and
 * the processor time of each of its work units is dealt to the core that would be free first. A static loop is taken to
 * divide evenly. Memory bandwidth and the cost of barriers are left out.
 *
 * At exit it prints a line for each region: "span ADDRESS WORK ELAPSED LOCKED BARRIERS", in seconds. Address 0 is the
 * serial code. Locked time is in critical sections and in writes, since a file takes one write at a time. */
#include <dlfcn.h>
#include <omp.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MAX_CORES 1024
#define MAX_REGIONS 256
#define REAL(name) ((typeof(&(name)))dlsym(RTLD_NEXT, #name))

static struct region {
    void *body;
    double work, elapsed, locked;
    long barriers;
} regions[MAX_REGIONS], *current = regions;

static double loads[MAX_CORES], lap_start, carried; /* carried: earlier laps of the unit that is running */
static int cores = 1, depth;
static bool in_unit;

static double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double lap(void)
{
    double before = lap_start;
    lap_start = now();
    current->work += lap_start - before;
    return lap_start - before;
}

static void deal(double seconds)
{
    int idlest = 0;
    for (int i = 1; i < cores; i++)
        idlest = loads[i] < loads[idlest] ? i : idlest;
    loads[idlest] += seconds;
}

static bool next_unit(bool follows)
{
    double seconds = lap() + carried;
    if (in_unit)
        deal(seconds);
    for (int i = 0; !in_unit && i < cores; i++)
        loads[i] += seconds / cores;
    carried = 0;
    return in_unit = follows;
}

static void join(void)
{
    double longest = 0;
    next_unit(false);
    for (int i = 0; i < cores; i++) {
        longest = loads[i] > longest ? loads[i] : longest;
        loads[i] = 0;
    }
    current->elapsed += longest;
    current->barriers++;
}

[[gnu::destructor]] static void report(void)
{
    join();
    for (struct region *region = regions; region->barriers; region++) {
        Dl_info place = {0};
        dladdr(region->body, &place);
        fprintf(stderr, "span %#tx %f %f %f %ld\n", (char *)region->body - (char *)place.dli_fbase, region->work,
                region->elapsed, region->locked, region == regions ? 0 : region->barriers);
    }
}

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,*-missing-prototypes): other libraries' names */
void GOMP_parallel(void (*body)(void *), void *data, unsigned, unsigned flags)
{
    if (depth++ == 0) {
        join();
        for (current = regions + 1; current->body && current->body != body;)
            current++;
        current->body = body;
        cores = omp_get_max_threads();
    }
    REAL(GOMP_parallel)(body, data, 1, flags);
    if (--depth == 0) {
        join();
        current = regions;
        cores = 1;
    }
}

static long position, limit, stride;

bool GOMP_loop_nonmonotonic_dynamic_next(long *first, long *end)
{
    *first = position;
    *end = position = position + stride < limit ? position + stride : limit;
    return next_unit(*first < *end);
}

bool GOMP_loop_nonmonotonic_dynamic_start(long start, long stop, long step, long chunk, long *first, long *end)
{
    position = start, limit = stop, stride = step * chunk;
    return GOMP_loop_nonmonotonic_dynamic_next(first, end);
}

void GOMP_loop_end_nowait(void)
{
}

void GOMP_loop_end(void)
{
    join();
}

void GOMP_barrier(void)
{
    join();
}

/* The unit that makes the tasks keeps one of them. */
void GOMP_taskloop(void (*body)(void *), void *data, void *copy, long size, long alignment, unsigned flags,
                   unsigned long tasks, int priority, long start, long end, long step)
{
    carried += lap();
    REAL(GOMP_taskloop)(body, data, copy, size, alignment, flags, tasks, priority, start, end, step);
    double each = lap() / (double)tasks;
    carried += each;
    while (--tasks)
        deal(each);
}

/* A stream takes each unit in a critical section. */
void GOMP_critical_name_start(void **)
{
    next_unit(true);
}

void GOMP_critical_name_end(void **)
{
    current->locked += now() - lap_start;
}

ssize_t pwrite(int fd, const void *bytes, size_t size, off_t offset)
{
    double start = now();
    ssize_t count = syscall(SYS_pwrite64, fd, bytes, size, offset);
    current->locked += now() - start;
    return count;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name,*-missing-prototypes) */
