/* Llama, Mistral and Mixtral. */
#include "formats/model/arch.h"

/* clang-format off */
const struct arch arch_llama = {
    .name = "llama",
    .keys = LLAMA_KEYS | KEYS_EXPERTS,
    .folds = LLAMA_FOLDS,
    .pairs = PAIRS_ADJACENT,
    .scaled = SCALED_ATTENTION | SCALED_FFN | SCALED_EXPERTS,
    .served = &served_as_sparse_moe,
    LLAMA_NAMING,
    .tensors = {decoder_tensors, rope_tensors, llama_attention, gated_ffn, expert_ffn},
    .classes = {
        {"LlamaForCausalLM", "llama", KEYS_EXPERTS, WINDOW_NEVER, JSON({
            "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
            "num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6,
            "bos_token_id": 1, "eos_token_id": 2})},
        {"MistralForCausalLM", "mistral", KEYS_EXPERTS, WINDOW_IF_SET, JSON({
            "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
            "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072,
            "rms_norm_eps": 1e-6, "sliding_window": 4096, "bos_token_id": 1, "eos_token_id": 2})},
        {"MixtralForCausalLM", "mixtral", 0, WINDOW_IF_SET, JSON({
            "vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32,
            "num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 131072,
            "rms_norm_eps": 1e-5, "rope_theta": 1e6, "num_local_experts": 8, "num_experts_per_tok": 2,
            "bos_token_id": 1, "eos_token_id": 2})},
    },
};
/* clang-format on */
