/* The shapes that Marlin and block-scaled FP8 kernels run, for each tensor-parallel shard. */
#include "converters/served/served.h"

#define FP8_BLOCK 128

enum split { NEVER_PACKED, BY_ROWS, BY_KV_HEADS, BY_COLUMNS, REPLICATED };

/* Layers that servers fuse share a `set`, and must share a scheme. */
/* clang-format off */
static const struct {
    enum split split;
    enum role set;
    const char *fused_name;
    bool only_kept; /* packed only where an FP8 source stays as it is */
} served_roles[ROLE_COUNT] = {
    [T_Q]           = {BY_ROWS,     T_Q,           "qkv_proj"},
    [T_K]           = {BY_KV_HEADS, T_Q,           "qkv_proj"},
    [T_V]           = {BY_KV_HEADS, T_Q,           "qkv_proj"},
    [T_QKV]         = {BY_ROWS,     T_QKV},
    [T_ATTN_OUT]    = {BY_COLUMNS,  T_ATTN_OUT},
    [T_Q_A]         = {REPLICATED,  T_Q_A,         "fused_qkv_a_proj"},
    [T_KV_A]        = {REPLICATED,  T_Q_A,         "fused_qkv_a_proj"},
    [T_Q_B]         = {BY_ROWS,     T_Q_B},
    [T_K_B]         = {BY_ROWS,     T_K_B,         .only_kept = true},
    [T_INDEX_Q]     = {REPLICATED,  T_INDEX_Q,     .only_kept = true},
    [T_INDEX_K]     = {REPLICATED,  T_INDEX_K,     .only_kept = true},
    [T_DELTA_QKV]   = {BY_ROWS,     T_DELTA_QKV,   "in_proj_qkvz"},
    [T_DELTA_GATE]  = {BY_ROWS,     T_DELTA_QKV,   "in_proj_qkvz"},
    [T_DELTA_BETA]  = {NEVER_PACKED, .fused_name = "in_proj_ba"},
    [T_DELTA_OUT]   = {BY_COLUMNS,  T_DELTA_OUT},
    [T_GATE_UP]     = {BY_ROWS,     T_GATE_UP},
    [T_GATE]        = {BY_ROWS,     T_GATE,        "gate_up_proj"},
    [T_UP]          = {BY_ROWS,     T_GATE,        "gate_up_proj"},
    [T_DOWN]        = {BY_COLUMNS,  T_DOWN},
    [T_SHARED_GATE] = {BY_ROWS,     T_SHARED_GATE, "gate_up_proj"},
    [T_SHARED_UP]   = {BY_ROWS,     T_SHARED_GATE, "gate_up_proj"},
    [T_SHARED_DOWN] = {BY_COLUMNS,  T_SHARED_DOWN},
};
/* clang-format on */

const char *served_fused_name(enum role role)
{
    return served_roles[role].fused_name;
}

static bool experts_fit(const struct hparams *hp, int64_t group, int shards)
{
    int64_t unit = group == WHOLE_ROW ? 64 : MAX(group, 64);
    return hp->heads % shards == 0 && (!hp->experts || (hp->embd % 128 == 0 && hp->expert_ff % (unit * shards) == 0));
}

bool served_check_experts(const struct folder *folder, struct error *err)
{
    const struct hparams *hp = &folder->model->hp;
    int shards = folder->request.tensor_parallel;
    if (experts_fit(hp, folder->format.group, shards))
        return true;
    if (hp->heads % shards)
        error_set(err, false, "%d GPUs cannot share %d attention heads", shards, hp->heads);
    else
        error_set(err, false,
                  "%s needs a model width that 128 divides, and on each GPU an expert width that 64 and the group "
                  "divide, but they are %d and %d/%d",
                  folder->format.name, hp->embd, hp->expert_ff, shards);
    const char *separator = "; --tensor-parallel can be";
    for (int count = 1; count <= hp->heads; count++)
        if (experts_fit(hp, folder->format.group, count)) {
            error_append(err, "%s %d", separator, count);
            separator = ",";
        }
    separator = "; --group-size can be";
    for (int group = 32; folder->request.type->groups && group <= 128; group *= 2)
        if (experts_fit(hp, group, shards)) {
            error_append(err, "%s %d", separator, group);
            separator = ",";
        }
    return false;
}

bool served_wants(const struct folder *folder, const struct linear *linear)
{
    bool kept = linear->view.type == TYPE_GROUP_F8 && folder->format.codes == CODES_E4M3;
    return !folder->request.experts_only && served_roles[linear->role].split != NEVER_PACKED &&
           (kept || !served_roles[linear->role].only_kept);
}

/* 0 if the GPUs cannot share the rows. */
static int64_t shard_rows(const struct folder *folder, const struct linear *linear)
{
    int shards = folder->request.tensor_parallel;
    enum split split = served_roles[linear->role].split;
    shards = split == BY_KV_HEADS ? MIN(shards, folder->model->hp.kv_heads) : split == BY_ROWS ? shards : 1;
    return linear->view.rows % shards ? 0 : linear->view.rows / shards;
}

bool served_fits(const struct folder *folder, const struct linear *linear)
{
    const struct model *model = folder->model;
    int shards = served_roles[linear->role].split == BY_COLUMNS ? folder->request.tensor_parallel : 1;
    int64_t rows = 0, columns = linear->view.columns / shards, group = folder->format.group;
    int64_t row_unit = folder->format.codes == CODES_E4M3 ? FP8_BLOCK : packed_row_multiple(&folder->format);
    for (const struct linear *other = model->linears; other < model->linears + model->linear_count; other++) {
        if (other->layer != linear->layer || served_roles[other->role].set != served_roles[linear->role].set)
            continue;
        bool may_end_short = other->role == T_KV_A && folder->format.codes == CODES_E4M3;
        if (!shard_rows(folder, other) || (shard_rows(folder, other) % row_unit && !may_end_short))
            return false;
        rows += shard_rows(folder, other);
    }
    bool tiles = (columns % 128 == 0 && rows % 64 == 0) || (columns % 64 == 0 && rows % 128 == 0);
    return linear->view.columns % shards == 0 && (group == WHOLE_ROW || columns % group == 0) &&
           (tiles || folder->format.codes == CODES_E4M3);
}

bool served_is_legacy(const struct folder *folder)
{
    const struct model *model = folder->model;
    const struct packed_format *format = &folder->format;
    bool ok = format->layout == LAYOUT_MARLIN && format->bits == 4 && format->group >= 128 && !model->hp.experts;
    for (const struct linear *linear = model->linears; ok && linear < model->linears + model->linear_count; linear++)
        ok = linear->layer == NO_LAYER || (served_wants(folder, linear) && served_fits(folder, linear) &&
                                           linear->view.columns % 128 == 0 && shard_rows(folder, linear) % 256 == 0);
    return ok;
}
