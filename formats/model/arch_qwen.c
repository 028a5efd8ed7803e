/* Qwen2 and Qwen3, dense or with experts. llama.cpp has no bias for their attention output or FFN. */
#include "formats/model/arch.h"

/* clang-format off */
#define DENSE_DEFAULTS JSON(                                                                        \
    "vocab_size": 151936, "hidden_size": 4096, "intermediate_size": 22016, "num_hidden_layers": 32, \
    "num_attention_heads": 32, "num_key_value_heads": 32, "max_position_embeddings": 32768,         \
    "rms_norm_eps": 1e-6, "sliding_window": 4096, "max_window_layers": 28)

static const struct tensor_spec qwen2_attention[] = {
    {T_Q,        "self_attn.q_proj", BIAS},
    {T_K,        "self_attn.k_proj", BIAS},
    {T_V,        "self_attn.v_proj", BIAS},
    {T_ATTN_OUT, "self_attn.o_proj"},
    {0},
};

const struct arch arch_qwen2 = {
    .name = "qwen2",
    .keys = LLAMA_KEYS,
    .folds = LLAMA_FOLDS,
    .pairs = PAIRS_HALVES,
    .quirks = SQUARE_QUERY,
    .scaled = SCALED_ATTENTION,
    .served = &served_as_mlp,
    LLAMA_NAMING,
    .fixed = JSON({"mlp_bias": false}),
    .tensors = {decoder_tensors, qwen2_attention, gated_ffn},
    .classes = {{"Qwen2ForCausalLM", "qwen2", 0, WINDOW_LATE_LAYERS, "{" DENSE_DEFAULTS "}"}},
};

const struct arch arch_qwen2moe = {
    .name = "qwen2moe",
    .keys = LLAMA_KEYS | KEYS_EXPERTS | KEYS_EXPERT_WIDTH | KEYS_SHARED_EXPERT,
    .folds = LLAMA_FOLDS,
    .quirks = SQUARE_QUERY | NEEDS_HEAD,
    .pairs = PAIRS_HALVES,
    .routing = ROUTING_UNNORMALIZED,
    .served = &served_as_mlp,
    LLAMA_NAMING,
    .fixed = JSON({"qkv_bias": true, "mlp_only_layers": [], "decoder_sparse_step": 1, "use_sliding_window": false}),
    .tensors = {decoder_tensors, qwen2_attention, expert_ffn, gated_shared_expert},
    .classes = {
        {"Qwen2MoeForCausalLM", "qwen2_moe", 0, WINDOW_NEVER, JSON({
            "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 5632, "num_hidden_layers": 24,
            "num_attention_heads": 16, "num_key_value_heads": 16, "max_position_embeddings": 32768,
            "rms_norm_eps": 1e-6, "moe_intermediate_size": 1408, "shared_expert_intermediate_size": 5632,
            "num_experts_per_tok": 4, "num_experts": 60, "norm_topk_prob": false})},
    },
};

const struct arch arch_qwen3 = {
    .name = "qwen3",
    .keys = LLAMA_KEYS,
    .folds = LLAMA_FOLDS,
    .pairs = PAIRS_HALVES,
    .scaled = SCALED_ATTENTION | SCALED_FFN,
    .served = &served_as_mlp,
    LLAMA_NAMING,
    .fixed = JSON({"attention_bias": false, "mlp_bias": false}),
    .tensors = {decoder_tensors, normed_attention, gated_ffn},
    .classes = {{"Qwen3ForCausalLM", "qwen3", 0, WINDOW_LATE_LAYERS, "{" DENSE_DEFAULTS JSON(, "head_dim": 128})}},
};

const struct arch arch_qwen3moe = {
    .name = "qwen3moe",
    .keys = LLAMA_KEYS | KEYS_EXPERTS | KEYS_EXPERT_WIDTH,
    .folds = LLAMA_FOLDS,
    .pairs = PAIRS_HALVES,
    .scaled = SCALED_ATTENTION | SCALED_EXPERTS,
    .served = &served_as_mlp,
    LLAMA_NAMING,
    .fixed = JSON({"attention_bias": false, "mlp_only_layers": [], "decoder_sparse_step": 1}),
    .tensors = {decoder_tensors, normed_attention, expert_ffn},
    .classes = {
        {"Qwen3MoeForCausalLM", "qwen3_moe", 0, WINDOW_IF_ENABLED, JSON({
            "vocab_size": 151936, "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24,
            "num_attention_heads": 32, "num_key_value_heads": 4, "max_position_embeddings": 32768,
            "rms_norm_eps": 1e-6, "sliding_window": 4096, "moe_intermediate_size": 768, "num_local_experts": 128,
            "num_experts_per_tok": 8, "norm_topk_prob": false})},
    },
};
/* clang-format on */
