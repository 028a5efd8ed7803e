/* One choice from each of several lists, for the least cost within a budget. */
#ifndef INGOT_QUANT_KNAPSACK_H
#define INGOT_QUANT_KNAPSACK_H

#include "formats/layout/types.h"

struct knapsack_item {
    struct knapsack_option {
        enum type type;
        int64_t bytes;
        double cost;
    } options[TYPE_COUNT];
    int count, chosen;
};

/* Chooses at most `budget` bytes and, if it finds a way, at least `least`. Returns the bytes, which are above the
 * budget only if the smallest options are. */
int64_t knapsack_fill(struct knapsack_item *items, int count, int64_t least, int64_t budget);

#endif
