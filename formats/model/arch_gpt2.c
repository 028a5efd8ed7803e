/* GPT-2: learned positions, layer norms, fused Q, K and V, and an FFN without a gate. */
#include "formats/model/arch.h"

/* clang-format off */
static const struct tensor_spec gpt2_tensors[] = {
    {T_EMBEDDING,   "wte"},
    {T_POSITIONS,   "wpe"},
    {T_OUTPUT_NORM, "ln_f",        BIAS},
    {T_OUTPUT,      "lm_head",     OPTIONAL},
    {T_ATTN_NORM,   "ln_1",        BIAS},
    {T_QKV,         "attn.c_attn", BIAS | TRANSPOSED},
    {T_ATTN_OUT,    "attn.c_proj", BIAS | TRANSPOSED},
    {T_FFN_NORM,    "ln_2",        BIAS},
    {T_UP,          "mlp.c_fc",    BIAS | TRANSPOSED},
    {T_DOWN,        "mlp.c_proj",  BIAS | TRANSPOSED},
    {0},
};

const struct arch arch_gpt2 = {
    .name = "gpt2",
    .keys = KEYS_COMMON | KEYS_LAYER_NORM,
    .folds = UNGATED_FOLDS,
    .activation = ACTIVATION_GELU,
    .quirks = SQUARE_QUERY,
    .model_prefix = "transformer.",
    .layer_prefix = "h.",
    .ignored = ".attn.bias|.attn.masked_bias",
    .fixed = JSON({"scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false}),
    .tensors = {gpt2_tensors},
    .classes = {
        {"GPT2LMHeadModel", "gpt2", 0, WINDOW_NEVER, JSON({
            "vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024,
            "layer_norm_epsilon": 1e-5, "tie_word_embeddings": true, "bos_token_id": 50256, "eos_token_id": 50256})},
    },
};
/* clang-format on */
