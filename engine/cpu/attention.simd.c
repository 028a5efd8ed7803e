/* Attention with an online softmax and one query in each lane. Keys and values are used where they lie, and no maximum
 * or sum crosses lanes. */
#include "engine/cpu/kernels.h"

#include "engine/cpu/tile_float.h"
#include "engine/formulas.h"

#include <math.h>

#define KEY_BLOCK (8 * FLOAT_INPUTS)

/* Finite, so that a query with no key in a block yet does not take infinity from infinity. */
#define NO_SCORE (-1e30F)

struct state {
    vfloat queries[MAX_ATTENTION_WIDTH][FLOAT_VECTORS];
    vfloat result[MAX_ATTENTION_WIDTH + FLOAT_INPUTS][FLOAT_VECTORS];
    vfloat scores[KEY_BLOCK][FLOAT_VECTORS];
    vfloat positions[FLOAT_VECTORS], largest[FLOAT_VECTORS], sum[FLOAT_VECTORS], decay[FLOAT_VECTORS];
};

static void score_keys(struct state *state, struct matrix keys)
{
    for (int64_t key = 0; key < keys.rows; key += FLOAT_INPUTS) {
        const float *inputs[FLOAT_INPUTS];
        vfloat sums[FLOAT_INPUTS][FLOAT_VECTORS] = {0};
        for (int t = 0; t < FLOAT_INPUTS; t++)
            inputs[t] = matrix_row(keys, MIN(key + t, keys.rows - 1));
        tile_float(state->queries[0], keys.columns, inputs, 1, false, sums);
        UNROLL
        for (int t = 0; t < FLOAT_INPUTS; t++) {
            UNROLL
            for (int v = 0; v < FLOAT_VECTORS; v++)
                state->scores[key + t][v] = sums[t][v];
        }
    }
}

static void mask_scores(struct state *state, int64_t first_key, int64_t count, int window)
{
    for (int64_t key = 0; key < count; key++)
        for (int v = 0; v < FLOAT_VECTORS; v++) {
            vfloat distance = state->positions[v] - (float)(first_key + key), hidden = v_all(-INFINITY);
            vfloat score = v_if_less(distance, v_all(0), hidden, state->scores[key][v]);
            state->scores[key][v] = window ? v_if_less(distance, v_all((float)window), score, hidden) : score;
        }
}

static void reshape_scores(struct state *state, int64_t first_key, int64_t count, float cap, float slope)
{
    for (int64_t key = 0; key < count; key++)
        for (int v = 0; v < FLOAT_VECTORS; v++) {
            vfloat score = cap != 0 ? v_soft_cap(state->scores[key][v], cap) : state->scores[key][v];
            state->scores[key][v] = v_fma((float)(first_key + key) - state->positions[v], v_all(slope), score);
        }
}

/* `first_row` is the mask's row for position 0. */
static void hide_unchosen(struct state *state, const struct key_mask *mask, int64_t first_row, int64_t first_key,
                          int64_t count)
{
    for (int v = 0; v < FLOAT_VECTORS; v++) {
        vint words = {0};
        for (int64_t key = first_key; key < first_key + count; key++) {
            for (int lane = 0; (key == first_key || key % 32 == 0) && lane < LANES; lane++)
                words[lane] =
                    ((const int32_t *)
                         mask->bits.data)[(first_row + (int64_t)state->positions[v][lane]) * mask->words + key / 32];
            vfloat *score = &state->scores[key - first_key][v];
            *score = v_if_less(v_all(0), v_float(words >> (int)(key % 32) & 1), *score, v_all(-INFINITY));
        }
    }
}

/* Turns scores into weights, relative to the largest score so far. */
static void exponentiate(struct state *state, int64_t count)
{
    vfloat largest[FLOAT_VECTORS], sum[FLOAT_VECTORS];
    memcpy(largest, state->largest, sizeof largest);
    for (int64_t key = 0; key < count; key++)
        for (int v = 0; v < FLOAT_VECTORS; v++)
            largest[v] = v_max(state->scores[key][v], largest[v]);
    for (int v = 0; v < FLOAT_VECTORS; v++) {
        state->decay[v] = v_exp(state->largest[v] - largest[v]);
        sum[v] = state->sum[v] * state->decay[v];
    }
    for (int64_t key = 0; key < count; key++) {
        UNROLL
        for (int v = 0; v < FLOAT_VECTORS; v++)
            sum[v] += state->scores[key][v] = v_exp(state->scores[key][v] - largest[v]);
    }
    memcpy(state->largest, largest, sizeof largest);
    memcpy(state->sum, sum, sizeof sum);
}

static void add_values(struct state *state, struct matrix values)
{
    for (int64_t channel = 0; channel < values.columns; channel += FLOAT_INPUTS) {
        const float *inputs[FLOAT_INPUTS];
        vfloat sums[FLOAT_INPUTS][FLOAT_VECTORS] = {0};
        for (int t = 0; t < FLOAT_INPUTS; t++)
            inputs[t] = values.data + MIN(channel + t, values.columns - 1);
        tile_float(state->scores[0], values.rows, inputs, values.stride, false, sums);
        UNROLL
        for (int t = 0; t < FLOAT_INPUTS; t++) {
            UNROLL
            for (int v = 0; v < FLOAT_VECTORS; v++)
                state->result[channel + t][v] = v_fma(state->result[channel + t][v], state->decay[v], sums[t][v]);
        }
    }
}

static void load_queries(struct state *state, struct matrix queries, int64_t first_position, float scale)
{
    for (int v = 0; v < FLOAT_VECTORS; v++) {
        int64_t row = MIN(v * LANES, queries.rows - 1);
        gather_lanes(matrix_row(queries, row), 4 * queries.stride, queries.rows - row, queries.columns,
                     &state->queries[0][v], FLOAT_VECTORS);
        for (int64_t channel = 0; channel < queries.columns; channel++)
            state->queries[channel][v] *= scale;
        for (int lane = 0; lane < LANES; lane++)
            state->positions[v][lane] = (float)(first_position + MIN(v * LANES + lane, queries.rows - 1));
    }
}

static void start_softmax(struct state *state, int64_t channels, float sink)
{
    for (int v = 0; v < FLOAT_VECTORS; v++) {
        state->largest[v] = v_all(isinf(sink) ? NO_SCORE : sink);
        state->sum[v] = v_all(isinf(sink) ? 0 : 1);
    }
    memset(state->result, 0, (size_t)(channels + FLOAT_INPUTS) * sizeof state->result[0]);
}

static void store_result(const struct state *state, struct matrix out)
{
    for (int64_t row = 0; row < out.rows; row += LANES) {
        vfloat inverse = 1 / state->sum[row / LANES];
        for (int64_t channel = 0; channel < out.columns; channel += LANES) {
            vfloat tile[LANES];
            UNROLL
            for (int i = 0; i < LANES; i++)
                tile[i] = state->result[MIN(channel + i, out.columns - 1)][row / LANES] * inverse;
            v_transpose(tile);
            for (int i = 0; i < MIN(LANES, out.rows - row); i++)
                v_store_some(matrix_row(out, row + i) + channel, out.columns - channel, tile[i]);
        }
    }
}

static struct matrix head_of(struct matrix all, int64_t heads, int64_t head)
{
    return matrix_columns(all, all.columns / heads * head, all.columns / heads);
}

static void attend(const struct attention *attention, int64_t chunk, int head, float sink, int64_t first, void *scratch)
{
    struct state *state = scratch;
    int heads = (int)(attention->queries.columns / attention->head_size), window = attention->window;
    int64_t per_chunk = attention->queries.rows / attention->chunks, length = attention->keys.rows / attention->chunks;
    int64_t shared_heads = attention->keys.columns / attention->head_size, shared_head = head / (heads / shared_heads);
    int64_t row = chunk * per_chunk + first, rows = MIN(FLOAT_PANEL, per_chunk - first);
    struct matrix keys = head_of(attention->keys, shared_heads, shared_head);
    struct matrix values = head_of(attention->values, shared_heads, shared_head);
    float slope = attention->alibi != 0 ? alibi_slope(attention->alibi, head, heads) : 0;

    int64_t position = attention->first_query + first, end = position + rows;
    load_queries(state, matrix_rows(head_of(attention->queries, heads, head), row, rows), position, attention->scale);
    start_softmax(state, values.columns, sink);
    for (int64_t key = window ? MAX(position - window + 1, 0) : 0; key < end; key += KEY_BLOCK) {
        int64_t count = MIN(KEY_BLOCK, end - key);
        score_keys(state, matrix_rows(keys, chunk * length + key, count));
        if (attention->cap != 0 || slope != 0)
            reshape_scores(state, key, count, attention->cap, slope);
        if (attention->mask)
            hide_unchosen(state, attention->mask, chunk * length, key, count);
        if (key + count - 1 > position || (window && key < end - window))
            mask_scores(state, key, count, window);
        exponentiate(state, count);
        add_values(state, matrix_rows(values, chunk * length + key, count));
    }
    store_result(state, matrix_rows(head_of(attention->out, heads, head), row, rows));
}

static void weigh_keys(const struct key_choice *choice, int64_t chunk, int64_t first, void *scratch, float *worth)
{
    struct state *state = scratch;
    vfloat(*sums)[FLOAT_VECTORS] = (void *)worth;
    int64_t length = choice->keys.rows / choice->chunks, row = chunk * length + first,
            rows = MIN(FLOAT_PANEL, length - first);
    memset(worth, 0, (size_t)(first + rows) * sizeof *sums);
    for (int64_t head = 0; head < choice->weights.columns; head++) {
        float weights[FLOAT_PANEL];
        for (int i = 0; i < FLOAT_PANEL; i++)
            weights[i] = matrix_row(choice->weights, row + MIN(i, rows - 1))[head];
        load_queries(state, matrix_rows(head_of(choice->queries, choice->weights.columns, head), row, rows), first, 1);
        for (int64_t key = 0; key < first + rows; key += KEY_BLOCK) {
            int64_t count = MIN(KEY_BLOCK, first + rows - key);
            score_keys(state, matrix_rows(choice->keys, chunk * length + key, count));
            for (int64_t i = 0; i < count; i++)
                for (int v = 0; v < FLOAT_VECTORS; v++)
                    sums[key + i][v] =
                        v_fma(v_max(state->scores[i][v], v_all(0)), v_load(weights + v * LANES), sums[key + i][v]);
        }
    }
}

const struct attention_kernels ISA_SYMBOL(attention_kernels) = {attend, weigh_keys, FLOAT_PANEL, sizeof(struct state)};
