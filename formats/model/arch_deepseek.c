/* Latent attention with shared experts: DeepSeek V2 to V3.2, Moonlight, Kimi-K2, GLM-4.7-Flash and GLM-5. */
#include "formats/model/arch.h"

/* clang-format off */
static const struct tensor_spec latent_attention[] = {
    {T_Q,         "self_attn.q_proj"},
    {T_Q_A,       "self_attn.q_a_proj"},
    {T_Q_A_NORM,  "self_attn.q_a_layernorm"},
    {T_Q_B,       "self_attn.q_b_proj"},
    {T_KV_A,      "self_attn.kv_a_proj_with_mqa"},
    {T_KV_A_NORM, "self_attn.kv_a_layernorm"},
    {T_K_B,       NULL, 0, "self_attn.kv_b_proj", CUT_LATENT_KEYS},
    {T_V_B,       NULL, 0, "self_attn.kv_b_proj", CUT_LATENT_VALUES},
    {T_KV_B},
    {T_ATTN_OUT,  "self_attn.o_proj"},
    {0},
};

static const struct tensor_spec indexer[] = {
    {T_INDEX_Q,       "self_attn.indexer.wq_b"},
    {T_INDEX_K,       "self_attn.indexer.wk"},
    {T_INDEX_K_NORM,  "self_attn.indexer.k_norm", BIAS},
    {T_INDEX_WEIGHTS, "self_attn.indexer.weights_proj"},
    {0},
};

#define FAMILY(...)                                                                                               \
    .pairs = PAIRS_ADJACENT,                                                                                      \
    .routing = ROUTING_BY_KEYS,                                                                                   \
    .served = &served_as_mlp,                                                                                     \
    LLAMA_NAMING,                                                                                                 \
    .fixed = JSON({"attention_bias": false, "mlp_bias": false, "moe_layer_freq": 1}),                             \
    .tensors = {decoder_tensors, latent_attention, gated_ffn, expert_ffn, deepseek_experts, predictor_tensors, __VA_ARGS__}

#define LATENT_KEYS (KEYS_COMMON | KEYS_RMS_NORM | KEYS_LATENT | KEYS_EXPERTS | KEYS_EXPERT_WIDTH | KEYS_ROUTER)

#define V3_DEFAULTS JSON(                                                                                         \
    "vocab_size": 129280, "hidden_size": 7168, "intermediate_size": 18432, "moe_intermediate_size": 2048,         \
    "num_hidden_layers": 61, "num_attention_heads": 128, "n_shared_experts": 1, "n_routed_experts": 256,          \
    "routed_scaling_factor": 2.5, "kv_lora_rank": 512, "q_lora_rank": 1536, "qk_rope_head_dim": 64,               \
    "v_head_dim": 128, "qk_nope_head_dim": 128, "n_group": 8, "topk_group": 4, "num_experts_per_tok": 8,          \
    "first_k_dense_replace": 3, "rms_norm_eps": 1e-6, "bos_token_id": 0, "eos_token_id": 1,) BIASED_SIGMOID

#define GLM_DEFAULTS JSON(                                                                                        \
    "vocab_size": 154880, "n_shared_experts": 1, "kv_lora_rank": 512, "qk_rope_head_dim": 64, "v_head_dim": 256,  \
    "qk_nope_head_dim": 192, "max_position_embeddings": 202752, "rms_norm_eps": 1e-5, "bos_token_id": 0,          \
    "eos_token_id": 1,) BIASED_SIGMOID

#define INDEX_DEFAULTS JSON(, "index_topk": 2048, "index_head_dim": 128)

const struct arch arch_deepseek2 = {
    .name = "deepseek2",
    .keys = LATENT_KEYS,
    .folds = LLAMA_FOLDS | FOLD_INNER_NORM,
    FAMILY(NULL),
    .classes = {
        {"DeepseekV2ForCausalLM", "deepseek_v2", 0, WINDOW_NEVER, JSON({
            "vocab_size": 102400, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
            "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6, "kv_lora_rank": 512,
            "q_lora_rank": 1536, "n_routed_experts": 64, "n_shared_experts": 2, "qk_nope_head_dim": 128,
            "qk_rope_head_dim": 64, "v_head_dim": 128, "moe_intermediate_size": 1407, "topk_method": "greedy",
            "norm_topk_prob": false, "bos_token_id": 1, "eos_token_id": 2}), JSON({"norm_topk_prob": false})},
        {"DeepseekV3ForCausalLM", "deepseek_v3|kimi_k2", 0, WINDOW_NEVER,
         "{" V3_DEFAULTS JSON(, "max_position_embeddings": 4096})},
        {"Glm4MoeLiteForCausalLM", "glm4_moe_lite", 0, WINDOW_NEVER, "{" GLM_DEFAULTS JSON(,
            "hidden_size": 2048, "intermediate_size": 10240, "moe_intermediate_size": 1536, "num_hidden_layers": 47,
            "num_attention_heads": 20, "n_routed_experts": 64, "routed_scaling_factor": 1.8, "q_lora_rank": 768,
            "num_experts_per_tok": 4, "first_k_dense_replace": 1})},
    },
};

const struct arch arch_deepseek32 = {
    .name = "deepseek32",
    .keys = LATENT_KEYS | KEYS_INDEXER,
    .folds = LLAMA_FOLDS | FOLD_INNER_NORM,
    .traits = HALVED_INDEX_PAIRS,
    .quirks = LOADS_PREDICTORS,
    FAMILY(indexer),
    .classes = {
        {"DeepseekV32ForCausalLM", "deepseek_v32", 0, WINDOW_NEVER,
         "{" V3_DEFAULTS INDEX_DEFAULTS JSON(, "max_position_embeddings": 163840, "index_n_heads": 64})},
    },
};

const struct arch arch_glm_dsa = {
    .name = "glm-dsa",
    .keys = LATENT_KEYS | KEYS_INDEXER,
    .folds = LLAMA_FOLDS | FOLD_INNER_NORM,
    .quirks = LOADS_PREDICTORS | SIGMOID_BY_DEFAULT | SHARES_INDEXERS | NO_LOG_MULTIPLIER,
    FAMILY(indexer),
    .classes = {
        {"GlmMoeDsaForCausalLM", "glm_moe_dsa", 0, WINDOW_NEVER, "{" GLM_DEFAULTS INDEX_DEFAULTS JSON(,
            "hidden_size": 6144, "intermediate_size": 12288, "moe_intermediate_size": 2048, "num_hidden_layers": 78,
            "num_attention_heads": 64, "n_routed_experts": 256, "routed_scaling_factor": 2.5, "q_lora_rank": 2048,
            "num_experts_per_tok": 8, "first_k_dense_replace": 3, "index_n_heads": 32})},
    },
};
/* clang-format on */
