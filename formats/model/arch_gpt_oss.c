/* gpt-oss: attention sinks, a window in every other layer, and experts with biases and a clamped activation. */
#include "formats/model/arch.h"

/* clang-format off */
static const struct tensor_spec gpt_oss_tensors[] = {
    {T_Q,        "self_attn.q_proj", BIAS},
    {T_K,        "self_attn.k_proj", BIAS},
    {T_V,        "self_attn.v_proj", BIAS},
    {T_ATTN_OUT, "self_attn.o_proj", BIAS},
    {T_SINKS,    "self_attn.sinks"},
    {T_ROUTER,   "mlp.router",       BIAS},
    {T_EXP_GATE, NULL,               BIAS | TRANSPOSED, "mlp.experts.gate_up_proj", CUT_EVEN_ROWS},
    {T_EXP_UP,   NULL,               BIAS | TRANSPOSED, "mlp.experts.gate_up_proj", CUT_ODD_ROWS},
    {T_EXP_DOWN, NULL,               BIAS | TRANSPOSED, "mlp.experts.down_proj"},
    {0},
};

const struct arch arch_gpt_oss = {
    .name = "gpt-oss",
    .keys = LLAMA_KEYS | KEYS_EXPERTS | KEYS_EXPERT_WIDTH,
    .folds = UNGATED_FOLDS, /* its activation clamps and shifts `up` */
    .quirks = NEEDS_HEAD | PUBLISHED_UNTRUNCATED,
    .activation = ACTIVATION_CLAMPED_SWIGLU,
    .pairs = PAIRS_HALVES,
    .period = 2,
    LLAMA_NAMING,
    .fixed = JSON({"attention_bias": true, "swiglu_limit": 7}),
    .tensors = {post_norm_decoder_tensors, gpt_oss_tensors},
    .classes = {
        {"GptOssForCausalLM", "gpt_oss", 0, WINDOW_PERIODIC, JSON({
            "vocab_size": 201088, "hidden_size": 2880, "intermediate_size": 2880, "num_hidden_layers": 36,
            "num_attention_heads": 64, "num_key_value_heads": 8, "head_dim": 64, "max_position_embeddings": 131072,
            "rms_norm_eps": 1e-5, "sliding_window": 128, "num_local_experts": 128, "num_experts_per_tok": 4,
            "rope_theta": 150000, "rope_parameters": {
                "rope_type": "yarn", "factor": 32, "truncate": false, "original_max_position_embeddings": 4096}})},
    },
};
/* clang-format on */
