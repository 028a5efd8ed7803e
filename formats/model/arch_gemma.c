/* Gemma 2 and 3: a norm on both sides of each half of a layer, with gains stored less one, and periodic windows. */
#include "formats/model/arch.h"

/* clang-format off */
static const struct tensor_spec gemma_tensors[] = {
    {T_EMBEDDING,      "embed_tokens"},
    {T_OUTPUT_NORM,    "norm",                       PLUS_ONE},
    {T_OUTPUT,         "lm_head",                    OPTIONAL},
    {T_ATTN_NORM,      "input_layernorm",            PLUS_ONE},
    {T_POST_ATTN_NORM, "post_attention_layernorm",   PLUS_ONE},
    {T_FFN_NORM,       "pre_feedforward_layernorm",  PLUS_ONE},
    {T_POST_FFN_NORM,  "post_feedforward_layernorm", PLUS_ONE},
    {0},
};

static const struct tensor_spec head_norms[] = {
    {T_Q_NORM, "self_attn.q_norm", PLUS_ONE},
    {T_K_NORM, "self_attn.k_norm", PLUS_ONE},
    {0},
};

#define DEFAULTS JSON(                                                                                   \
    "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26, "num_attention_heads": 8,   \
    "num_key_value_heads": 4, "head_dim": 256, "rms_norm_eps": 1e-6, "query_pre_attn_scalar": 256,       \
    "sliding_window": 4096, "tie_word_embeddings": true, "bos_token_id": 2, "eos_token_id": 1,)

const struct arch arch_gemma2 = {
    .name = "gemma2",
    .keys = LLAMA_KEYS | KEYS_SOFT_CAPS,
    .folds = LLAMA_FOLDS,
    .traits = ROOT_EMBEDDING,
    .quirks = NO_HEAD,
    .activation = ACTIVATION_GELU,
    .pairs = PAIRS_HALVES,
    .period = 2,
    .narrow_scale_layers = 46,
    .served = &served_as_mlp,
    LLAMA_NAMING,
    .fixed = JSON({"attention_bias": false, "mlp_bias": false, "use_bidirectional_attention": false}),
    .tensors = {gemma_tensors, llama_attention, gated_ffn},
    .classes = {
        {"Gemma2ForCausalLM", "gemma2", 0, WINDOW_PERIODIC, "{" DEFAULTS JSON(
            "vocab_size": 256000, "max_position_embeddings": 8192, "final_logit_softcapping": 30,
            "attn_logit_softcapping": 50})},
    },
};

const struct arch arch_gemma3 = {
    .name = "gemma3",
    .keys = LLAMA_KEYS | KEYS_LOGIT_CAP,
    .folds = LLAMA_FOLDS,
    .traits = ROOT_EMBEDDING | LOCAL_ROPE,
    .activation = ACTIVATION_GELU,
    .pairs = PAIRS_HALVES,
    .period = 6,
    .narrow_scale_layers = 62,
    .served = &served_as_mlp,
    LLAMA_NAMING,
    .fixed = JSON({"attention_bias": false, "mlp_bias": false, "use_bidirectional_attention": false,
                   "attn_logit_softcapping": null}),
    .tensors = {gemma_tensors, llama_attention, head_norms, gated_ffn},
    .classes = {
        {"Gemma3ForCausalLM", "gemma3_text", 0, WINDOW_PERIODIC, "{" DEFAULTS JSON(
            "vocab_size": 262208, "max_position_embeddings": 131072, "rope_theta": 1e6})},
    },
};
/* clang-format on */
