#include "quant/knapsack.h"

#include <math.h>

struct move {
    struct knapsack_item *item;
    int option;
    int64_t bytes; /* both are changes */
    double cost;
};

static struct move move_to(struct knapsack_item *item, int option)
{
    const struct knapsack_option *from = &item->options[item->chosen], *to = &item->options[option];
    return (struct move){item, option, to->bytes - from->bytes, to->cost - from->cost};
}

static int64_t make(struct move move)
{
    move.item->chosen = move.option;
    return move.bytes;
}

/* The move that fits and saves the most for each byte. */
static struct move best_upgrade(struct knapsack_item *items, int count, int64_t room)
{
    struct move best = {0};
    double best_rate = -INFINITY;
    for (struct knapsack_item *item = items; item < items + count; item++)
        for (int option = 0; option < item->count; option++) {
            struct move move = move_to(item, option);
            if (move.bytes < 0 || move.bytes > room || move.cost > 0 || (move.bytes == 0 && move.cost == 0))
                continue;
            double rate = -move.cost / ((double)move.bytes + 0.5);
            if (rate > best_rate) {
                best = move;
                best_rate = rate;
            }
        }
    return best;
}

/* The cheapest move of an item before `first`'s that, with it, adds from `least` to `most` bytes. */
static struct move best_partner(struct knapsack_item *items, struct move first, int64_t least, int64_t most)
{
    struct move best = {.cost = INFINITY};
    for (struct knapsack_item *item = items; item < first.item; item++)
        for (int option = 0; option < item->count; option++) {
            struct move move = move_to(item, option);
            if (first.bytes + move.bytes >= least && first.bytes + move.bytes <= most && move.cost < best.cost)
                best = move;
        }
    return best;
}

/* Where every upgrade is too large, two moves together may still fill the room. */
static int64_t trade(struct knapsack_item *items, int count, int64_t least, int64_t most)
{
    struct move best[2] = {{.cost = INFINITY}};
    for (struct knapsack_item *item = items; item < items + count; item++)
        for (int option = 0; option < item->count; option++) {
            struct move first = move_to(item, option), second = best_partner(items, first, least, most);
            if (first.cost + second.cost < best[0].cost + best[1].cost) {
                best[0] = first;
                best[1] = second;
            }
        }
    return best[0].item && best[1].item ? make(best[0]) + make(best[1]) : 0;
}

int64_t knapsack_fill(struct knapsack_item *items, int count, int64_t least, int64_t budget)
{
    int64_t bytes = 0;
    for (struct knapsack_item *item = items; item < items + count; item++) {
        item->chosen = 0;
        for (int option = 1; option < item->count; option++)
            item->chosen = move_to(item, option).bytes < 0 ? option : item->chosen;
        bytes += item->options[item->chosen].bytes;
    }
    for (struct move move; (move = best_upgrade(items, count, budget - bytes)).item;)
        bytes += make(move);
    return bytes < least ? bytes + trade(items, count, least - bytes, budget - bytes) : bytes;
}
