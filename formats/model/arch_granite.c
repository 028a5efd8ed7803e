/* Granite: Llama with four multipliers, dense or with experts. */
#include "formats/model/arch.h"

/* clang-format off */
#define DEFAULTS JSON({                                                                             \
    "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,  \
    "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6,               \
    "attention_multiplier": 1, "logits_scaling": 1, "num_local_experts": 8, "num_experts_per_tok": 2, \
    "bos_token_id": 1, "eos_token_id": 2})

static const struct tensor_spec shared_expert[] = {
    {T_SHARED_GATE, NULL, 0, "shared_mlp.input_linear", CUT_FIRST_HALF},
    {T_SHARED_UP,   NULL, 0, "shared_mlp.input_linear", CUT_SECOND_HALF},
    {T_SHARED_DOWN, "shared_mlp.output_linear"},
    {0},
};

static const struct served_names served = {"block_sparse_moe.router.layer", "block_sparse_moe.experts", {"w1", "w3", "w2"}};

const struct arch arch_granite = {
    .name = "granite",
    .keys = LLAMA_KEYS | KEYS_MULTIPLIERS,
    .folds = LLAMA_FOLDS,
    .pairs = PAIRS_ADJACENT,
    .scaled = SCALED_ATTENTION,
    .served = &served,
    LLAMA_NAMING,
    .tensors = {decoder_tensors, rope_tensors, llama_attention, gated_ffn},
    .classes = {{"GraniteForCausalLM", "granite", 0, WINDOW_NEVER, DEFAULTS}},
};

const struct arch arch_granitemoe = {
    .name = "granitemoe",
    .keys = LLAMA_KEYS | KEYS_MULTIPLIERS | KEYS_EXPERTS | KEYS_SHARED_EXPERT,
    .folds = LLAMA_FOLDS,
    .pairs = PAIRS_ADJACENT,
    .scaled = SCALED_ATTENTION,
    .served = &served,
    LLAMA_NAMING,
    .tensors = {decoder_tensors, rope_tensors, llama_attention, gated_ffn, expert_ffn, shared_expert},
    .classes = {
        {"GraniteMoeForCausalLM",       "granitemoe",       KEYS_SHARED_EXPERT, WINDOW_NEVER, DEFAULTS},
        {"GraniteMoeSharedForCausalLM", "granitemoeshared", 0,                  WINDOW_NEVER, DEFAULTS},
    },
};
/* clang-format on */
