/* What attention and the indexer do around their products. */
#include "engine/cuda/kernels/lanes.h"

#define POSITION_BITS 20

struct head_place {
    int chunk, row, head; /* the row counts within the chunk */
};

INLINE struct head_place place_of(struct head_order order, int item)
{
    int position = item / order.group, shared = position / order.count;
    return (struct head_place){shared / order.shared, order.first + position % order.count,
                               shared % order.shared * order.group + item % order.group};
}

INLINE struct matrix head_at(struct head_order order, struct matrix all, int64_t item)
{
    struct head_place place = place_of(order, (int)item);
    int size = (int)all.columns / (order.shared * order.group);
    return matrix_columns(matrix_rows(all, place.chunk * order.chunk_rows + place.row, 1), place.head * size, size);
}

KERNEL(pack_heads)
{
    struct matrix head = head_at(a->order, a->from, item);
    int parts = a->kind == HEADS_OF_VALUES ? 1 : SPLIT_PARTS;
    EACH_OF (i, head.columns) {
        float value = head.data[i] * a->scale;
        uint16_t high = to_half(value), low = to_half(value - f16_widen(high));
        for (int part = 0; part < parts; part++)
            a->halves[(item * parts + part) * head.columns + i] = part && part == (int)a->kind ? low : high;
    }
}

KERNEL(unpack_heads)
{
    struct matrix head = head_at(a->order, a->out, item);
    float inverse = 1 / a->sums[item];
    EACH_OF (i, head.columns)
        head.data[i] = a->results[item * head.columns + i] * inverse;
}

struct query {
    const float *scores;
    const uint32_t *mask;
    int position;
    float slope;
};

INLINE uint32_t *mask_row(const struct scored_keys *keys, int chunk, int position)
{
    return keys->mask ? keys->mask + (chunk * keys->length + position) * keys->mask_words : NULL;
}

INLINE float score_of(const struct softmax_arguments *a, struct query query, int column)
{
    int key = a->keys.first_key + column, distance = query.position - key;
    if (distance < 0 || (a->window && distance >= a->window) || (query.mask && !(query.mask[key / 32] >> key % 32 & 1)))
        return -INFINITY;
    float score = query.scores[column];
    return (a->cap != 0 ? a->cap * tanhf(score / a->cap) : score) - query.slope * (float)distance;
}

KERNEL(softmax)
{
    const struct scored_keys *keys = &a->keys;
    struct head_place place = place_of(keys->order, (int)item);
    int position = keys->first_query + place.row, heads = keys->order.shared * keys->order.group;
    struct query query = {matrix_row(keys->scores, item), mask_row(keys, place.chunk, position), position,
                          a->alibi != 0 ? alibi_slope(a->alibi, place.head, heads) : 0};
    float sink = a->sinks ? a->sinks[place.head] : -INFINITY, largest = fmaxf(sink, -1e30F), sum = 0;
    EACH_OF (i, keys->scores.columns)
        largest = fmaxf(largest, score_of(a, query, i));
    largest = warp_largest(largest);
    EACH_OF (i, keys->scores.columns) {
        float weight = expf(score_of(a, query, i) - largest);
        a->weights[item * keys->scores.stride + i] = to_half(weight);
        sum += weight;
    }
    sum = warp_sum(sum) + expf(sink - largest);
    if (lane == 0)
        a->sums[item] = sum;
}

/* No two keys have the same: of equal worths, the earlier is better. */
INLINE uint64_t merit_of(const float *worths, int key)
{
    return (uint64_t)rank_of(worths[key]) << POSITION_BITS | (uint32_t)((1 << POSITION_BITS) - 1 - key);
}

/* The worths replace the first head's scores. The least merit that is kept is then found bit by bit. */
KERNEL(choose)
{
    const struct scored_keys *keys = &a->keys;
    struct head_place place = place_of(keys->order, (int)item * keys->order.group);
    const float *weights = matrix_row(a->weights, place.chunk * keys->length + place.row);
    float *worths = matrix_row(keys->scores, item * keys->order.group);
    EACH_OF (key, place.row + 1) {
        float worth = 0;
        for (int head = 0; head < keys->order.group; head++)
            worth = fmaf(fmaxf(worths[head * keys->scores.stride + key], 0), weights[head], worth);
        worths[key] = worth;
    }
    uint64_t least = 0;
    for (int bit = 31 + POSITION_BITS; place.row >= a->top && bit >= 0; bit--) {
        uint64_t trial = least | (uint64_t)1 << bit;
        int count = 0;
        EACH_OF (key, place.row + 1)
            count += merit_of(worths, key) >= trial;
        least = warp_sum((float)count) >= (float)a->top ? trial : least;
    }
    for (int word = 0; word < keys->mask_words; word++) {
        int key = word * WARP + lane;
        uint32_t bits = warp_ballot(key <= place.row && merit_of(worths, key) >= least);
        if (lane == 0)
            mask_row(keys, place.chunk, place.row)[word] = bits;
    }
}
