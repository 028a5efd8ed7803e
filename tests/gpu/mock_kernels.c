/* Runs a kernel's 32 lanes as fibers. Each passes control to the next where lanes must meet. */
#include "tests/gpu/mock.h"

#include "common/half.h"

#include <stdlib.h>
#include <ucontext.h>

#define STACK_BYTES (256 * 1024)

enum meeting { MEET_END, MEET_SUM, MEET_MAX, MEET_BALLOT, MEET_MMA };

struct offer {
    enum meeting meeting;
    uint32_t words[6];
};

static struct {
    void *places[WARP + 1][5]; /* of each fiber, and of the launch */
    int lane;
    bool started;

    enum kernel kernel;
    const union kernel_arguments *arguments;
    int64_t items;

    /* Two rounds, since a lane may reach the next meeting before others have read the last. */
    struct offer offers[2][WARP];
    unsigned rounds[WARP];
} warp;

/* Callers must assume nothing about the registers that such a function keeps. */
#define APART __attribute__((noipa)) /* NOLINT(clang-diagnostic-unknown-attributes) */

/* These switch stacks without the system call that swapcontext makes. */
APART static void jump_to(int lane)
{
    warp.lane = lane;
    __builtin_longjmp(warp.places[lane], 1);
}

APART static void switch_to(int lane)
{
    if (!__builtin_setjmp(warp.places[warp.lane]))
        jump_to(lane);
}

/* Returns every lane's offer. Lanes that meet at different places would hang or misbehave on hardware. */
static const struct offer *meet(struct offer offer)
{
    int lane = warp.lane;
    struct offer *offers = warp.offers[warp.rounds[lane]++ % 2];
    offers[lane] = offer;
    if (offer.meeting != offers[0].meeting)
        abort();
    switch_to((lane + 1) % WARP);
    return offers;
}

static float warp_sum(float value)
{
    const struct offer *offers = meet((struct offer){MEET_SUM, {float_bits(value)}});
    float sum = 0;
    for (int lane = 0; lane < WARP; lane++)
        sum += float_from_bits(offers[lane].words[0]);
    return sum;
}

static uint32_t warp_max(uint32_t value)
{
    const struct offer *offers = meet((struct offer){MEET_MAX, {value}});
    for (int lane = 0; lane < WARP; lane++)
        value = MAX(value, offers[lane].words[0]);
    return value;
}

static uint32_t warp_ballot(bool vote)
{
    const struct offer *offers = meet((struct offer){MEET_BALLOT, {vote}});
    uint32_t bits = 0;
    for (int lane = 0; lane < WARP; lane++)
        bits |= offers[lane].words[0] << lane;
    return bits;
}

#define to_half f16_narrow

static float half_of(uint32_t pair, int which)
{
    return f16_widen((uint16_t)(pair >> 16 * which));
}

static uint32_t pair_rescale(uint32_t pair, uint32_t zero, uint32_t scale)
{
    uint32_t result = 0;
    for (int i = 0; i < 2; i++)
        result |= (uint32_t)to_half((half_of(pair, i) - half_of(zero, i)) * half_of(scale, i)) << 16 * i;
    return result;
}

/* The fragments of mma.m16n8k16, as the PTX manual lays them out. */
static void warp_mma(const uint32_t a[4], const uint32_t b[2], float sums[4])
{
    const struct offer *offers = meet((struct offer){MEET_MMA, {a[0], a[1], a[2], a[3], b[0], b[1]}});
    for (int i = 0; i < 4; i++) {
        int row = warp.lane / 4 + i / 2 * 8, column = warp.lane % 4 * 2 + i % 2;
        for (int k = 0; k < 16; k++)
            sums[i] += half_of(offers[row % 8 * 4 + k % 8 / 2].words[k / 8 * 2 + row / 8], k % 2) *
                       half_of(offers[column * 4 + k % 8 / 2].words[4 + k / 8], k % 2);
    }
}

#include "engine/cuda/kernels/all.h"

static void run_item(int64_t item, int lane)
{
#define RUN_KERNEL(name)                               \
    case KERNEL_##name:                                \
        run_##name(&warp.arguments->name, item, lane); \
        return;
    switch (warp.kernel) {
        KERNELS(RUN_KERNEL)
    default:
        abort();
    }
}

/* Items run backwards, since no kernel may count on their order. */
static void run_fiber(void)
{
    for (int lane = warp.lane;;) {
        switch_to(WARP);
        for (int64_t item = warp.items - 1; item >= 0; item--) {
            run_item(item, lane);
            meet((struct offer){MEET_END});
        }
    }
}

static void start_fiber(int lane)
{
    static char stacks[WARP][STACK_BYTES];
    ucontext_t context;
    getcontext(&context);
    context.uc_stack = (stack_t){.ss_sp = stacks[lane], .ss_size = STACK_BYTES};
    makecontext(&context, run_fiber, 0);
    warp.lane = lane;
    if (!__builtin_setjmp(warp.places[WARP]))
        setcontext(&context);
}

void mock_run_kernel(enum kernel kernel, const union kernel_arguments *arguments, int64_t items)
{
    for (int lane = 0; !warp.started && lane < WARP; lane++)
        start_fiber(lane);
    warp.started = true;
    warp.kernel = kernel;
    warp.arguments = arguments;
    warp.items = items;
    for (int lane = 0; lane < WARP; lane++) /* the first runs all; the others only leave their last meeting */
        switch_to(lane);
}
