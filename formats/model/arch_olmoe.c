/* OLMoE and MiniMax-M2: experts, and norms of Q and K that span all heads. */
#include "formats/model/arch.h"

/* clang-format off */
static const struct tensor_spec score_bias[] = {
    {T_SCORE_BIAS, "block_sparse_moe.e_score_correction_bias|mlp.e_score_correction_bias"},
    {0},
};

const struct arch arch_olmoe = {
    .name = "olmoe",
    .keys = LLAMA_KEYS | KEYS_EXPERTS,
    .folds = LLAMA_FOLDS,
    .traits = WIDE_HEAD_NORMS,
    .quirks = SQUARE_QUERY | SQUARE_KEY | NEEDS_HEAD,
    .pairs = PAIRS_HALVES,
    .routing = ROUTING_UNNORMALIZED,
    .served = &served_as_mlp,
    LLAMA_NAMING,
    .fixed = JSON({"attention_bias": false, "clip_qkv": null}),
    .tensors = {decoder_tensors, normed_attention, expert_ffn},
    .classes = {
        {"OlmoeForCausalLM", "olmoe", 0, WINDOW_NEVER, JSON({
            "vocab_size": 50304, "hidden_size": 2048, "intermediate_size": 2048, "num_hidden_layers": 16,
            "num_attention_heads": 16, "max_position_embeddings": 4096, "rms_norm_eps": 1e-5, "eos_token_id": 50279,
            "num_experts_per_tok": 8, "num_local_experts": 64, "norm_topk_prob": false})},
    },
};

const struct arch arch_minimax_m2 = {
    .name = "minimax-m2",
    .keys = LLAMA_KEYS | KEYS_EXPERTS | KEYS_EXPERT_WIDTH,
    .folds = LLAMA_FOLDS,
    .traits = WIDE_HEAD_NORMS | PARTIAL_ROTARY,
    .quirks = NEEDS_HEAD,
    .pairs = PAIRS_HALVES,
    .routing = ROUTING_NORMALIZED_BY_KEY,
    .served = &served_as_sparse_moe,
    LLAMA_NAMING,
    .fixed = JSON({"attention_bias": false, "use_qk_norm": true, "use_routing_bias": true}),
    .tensors = {decoder_tensors, normed_attention, expert_ffn, score_bias},
    .classes = {
        {"MiniMaxM2ForCausalLM", "minimax_m2", 0, WINDOW_NEVER, JSON({
            "vocab_size": 200064, "hidden_size": 3072, "intermediate_size": 1536, "num_hidden_layers": 62,
            "num_attention_heads": 48, "num_key_value_heads": 8, "head_dim": 128, "max_position_embeddings": 196608,
            "rms_norm_eps": 1e-6, "rope_theta": 5e6, "bos_token_id": 200034, "eos_token_id": 200020,
            "num_experts_per_tok": 8, "num_local_experts": 256, "scoring_func": "sigmoid"})},
    },
};
/* clang-format on */
