/* Where a model's folds lie, and who reads each value. */
#include "quant/folds/folds.h"

#include <stdlib.h>

/* Every reader of the source's result must be listed, whether or not it is ever quantized. */
/* clang-format off */
static const struct site {
    enum fold_kind kind;
    enum role sources[3]; /* the first that the layer has */
    enum role readers[MAX_FOLD_READERS];
} sites[] = {
    {FOLD_MIXER_NORM, {T_ATTN_NORM},
     {T_Q, T_K, T_V, T_QKV, T_Q_A, T_KV_A, T_INDEX_K, T_INDEX_WEIGHTS,
      T_DELTA_QKV, T_DELTA_GATE, T_DELTA_RATES, T_DELTA_BETA, T_DELTA_ALPHA}},
    {FOLD_FFN_NORM,   {T_FFN_NORM, T_POST_ATTN_NORM},
     {T_ROUTER, T_GATE, T_UP, T_GATE_UP, T_SHARED_GATE, T_SHARED_UP, T_SHARED_WEIGHT, T_EXP_GATE, T_EXP_UP}},
    {FOLD_INNER_NORM, {T_Q_A_NORM},        {T_Q_B, T_INDEX_Q}},
    {FOLD_INNER_NORM, {T_DELTA_NORM},      {T_DELTA_OUT}},
    {FOLD_VALUES,     {T_V, T_QKV, T_V_B}, {T_ATTN_OUT}},
    {FOLD_UP,         {T_UP, T_GATE_UP},   {T_DOWN}},
    {FOLD_UP,         {T_SHARED_UP},       {T_SHARED_DOWN}},
    {FOLD_UP,         {T_EXP_UP},          {T_EXP_DOWN}},
};
/* clang-format on */

/* A fused source has the fold's channels in its last rows. */
static void set_sizes(struct fold *fold, const struct hparams *hp)
{
    const struct tensor *source = fold->source;
    fold->head_size = fold->columns = fold->readers[0]->shape.dims[0];
    fold->sharing = 1;
    if (source->role == T_V || source->role == T_QKV) {
        fold->head_size = hp->head_size;
        fold->sharing = hp->heads / hp->kv_heads;
    } else if (source->role == T_DELTA_NORM) {
        fold->head_size = hp->delta.size;
        fold->sharing = hp->delta.value_heads;
    }
    fold->channels = fold->columns / fold->sharing;
    if (source->role == T_QKV || source->role == T_GATE_UP)
        fold->first_row = source->shape.dims[1] - fold->channels;
}

static bool locate(const struct model *model, const struct site *site, int layer, struct fold *fold)
{
    *fold = (struct fold){.expert = ALL_EXPERTS};
    for (size_t i = 0; !fold->source && i < COUNT_OF(site->sources) && site->sources[i] != T_UNKNOWN; i++)
        fold->source = model_weight(model, site->sources[i], layer);
    for (int i = 0; i < MAX_FOLD_READERS && site->readers[i] != T_UNKNOWN; i++)
        if (model_weight(model, site->readers[i], layer))
            fold->readers[fold->reader_count++] = model_weight(model, site->readers[i], layer);
    if (!fold->source || !fold->reader_count)
        return false;
    fold->bias = model_bias(model, fold->source->role, layer);
    set_sizes(fold, &model->hp);
    return !fold->bias || !tensor_is_experts(fold->source); /* all experts' biases are one view */
}

static void add_if_useful(struct folding *folding, struct fold fold)
{
    unsigned readers = 0;
    for (int i = 0; i < fold.reader_count; i++)
        readers |= 1U << folding_target(folding, fold.readers[i])->fate;
    unsigned all = readers | 1U << folding_target(folding, fold.source)->fate;
    int experts = tensor_is_experts(fold.source) ? fold.source->view_count : 0;
    if (all & 1U << FATE_ABSENT)
        return;
    if (all & 1U << FATE_KEPT) {
        folding->blocked += MAX(experts, 1);
        return;
    }
    for (int i = 0; readers & 1U << FATE_SOLVED && i < MAX(experts, 1); i++) {
        fold.expert = experts ? i : ALL_EXPERTS;
        APPEND(folding->folds, folding->count, fold);
    }
}

/* Prediction layers are never run, so nothing is known of their inputs. They read no value that a fold scales. */
bool folding_find(struct folding *folding, struct error *err)
{
    const struct model *model = folding->model;
    unsigned kinds = model->arch->folds & ~(model->hp.qkv_limit != 0 ? (unsigned)FOLD_VALUES : 0);
    if (!kinds)
        return fail(err, "%s: --fold-scales: %s declares no folds", model->path, model->arch->name);
    for (int layer = 0; layer < model->hp.layers; layer++)
        for (const struct site *site = sites; site < sites + COUNT_OF(sites); site++) {
            struct fold fold;
            if (kinds & site->kind && locate(model, site, layer, &fold))
                add_if_useful(folding, fold);
        }
    if (!folding->count && folding->blocked)
        return fail(err,
                    "%s: --fold-scales: every fold would quantize again a matrix whose codes the output keeps; start "
                    "from the original model",
                    model->path);
    return folding->count || fail(err, "%s: --fold-scales: no fold of %s lies among the matrices that are quantized",
                                  model->path, model->arch->name);
}

void folding_free(struct folding *folding)
{
    for (int i = 0; i < folding->count; i++) {
        free(folding->folds[i].energies);
        free(folding->folds[i].scales);
    }
    free(folding->folds);
    free(folding->targets);
    *folding = (struct folding){0};
}
