#include "formats/model/arch.h"

/* clang-format off */
#define ARCHITECTURES(X)                                                                                    \
    X(llama) X(granite) X(granitemoe) X(qwen2) X(qwen3) X(qwen2moe) X(qwen3moe) X(qwen3next) X(qwen35)      \
    X(qwen35moe) X(deepseek2) X(deepseek32) X(glm4moe) X(glm_dsa) X(minimax_m2) X(olmoe) X(gpt_oss) X(phi3) \
    X(gemma2) X(gemma3) X(gpt2) X(mpt)

#define DECLARE(name) extern const struct arch arch_##name;
#define ADDRESS(name) &arch_##name,
ARCHITECTURES(DECLARE)
const struct arch *const architectures[] = {ARCHITECTURES(ADDRESS) NULL};

const struct tensor_spec decoder_tensors[] = {
    {T_EMBEDDING,   "embed_tokens"},
    {T_OUTPUT_NORM, "norm"},
    {T_OUTPUT,      "lm_head", OPTIONAL},
    {T_ATTN_NORM,   "input_layernorm"},
    {T_FFN_NORM,    "post_attention_layernorm"},
    {0},
};

const struct tensor_spec post_norm_decoder_tensors[] = {
    {T_EMBEDDING,      "embed_tokens"},
    {T_OUTPUT_NORM,    "norm"},
    {T_OUTPUT,         "lm_head", OPTIONAL},
    {T_ATTN_NORM,      "input_layernorm"},
    {T_POST_ATTN_NORM, "post_attention_layernorm"},
    {0},
};

const struct tensor_spec normed_attention[] = {
    {T_Q,        "self_attn.q_proj", ATTENTION_BIAS},
    {T_K,        "self_attn.k_proj", ATTENTION_BIAS},
    {T_V,        "self_attn.v_proj", ATTENTION_BIAS},
    {T_Q_NORM,   "self_attn.q_norm"},
    {T_K_NORM,   "self_attn.k_norm"},
    {T_ATTN_OUT, "self_attn.o_proj"},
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
    {T_EXP_GATE, EXPERT("gate_proj", "w1"), 0, FUSED_GATE_UP, CUT_FIRST_HALF},
    {T_EXP_UP,   EXPERT("up_proj", "w3"),   0, FUSED_GATE_UP, CUT_SECOND_HALF},
    {T_EXP_DOWN, EXPERT("down_proj", "w2"), 0, FUSED_DOWN},
    {0},
};

const struct tensor_spec deepseek_experts[] = {
    {T_SCORE_BIAS,  "mlp.gate.e_score_correction_bias", .when = "has_score_bias"},
    {T_SHARED_GATE, "mlp.shared_experts.gate_proj"},
    {T_SHARED_UP,   "mlp.shared_experts.up_proj"},
    {T_SHARED_DOWN, "mlp.shared_experts.down_proj"},
    {0},
};

const struct tensor_spec gated_shared_expert[] = {
    {T_SHARED_GATE,   "mlp.shared_expert.gate_proj"},
    {T_SHARED_UP,     "mlp.shared_expert.up_proj"},
    {T_SHARED_DOWN,   "mlp.shared_expert.down_proj"},
    {T_SHARED_WEIGHT, "mlp.shared_expert_gate"},
    {0},
};

const struct tensor_spec predictor_tensors[] = {
    {T_NEXT_JOIN,        "eh_proj"},
    {T_NEXT_TOKEN_NORM,  "enorm"},
    {T_NEXT_HIDDEN_NORM, "hnorm"},
    {T_NEXT_EMBEDDING,   "embed_tokens",     OPTIONAL},
    {T_NEXT_HEAD,        "shared_head.head", OPTIONAL},
    {T_NEXT_HEAD_NORM,   "shared_head.norm", OPTIONAL},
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
    for (const struct tensor_spec *const *list = arch->tensors; *list; list++)
        for (const struct tensor_spec *spec = *list; spec->role != T_UNKNOWN; spec++)
            if (spec->role == role)
                return spec;
    return NULL;
}

enum role arch_query_scale_role(const struct arch *arch)
{
    if (arch->narrow_scale_layers)
        return arch_spec(arch, T_Q_NORM) ? T_Q_NORM : T_Q;
    return arch->quirks & NO_LOG_MULTIPLIER ? T_Q_A_NORM : T_UNKNOWN;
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
    for (int layer = NO_LAYER; layer < hparams_all_layers(hp); layer++)
        for (const struct tensor_spec *const *list = arch->tensors; *list; list++)
            for (const struct tensor_spec *spec = *list; spec->role != T_UNKNOWN; spec++)
                if (role_is_at(spec->role, layer, hp) && !visit(context, spec, layer, err))
                    return false;
    return true;
}
