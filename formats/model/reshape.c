#include "formats/model/reshape.h"

#include "formats/model/derive.h"

static int32_t *new_map(const struct reshape *reshape, int64_t count)
{
    int32_t *map = arena_keep(reshape->arena, alloc_zeroed((size_t)count, sizeof *map));
    for (int32_t i = 0; i < count; i++)
        map[i] = i;
    return map;
}

static enum cut cut_of(const struct reshape *reshape)
{
    return reshape->fused ? reshape->spec->cut : CUT_NONE;
}

struct shape reshape_source(const struct reshape *reshape)
{
    const struct hparams *hp = reshape->hp;
    struct shape shape = role_shape(reshape->spec->role, reshape->is_bias, hp);
    int64_t *rows = &shape.dims[!reshape->is_bias];
    switch (cut_of(reshape)) {
    case CUT_NONE:
        return reshape->fused ? shape : shape_of(MIN(shape.rank, 2), shape.dims[0], shape.dims[1], 1);
    case CUT_LATENT_KEYS:
    case CUT_LATENT_VALUES:
        return shape_of(2, hp->latent.rank, hp->heads * (hp->latent.plain + hp->value_size), 1);
    case CUT_DELTA_QKV:
    case CUT_DELTA_GATE:
        *rows = 2 * (hp->delta.key_heads + hp->delta.value_heads) * hp->delta.size;
        return shape;
    default:
        *rows *= 2;
        return shape;
    }
}

/* The stored matrix has, for each key head, its query, its key, its values and their gates. */
static const int32_t *delta_map(const struct reshape *reshape, bool gates, int64_t *count)
{
    const struct delta_net *delta = &reshape->hp->delta;
    int32_t size = delta->size, values = delta->value_heads / delta->key_heads * size;
    const int32_t starts[] = {0, size, 2 * size, 2 * size + values, 2 * size + 2 * values};
    int32_t *map = new_map(reshape, (int64_t)delta->key_heads * starts[3]);
    *count = 0;
    for (int part = gates ? 3 : 0; part < (gates ? 4 : 3); part++)
        for (int32_t head = 0; head < delta->key_heads; head++)
            for (int32_t i = starts[part]; i < starts[part + 1]; i++)
                map[(*count)++] = head * starts[4] + i;
    return map;
}

/* In the last `rotary` rows of each head, row 2j + b is the checkpoint's row j + b * rotary / 2. */
static const int32_t *rotary_map(const struct reshape *reshape, int64_t rows)
{
    const struct hparams *hp = reshape->hp;
    enum role role = reshape->spec->role;
    bool moved = hp->latent.rank ? hp->latent.halved_pairs && (role == T_Q || role == T_Q_B || role == T_KV_A)
                                 : reshape->arch->pairs == PAIRS_ADJACENT && (role == T_Q || role == T_K);
    if (!moved)
        return NULL;
    int32_t *map = new_map(reshape, rows), rotary = hp->rope.dims,
            head = role == T_KV_A ? (int32_t)rows : hp->head_size;
    for (int32_t start = head - rotary; start < rows; start += head)
        for (int32_t i = 0; i < rotary; i++)
            map[start + i] = start + i / 2 + i % 2 * (rotary / 2);
    return map;
}

/* Value heads, of `unit` items each, end a run of `count`. Head j of key head k moves to j * keys + k. */
static const int32_t *value_head_map(const struct reshape *reshape, int64_t count, int32_t unit)
{
    const struct delta_net *delta = &reshape->hp->delta;
    int32_t *map = new_map(reshape, count), start = (int32_t)count - delta->value_heads * unit;
    int32_t per_key = delta->value_heads / delta->key_heads;
    for (int32_t head = 0; head < delta->value_heads; head++)
        for (int32_t i = 0; i < unit; i++)
            map[start + head * unit + i] =
                start + (head % delta->key_heads * per_key + head / delta->key_heads) * unit + i;
    return map;
}

static bool moves_value_heads(const struct reshape *reshape, enum spec_flags flag)
{
    return reshape->spec->flags & flag && reshape->hp->traits & TILED_VALUE_HEADS;
}

/* Which of `*count` stored rows the role takes, and how many; NULL for all, in order. */
static const int32_t *row_map(const struct reshape *reshape, int64_t *count)
{
    const struct delta_net *delta = &reshape->hp->delta;
    enum cut cut = cut_of(reshape);
    if (cut == CUT_DELTA_QKV || cut == CUT_DELTA_GATE)
        return delta_map(reshape, cut == CUT_DELTA_GATE, count);
    if (cut == CUT_EVEN_ROWS || cut == CUT_ODD_ROWS) {
        int32_t *map = new_map(reshape, *count /= 2);
        for (int32_t i = 0; i < *count; i++)
            map[i] = 2 * i + (cut == CUT_ODD_ROWS);
        return map;
    }
    if (moves_value_heads(reshape, VALUE_HEAD_ROWS))
        return value_head_map(reshape, *count, *count == delta->value_heads ? 1 : delta->size);
    return rotary_map(reshape, *count);
}

struct view reshape_rows(const struct reshape *reshape, struct view stored, int index)
{
    const struct hparams *hp = reshape->hp;
    enum cut cut = cut_of(reshape);
    int64_t head = (int64_t)index * (hp->latent.plain + hp->value_size), rows = stored.rows;
    if (cut == CUT_FIRST_HALF || cut == CUT_SECOND_HALF)
        return view_slice(reshape->arena, stored, cut == CUT_SECOND_HALF ? rows / 2 : 0, rows / 2);
    if (cut == CUT_LATENT_KEYS)
        return view_slice(reshape->arena, stored, head, hp->latent.plain);
    if (cut == CUT_LATENT_VALUES)
        return view_slice(reshape->arena, stored, head + hp->latent.plain, hp->value_size);
    const int32_t *map = row_map(reshape, &rows);
    return map ? view_map_rows(reshape->arena, stored, map, rows) : stored;
}

struct view reshape_columns(const struct reshape *reshape, struct view stored)
{
    int heads = reshape->hp->delta.value_heads;
    if (!moves_value_heads(reshape, VALUE_HEAD_COLUMNS))
        return stored;
    return view_map_columns(reshape->arena, stored, value_head_map(reshape, heads, 1), heads, stored.columns / heads);
}

struct view reshape_view(const struct reshape *reshape, struct view stored, int index)
{
    struct arena *arena = reshape->arena;
    if (reshape->is_bias) { /* it has a column for each row of its matrix */
        int64_t columns = stored.columns;
        const int32_t *map = row_map(reshape, &columns);
        return map ? view_map_columns(arena, stored, map, columns, 1) : stored;
    }
    struct view view = reshape_columns(reshape, reshape_rows(reshape, stored, index));
    if (cut_of(reshape) == CUT_LATENT_KEYS)
        return view_transpose(arena, view);
    if (reshape->spec->flags & PLUS_ONE)
        return view_change(arena, view, (struct change){.scale = 1, .shift = 1});
    return reshape->spec->flags & MINUS_EXP ? view_change(arena, view, (struct change){true, -1}) : view;
}
