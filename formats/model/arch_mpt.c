/* MPT: GPT-2's layers, with ALiBi in place of learned positions. */
#include "formats/model/arch.h"

/* clang-format off */
static const struct tensor_spec mpt_tensors[] = {
    {T_EMBEDDING,   "wte"},
    {T_OUTPUT_NORM, "norm_f",        OPTIONAL_BIAS},
    {T_OUTPUT,      "lm_head",       OPTIONAL},
    {T_ATTN_NORM,   "norm_1",        OPTIONAL_BIAS},
    {T_QKV,         "attn.Wqkv",     OPTIONAL_BIAS},
    {T_ATTN_OUT,    "attn.out_proj", OPTIONAL_BIAS},
    {T_FFN_NORM,    "norm_2",        OPTIONAL_BIAS},
    {T_UP,          "ffn.up_proj",   OPTIONAL_BIAS},
    {T_DOWN,        "ffn.down_proj", OPTIONAL_BIAS},
    {0},
};

#define DEFAULTS JSON({                                                                          \
    "vocab_size": 50368, "d_model": 2048, "n_heads": 16, "n_layers": 24, "max_seq_len": 2048,    \
    "layer_norm_epsilon": 1e-5, "alibi_bias_max": 8, "tie_word_embeddings": true, "hidden_act": "gelu"})

const struct arch arch_mpt = {
    .name = "mpt",
    .keys = KEYS_COMMON | KEYS_LAYER_NORM | KEYS_ALIBI,
    .folds = UNGATED_FOLDS,
    .quirks = SQUARE_QUERY,
    .activation = ACTIVATION_EXACT_GELU,
    .served = &served_as_mlp,
    .model_prefix = "transformer.",
    .layer_prefix = "blocks.",
    .fixed = JSON({"alibi": true, "prefix_lm": false, "qk_ln": false, "attn_type": "multihead_attention",
                   "softmax_scale": null, "logit_scale": null, "expansion_ratio": 4, "rope": false}),
    .tensors = {mpt_tensors},
    .classes = {{"MptForCausalLM", "mpt", 0, WINDOW_NEVER, DEFAULTS}, {"MPTForCausalLM", "mpt", 0, WINDOW_NEVER, DEFAULTS}},
};
/* clang-format on */
