/* Phi-3 and Phi-4: Llama with Q, K and V in one matrix, and gate and up in another. */
#include "formats/model/arch.h"

/* clang-format off */
static const struct tensor_spec phi_tensors[] = {
    {T_ROPE_SHORT, NULL, OPTIONAL},
    {T_ROPE_LONG,  NULL, OPTIONAL},
    {T_QKV,        "self_attn.qkv_proj"},
    {T_ATTN_OUT,   "self_attn.o_proj"},
    {T_GATE_UP,    "mlp.gate_up_proj"},
    {T_DOWN,       "mlp.down_proj"},
    {0},
};

const struct arch arch_phi3 = {
    .name = "phi3",
    .keys = LLAMA_KEYS,
    .folds = LLAMA_FOLDS,
    .traits = PARTIAL_ROTARY,
    .quirks = SQUARE_QUERY | NAMED_PHI3,
    .pairs = PAIRS_HALVES,
    .served = &served_as_mlp,
    LLAMA_NAMING,
    .tensors = {decoder_tensors, phi_tensors},
    .classes = {
        {"Phi3ForCausalLM", "phi3", 0, WINDOW_IF_SET, JSON({
            "vocab_size": 32064, "hidden_size": 3072, "intermediate_size": 8192, "num_hidden_layers": 32,
            "num_attention_heads": 32, "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
            "rms_norm_eps": 1e-5, "bos_token_id": 1, "eos_token_id": 32000})},
    },
};
/* clang-format on */
