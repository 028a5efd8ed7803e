/* GLM-4.5: ordinary attention, half of each head rotary, with DeepSeek's experts. */
#include "formats/model/arch.h"

/* clang-format off */
static const struct tensor_spec glm_attention[] = {
    {T_Q,        "self_attn.q_proj", ATTENTION_BIAS},
    {T_K,        "self_attn.k_proj", ATTENTION_BIAS},
    {T_V,        "self_attn.v_proj", ATTENTION_BIAS},
    {T_Q_NORM,   "self_attn.q_norm", .when = "use_qk_norm"},
    {T_K_NORM,   "self_attn.k_norm", .when = "use_qk_norm"},
    {T_ATTN_OUT, "self_attn.o_proj"},
    {0},
};

const struct arch arch_glm4moe = {
    .name = "glm4moe",
    .keys = LLAMA_KEYS | KEYS_EXPERTS | KEYS_EXPERT_WIDTH | KEYS_ROUTER,
    .folds = LLAMA_FOLDS,
    .traits = PARTIAL_ROTARY,
    .quirks = LOADS_PREDICTORS | SIGMOID_BY_DEFAULT,
    .pairs = PAIRS_HALVES,
    .routing = ROUTING_BY_KEYS,
    .served = &served_as_mlp,
    LLAMA_NAMING,
    .fixed = JSON({"mlp_bias": false}),
    .tensors = {post_norm_decoder_tensors, glm_attention, gated_ffn, expert_ffn, deepseek_experts, predictor_tensors},
    .classes = {
        {"Glm4MoeForCausalLM", "glm4_moe", 0, WINDOW_NEVER, "{" BIASED_SIGMOID JSON(,
            "vocab_size": 151552, "hidden_size": 4096, "intermediate_size": 10944, "num_hidden_layers": 46,
            "num_attention_heads": 96, "num_key_value_heads": 8, "max_position_embeddings": 131072,
            "rms_norm_eps": 1e-5, "partial_rotary_factor": 0.5, "moe_intermediate_size": 1408,
            "num_experts_per_tok": 8, "n_shared_experts": 1, "n_routed_experts": 128, "first_k_dense_replace": 1})},
    },
};
/* clang-format on */
