/* kt-kernel's names and limits. */
#include "converters/kt/kt.h"

#include <stdio.h>

#define LLAMAFILE_BLOCK 256

struct kt_name kt_part_name(enum role role, int layer, int expert, int part)
{
    struct kt_name name;
    snprintf(name.text, sizeof name.text, "blk.%d.%s.%d.numa.%d", layer, role_traits[role].name, expert, part);
    return name;
}

struct kt_name kt_expert_name(int style, enum role role, int layer, int expert)
{
    static const char *const models[] = {"model.", "model.language_model.", "language_model.model.", ""};
    static const char *const modules[] = {"mlp.", "block_sparse_moe.", "", "ffn."};
    static const char *const matrices[2][3] = {{"gate_proj", "up_proj", "down_proj"}, {"w1", "w3", "w2"}};
    static_assert(COUNT_OF(models) * COUNT_OF(modules) == KT_STYLES, "a style is one of each");
    struct kt_name name;
    snprintf(name.text, sizeof name.text, "%slayers.%d.%sexperts.%d.%s", models[style / 4], layer, modules[style % 4],
             expert, matrices[style % 4 != 0][role - T_EXP_GATE]);
    return name;
}

bool kt_check_model(const struct model *model, struct error *err)
{
    if (!model->hp.experts)
        return fail(err, "has no routed experts, and KTransformers takes nothing else");
    return model->hp.activation == ACTIVATION_SILU ||
           fail(err, "kt-kernel computes experts with plain SiLU and no bias, which %s does not", model->arch->name);
}

/* It has kernels for IQ4_XS and IQ2_XXS too, but their results are 5% and 85% off. */
bool kt_runs_type(enum type type)
{
    return choices_have("F32|F16|BF16|Q4_0|Q5_0|Q8_0|Q2_K|Q3_K|Q4_K|Q5_K|Q6_K|IQ1_S", span_of(type_name(type)));
}

bool kt_prepare_gguf(struct model *model, int pools, const struct reporter *reporter, struct error *err)
{
    int width = model->hp.expert_ff;
    if (!kt_check_model(model, err))
        return false;
    if (width % LLAMAFILE_BLOCK)
        return fail(err,
                    "kt-kernel runs a GGUF only if the experts' width is a multiple of %d, and it is %d; use GPTQ_INT4",
                    LLAMAFILE_BLOCK, width);
    if (pools > width / LLAMAFILE_BLOCK || (pools && width % pools)) {
        error_set(err, false,
                  "kt-kernel cannot cut experts of width %d for %d thread pools; --threadpool-count can be 1", width,
                  pools);
        for (int count = 2; count <= width / LLAMAFILE_BLOCK; count++)
            if (width % count == 0)
                error_append(err, ", %d", count);
        return false;
    }
    for (int i = model->meta.count - 1; i >= 0; i--)
        if (model->meta.entries[i].is_array && !model->meta.entries[i].count) {
            report_note(reporter, "%s is left out, since kt-kernel fails on an empty array",
                        model->meta.entries[i].key);
            meta_remove(&model->meta, model->meta.entries[i].key);
        }
    return true;
}
