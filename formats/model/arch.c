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

#define FUSED_GATE_UP "mlp.experts.gate_up_proj|block_sparse_moe.experts.gate_up_proj|block_sparse_moe.input_linear"
#define FUSED_DOWN    "mlp.experts.down_proj|block_sparse_moe.experts.down_proj|block_sparse_moe.output_linear"

const struct tensor_spec expert_ffn[] = {
    {T_ROUTER,   "mlp.gate|block_sparse_moe.gate|block_sparse_moe.router.layer|block_sparse_moe.router"},
    {T_EXP_GATE, "mlp.experts.{e}.gate_proj|block_sparse_moe.experts.{e}.w1", FIRST_HALF,  FUSED_GATE_UP},
    {T_EXP_UP,   "mlp.experts.{e}.up_proj|block_sparse_moe.experts.{e}.w3",   SECOND_HALF, FUSED_GATE_UP},
    {T_EXP_DOWN, "mlp.experts.{e}.down_proj|block_sparse_moe.experts.{e}.w2", 0,           FUSED_DOWN},
    {0},
};

const struct tensor_spec rope_tensors[] = {
    {T_ROPE_TABLE, NULL, OPTIONAL},
    {T_ROPE_SHORT, NULL, OPTIONAL},
    {T_ROPE_LONG,  NULL, OPTIONAL},
    {0},
};
/* clang-format on */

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
