#include "formats/model/arch.h"

extern const struct arch arch_llama, arch_granite, arch_granitemoe, arch_qwen2, arch_qwen3, arch_qwen3moe, arch_gpt2;

const struct arch *const architectures[] = {
    &arch_llama, &arch_granite, &arch_granitemoe, &arch_qwen2, &arch_qwen3, &arch_qwen3moe, &arch_gpt2, NULL,
};

/* clang-format off */
const struct tensor_spec decoder_tensors[] = {
    {T_EMBEDDING,   "embed_tokens"},
    {T_OUTPUT_NORM, "norm"},
    {T_OUTPUT,      "lm_head", OPTIONAL},
    {T_ATTN_NORM,   "input_layernorm"},
    {T_FFN_NORM,    "post_attention_layernorm"},
    {0},
};

const struct tensor_spec llama_attention[] = {
    {T_Q,        "self_attn.q_proj", ATTENTION_BIAS},
    {T_K,        "self_attn.k_proj", ATTENTION_BIAS},
    {T_V,        "self_attn.v_proj", ATTENTION_BIAS},
    {T_ATTN_OUT, "self_attn.o_proj", ATTENTION_BIAS},
    {0},
};

const struct tensor_spec gated_ffn[] = {
    {T_GATE, "mlp.gate_proj", MLP_BIAS},
    {T_UP,   "mlp.up_proj",   MLP_BIAS},
    {T_DOWN, "mlp.down_proj", MLP_BIAS},
    {0},
};

#define FUSED_GATE_UP "mlp.experts.gate_up_proj|block_sparse_moe.experts.gate_up_proj|block_sparse_moe.input_linear|" \
                      "mlp.experts.w13|block_sparse_moe.experts.w13"
#define FUSED_DOWN    "mlp.experts.down_proj|block_sparse_moe.experts.down_proj|block_sparse_moe.output_linear|" \
                      "mlp.experts.w2|block_sparse_moe.experts.w2"

#define EXPERT(name, short_name) \
    "mlp.experts.{e}." name "|block_sparse_moe.experts.{e}." short_name "|block_sparse_moe.experts.{e}." name

const struct tensor_spec expert_ffn[] = {
    {T_ROUTER,   "mlp.gate|block_sparse_moe.gate|block_sparse_moe.router.layer|block_sparse_moe.router"},
    {T_EXP_GATE, EXPERT("gate_proj", "w1"), FIRST_HALF,  FUSED_GATE_UP},
    {T_EXP_UP,   EXPERT("up_proj", "w3"),   SECOND_HALF, FUSED_GATE_UP},
    {T_EXP_DOWN, EXPERT("down_proj", "w2"), 0,           FUSED_DOWN},
    {0},
};

const struct tensor_spec rope_tensors[] = {
    {T_ROPE_TABLE, NULL, OPTIONAL},
    {T_ROPE_SHORT, NULL, OPTIONAL},
    {T_ROPE_LONG,  NULL, OPTIONAL},
    {0},
};

const struct served_names served_as_mlp = {"mlp.gate", "mlp.experts", {"gate_proj", "up_proj", "down_proj"}};
const struct served_names served_as_sparse_moe = {"block_sparse_moe.gate", "block_sparse_moe.experts", {"w1", "w3", "w2"}};
/* clang-format on */

const struct tensor_spec *arch_spec(const struct arch *arch, enum role role)
{
    for (const struct tensor_spec *const *list = arch->tensors;; list++)
        for (const struct tensor_spec *spec = *list; spec->role != T_UNKNOWN; spec++)
            if (spec->role == role)
                return spec;
}

bool arch_applies_scale(const struct arch *arch, enum role role)
{
    if (role == T_Q || role == T_K || role == T_V || role == T_ATTN_OUT)
        return arch->scaled & SCALED_ATTENTION;
    if (role == T_GATE || role == T_UP || role == T_DOWN)
        return arch->scaled & SCALED_FFN;
    return role_traits[role].per_expert && arch->scaled & SCALED_EXPERTS;
}

bool arch_each_tensor(const struct arch *arch, const struct hparams *hp,
                      bool (*visit)(void *context, const struct tensor_spec *spec, int layer, struct error *err),
                      void *context, struct error *err)
{
    for (int layer = NO_LAYER; layer < hp->layers; layer++)
        for (const struct tensor_spec *const *list = arch->tensors; *list; list++)
            for (const struct tensor_spec *spec = *list; spec->role != T_UNKNOWN; spec++) {
                struct shape shape = role_shape(spec->role, false, hp);
                bool here = role_in_layer(spec->role) == (layer != NO_LAYER) && shape_size(&shape) != 0;
                if (here && !visit(context, spec, layer, err))
                    return false;
            }
    return true;
}
