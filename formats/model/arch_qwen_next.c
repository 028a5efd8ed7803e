/* Qwen3-Next and Qwen3.5: linear attention in three layers of four, and gated attention in the fourth. */
#include "formats/model/arch.h"

/* clang-format off */
static const struct tensor_spec common_tensors[] = {
    {T_EMBEDDING,        "embed_tokens"},
    {T_OUTPUT_NORM,      "norm",                     PLUS_ONE},
    {T_OUTPUT,           "lm_head",                  OPTIONAL},
    {T_ATTN_NORM,        "input_layernorm",          PLUS_ONE},
    {T_POST_ATTN_NORM,   "post_attention_layernorm", PLUS_ONE},
    {T_Q,                "self_attn.q_proj"},
    {T_K,                "self_attn.k_proj"},
    {T_V,                "self_attn.v_proj"},
    {T_Q_NORM,           "self_attn.q_norm",         PLUS_ONE},
    {T_K_NORM,           "self_attn.k_norm",         PLUS_ONE},
    {T_ATTN_OUT,         "self_attn.o_proj"},
    {T_DELTA_CONV,       "linear_attn.conv1d",       VALUE_HEAD_ROWS},
    {T_DELTA_DECAY,      "linear_attn.A_log",        VALUE_HEAD_COLUMNS | MINUS_EXP},
    {T_DELTA_BIAS,       "linear_attn.dt_bias",      VALUE_HEAD_COLUMNS},
    {T_DELTA_NORM,       "linear_attn.norm"},
    {T_DELTA_OUT,        "linear_attn.out_proj",     VALUE_HEAD_COLUMNS},
    {T_NEXT_JOIN,        "fc",                       BESIDE_LAYERS},
    {T_NEXT_TOKEN_NORM,  "pre_fc_norm_embedding",    BESIDE_LAYERS | PLUS_ONE},
    {T_NEXT_HIDDEN_NORM, "pre_fc_norm_hidden",       BESIDE_LAYERS | PLUS_ONE},
    {T_NEXT_HEAD_NORM,   "norm",                     BESIDE_LAYERS | PLUS_ONE | OPTIONAL},
    {0},
};

static const struct tensor_spec grouped_inputs[] = {
    {T_DELTA_QKV,   NULL, 0, "linear_attn.in_proj_qkvz", CUT_DELTA_QKV},
    {T_DELTA_GATE,  NULL, 0, "linear_attn.in_proj_qkvz", CUT_DELTA_GATE},
    {T_DELTA_RATES, "linear_attn.in_proj_ba"},
    {0},
};

static const struct tensor_spec separate_inputs[] = {
    {T_DELTA_QKV,   "linear_attn.in_proj_qkv", VALUE_HEAD_ROWS},
    {T_DELTA_GATE,  "linear_attn.in_proj_z",   VALUE_HEAD_ROWS},
    {T_DELTA_BETA,  "linear_attn.in_proj_b",   VALUE_HEAD_ROWS},
    {T_DELTA_ALPHA, "linear_attn.in_proj_a",   VALUE_HEAD_ROWS},
    {0},
};

#define FAMILY                                                                                        \
    .pairs = PAIRS_HALVES,                                                                            \
    .period = 4,                                                                                      \
    .served = &served_as_mlp,                                                                         \
    LLAMA_NAMING,                                                                                     \
    .predictor_prefix = "mtp.",                                                                       \
    .fixed = JSON({"attention_bias": false, "mlp_only_layers": [], "decoder_sparse_step": 1, "attn_output_gate": true})

#define MOE_KEYS (LLAMA_KEYS | KEYS_DELTA_NET | KEYS_EXPERTS | KEYS_EXPERT_WIDTH | KEYS_SHARED_EXPERT)

#define DEFAULTS JSON(                                                                                \
    "num_attention_heads": 16, "head_dim": 256, "max_position_embeddings": 32768, "rms_norm_eps": 1e-6, \
    "partial_rotary_factor": 0.25, "linear_conv_kernel_dim": 4, "linear_key_head_dim": 128,           \
    "linear_value_head_dim": 128, "linear_num_key_heads": 16, "linear_num_value_heads": 32,           \
    "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512,)

const struct arch arch_qwen3next = {
    .name = "qwen3next",
    .keys = MOE_KEYS,
    .folds = LLAMA_FOLDS | FOLD_INNER_NORM,
    .traits = GATED_QUERIES | PARTIAL_ROTARY,
    FAMILY,
    .tensors = {common_tensors, grouped_inputs, expert_ffn, gated_shared_expert},
    .classes = {
        {"Qwen3NextForCausalLM", "qwen3_next", 0, WINDOW_NEVER, "{" DEFAULTS JSON(
            "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 48,
            "num_key_value_heads": 2, "num_experts_per_tok": 10, "num_experts": 512, "norm_topk_prob": true})},
    },
};

const struct arch arch_qwen35moe = {
    .name = "qwen35moe",
    .keys = MOE_KEYS,
    .folds = LLAMA_FOLDS | FOLD_INNER_NORM,
    .traits = GATED_QUERIES | PARTIAL_ROTARY | TILED_VALUE_HEADS,
    .quirks = LOADS_PREDICTORS | ROPE_SECTIONS,
    FAMILY,
    .tensors = {common_tensors, separate_inputs, expert_ffn, gated_shared_expert},
    .classes = {
        {"Qwen3_5MoeForCausalLM", "qwen3_5_moe_text", 0, WINDOW_NEVER, "{" DEFAULTS JSON(
            "vocab_size": 248320, "hidden_size": 2048, "num_hidden_layers": 40, "num_key_value_heads": 2,
            "num_experts_per_tok": 8, "num_experts": 256})},
    },
};

const struct arch arch_qwen35 = {
    .name = "qwen35",
    .keys = LLAMA_KEYS | KEYS_DELTA_NET,
    .folds = LLAMA_FOLDS | FOLD_INNER_NORM,
    .traits = GATED_QUERIES | PARTIAL_ROTARY | TILED_VALUE_HEADS,
    .quirks = LOADS_PREDICTORS | ROPE_SECTIONS,
    FAMILY,
    .tensors = {common_tensors, separate_inputs, gated_ffn},
    .classes = {
        {"Qwen3_5ForCausalLM", "qwen3_5_text", 0, WINDOW_NEVER, "{" DEFAULTS JSON(
            "vocab_size": 248320, "hidden_size": 4096, "intermediate_size": 12288, "num_hidden_layers": 32,
            "num_key_value_heads": 4})},
    },
};
/* clang-format on */
