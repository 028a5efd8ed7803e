/* The mock's driver, which sends commands, and the device's process, which takes them. */
#include "tests/gpu/mock.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define USUAL_MEMORY (256 * MIB)
#define ADDRESS_SPACE ((size_t)1 << 40) /* never used twice, so that a stale pointer crashes */
#define PAGE 4096
#define MOST_ALLOCATIONS 256

enum action { DO_ALLOCATE, DO_RELEASE, DO_COPY_IN, DO_COPY_OUT, DO_MARK, DO_AWAIT, DO_LAUNCH, DO_GEMM };

struct command {
    enum action action;
    char *to;
    const char *from;
    int64_t count; /* bytes, items, or a fence */
    enum kernel kernel;
    union {
        union kernel_arguments arguments;
        struct gemm gemm;
    };
};

struct driver_state {
    int socket;
    pid_t process;
    char *pinned, *space;
    int64_t memory, used, next;
    struct command allocations[MOST_ALLOCATIONS];
};

static int64_t setting(const char *name, int64_t usual)
{
    const char *text = getenv(name);
    return text ? strtoll(text, NULL, 10) : usual;
}

/* An allocation ends where its last page does, and the next page is never mapped. */
static void map_allocation(const struct command *command, int protection)
{
    int64_t size = round_up(command->count, PAGE);
    if (mmap(command->to + command->count - size, (size_t)size, protection, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1,
             0) == MAP_FAILED)
        abort();
}

static void execute(const struct command *command)
{
#define KERNEL_NAME(name) #name,
    static const char *const names[] = {KERNELS(KERNEL_NAME)};
    const char *skipped = getenv("INGOT_MOCK_SKIP");
    if (command->action == DO_RELEASE)
        map_allocation(command, PROT_NONE);
    else if (command->action == DO_GEMM)
        mock_run_gemm(&command->gemm);
    else if (!skipped || strcmp(skipped, names[command->kernel]) != 0)
        mock_run_kernel(command->kernel, &command->arguments, command->count);
}

static void serve(int socket)
{
    struct command command, *queue = NULL;
    int64_t count = 0, done = 0, room = 0, marks[FENCES] = {0};
    for (int64_t life = setting("INGOT_MOCK_LIFE", INT64_MAX); life > 0; life--) {
        if (recv(socket, &command, sizeof command, MSG_WAITALL) != sizeof command)
            break;
        bool waits = command.action == DO_COPY_OUT || command.action == DO_AWAIT;
        while (waits && queue && done < (command.action == DO_AWAIT ? marks[command.count] : count))
            execute(&queue[done++]);
        if (command.action == DO_ALLOCATE) {
            map_allocation(&command, PROT_READ | PROT_WRITE);
            memset(command.to, 0xFF, (size_t)command.count);
        } else if (command.action == DO_COPY_IN || command.action == DO_COPY_OUT) {
            memcpy(command.to, command.from, (size_t)command.count);
        } else if (command.action == DO_MARK) {
            marks[command.count] = count;
        } else if (!waits) {
            if (count == room) {
                room = 2 * room + 64;
                struct command *grown = realloc(queue, (size_t)room * sizeof *queue);
                if (!grown)
                    abort();
                queue = grown;
            }
            queue[count++] = command;
        }
        if (waits)
            send(socket, "", 1, MSG_NOSIGNAL);
    }
    _exit(0);
}

static const char *submit(struct driver_state *state, struct command command)
{
    bool waits = command.action == DO_COPY_OUT || command.action == DO_AWAIT;
    bool ok = send(state->socket, &command, sizeof command, MSG_NOSIGNAL) == sizeof command &&
              (!waits || recv(state->socket, &(char){0}, 1, 0) == 1);
    return ok ? NULL : "the mock device is lost";
}

static const char *open_driver(struct driver_state **opened, struct driver_info *info)
{
    struct driver_state *state = *opened = calloc(1, sizeof *state);
    int sockets[2];
    if (!state || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets) != 0)
        abort();
    info->free_bytes = state->memory = setting("INGOT_MOCK_MEMORY", USUAL_MEMORY);
    snprintf(info->name, sizeof info->name, "a mock GPU");
    state->pinned = mmap(NULL, (size_t)state->memory, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    state->space = mmap(NULL, ADDRESS_SPACE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    state->process = fork();
    if (state->pinned == MAP_FAILED || state->space == MAP_FAILED || state->process < 0)
        abort();
    close(sockets[state->process ? 1 : 0]);
    if (!state->process)
        serve(sockets[1]);
    state->socket = sockets[0];
    return NULL;
}

static void close_driver(struct driver_state *state)
{
    shutdown(state->socket, SHUT_RDWR);
    close(state->socket);
    waitpid(state->process, NULL, 0);
    munmap(state->pinned, (size_t)state->memory);
    munmap(state->space, ADDRESS_SPACE);
    free(state);
}

static struct command *find_allocation(struct driver_state *state, const void *memory)
{
    for (int i = 0; i < MOST_ALLOCATIONS; i++)
        if (state->allocations[i].to == memory)
            return &state->allocations[i];
    abort();
}

static const char *allocate(struct driver_state *state, int64_t bytes, void **memory)
{
    if (state->used + bytes > state->memory)
        return "out of memory";
    state->used += bytes;
    state->next += round_up(bytes, PAGE) + PAGE;
    *memory = state->space + state->next - bytes;
    return submit(state, *find_allocation(state, NULL) = (struct command){DO_ALLOCATE, *memory, .count = bytes});
}

static const char *release(struct driver_state *state, void *memory)
{
    struct command *allocation = find_allocation(state, memory);
    state->used -= allocation->count;
    allocation->to = NULL;
    return submit(state, (struct command){DO_RELEASE, memory, .count = allocation->count});
}

static const char *make_staging(struct driver_state *state, int64_t bytes, void **host, void **device)
{
    *host = state->pinned;
    return allocate(state, bytes, device);
}

static const char *copy_in(struct driver_state *state, void *device, const void *host, int64_t bytes)
{
    return submit(state, (struct command){DO_COPY_IN, device, host, bytes});
}

static const char *copy_out(struct driver_state *state, void *host, const void *device, int64_t bytes)
{
    return submit(state, (struct command){DO_COPY_OUT, host, device, bytes});
}

static const char *mark(struct driver_state *state, int fence)
{
    return submit(state, (struct command){DO_MARK, .count = fence});
}

static const char *await(struct driver_state *state, int fence)
{
    return submit(state, (struct command){DO_AWAIT, .count = fence});
}

static const char *launch(struct driver_state *state, enum kernel kernel, const void *arguments, int64_t items)
{
#define KERNEL_SIZE(name) sizeof(struct name##_arguments),
    static const size_t sizes[] = {KERNELS(KERNEL_SIZE)};
    struct command command = {DO_LAUNCH, .count = items, .kernel = kernel};
    memcpy(&command.arguments, arguments, sizes[kernel]);
    return submit(state, command);
}

static const char *gemm(struct driver_state *state, const struct gemm *product)
{
    return submit(state, (struct command){DO_GEMM, .gemm = *product});
}

const struct driver ingot_driver = {open_driver, close_driver, allocate, release, make_staging, copy_in,
                                    copy_out,    mark,         await,    launch,  gemm};
