"""Settings for every architecture: name -> (transformers' family, config)."""

GRANITE = {"attention_multiplier": 0.31, "embedding_multiplier": 3.0, "residual_multiplier": 0.6, "logits_scaling": 2.5}
EXPERTS = {"num_local_experts": 5, "num_experts_per_tok": 2}
QWEN_MOE = {**EXPERTS, "moe_intermediate_size": 48, "head_dim": 24, "norm_topk_prob": True}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}
LONGROPE = {
    "rope_type": "longrope",
    "short_factor": [1 + i / 10 for i in range(8)],
    "long_factor": [2.0 + i for i in range(8)],
}
LLAMA3 = {
    "rope_type": "llama3",
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}


def rope(parameters, **more):
    return {"rope_parameters": {"rope_theta": 500.0, **parameters, **more}}


LATENT = {
    "num_hidden_layers": 3,
    "num_attention_heads": 12,
    "num_key_value_heads": 12,
    "kv_lora_rank": 40,
    "q_lora_rank": 48,
    "qk_nope_head_dim": 24,
    "qk_rope_head_dim": 16,
    "v_head_dim": 20,
    "rms_norm_eps": 1e-6,
}
SHARED = {"n_routed_experts": 8, "num_experts_per_tok": 3, "n_shared_experts": 2, "moe_intermediate_size": 32}
ROUTED = {**SHARED, "routed_scaling_factor": 1.7, "first_k_dense_replace": 1}
GROUPS = {"n_group": 4, "topk_group": 2}
V3 = {**LATENT, **ROUTED, **GROUPS}
INDEXER = {**V3, "index_n_heads": 24, "index_head_dim": 32, "index_topk": 256}
GATED = {"num_experts": 5, "num_experts_per_tok": 2, "moe_intermediate_size": 48, "shared_expert_intermediate_size": 72}
DELTA = {
    "num_hidden_layers": 5,
    "head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
GEMMA = {"num_hidden_layers": 7, "head_dim": 24, "query_pre_attn_scalar": 24, "sliding_window": 37}
CAPS = {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 3.0}
TWO_ROPES = {
    "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 900.0},
    "sliding_attention": {"rope_type": "default", "rope_theta": 70.0},
}
OSS = {**EXPERTS, "num_hidden_layers": 3, "head_dim": 24, "sliding_window": 37, "intermediate_size": 64}
MPT = {"d_model": 96, "n_heads": 6, "n_layers": 2, "max_seq_len": 256}
PHI_LONG = {**LONGROPE, "short_factor": [1.0, 1.1, 1.3, 1.2], "long_factor": [2.0, 3.0, 5.0, 4.0]}


def every_third(kind, layers):
    return {"layer_types": ["full_attention" if i % 3 == 2 else kind for i in range(layers)]}


CONVERTIBLE = {
    "llama": ("Llama", rope({})),
    "llama-biases-tied": ("Llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
    "llama-head-size": ("Llama", {"head_dim": 40}),
    "llama-linear": ("Llama", rope({"rope_type": "linear", "factor": 3.0})),
    "llama-llama3": ("Llama", rope(LLAMA3)),
    "llama-yarn": ("Llama", rope(YARN)),
    "llama-yarn-amplitude": ("Llama", rope(YARN, attention_factor=1.4)),
    "llama-yarn-mscale": ("Llama", rope(YARN, mscale=2.0, mscale_all_dim=0.5)),
    "llama-yarn-ramp": ("Llama", rope(YARN, beta_fast=4, beta_slow=0.5, truncate=False)),
    "llama-longrope-long": ("Llama", rope(LONGROPE, original_max_position_embeddings=64)),
    "llama-longrope-short": ("Llama", rope(LONGROPE, original_max_position_embeddings=512)),
    "mistral": ("Mistral", {"sliding_window": 200}),
    "mixtral": ("Mixtral", EXPERTS),
    "granite": ("Granite", {**GRANITE, "attention_bias": True, "mlp_bias": True}),
    "granite-llama3": ("Granite", {**GRANITE, **rope(LLAMA3)}),
    "granite-longrope": ("Granite", {**GRANITE, **rope(LONGROPE, original_max_position_embeddings=64)}),
    "granitemoe": ("GraniteMoe", {**GRANITE, **EXPERTS, "tie_word_embeddings": True}),
    "granitemoe-shared": ("GraniteMoeShared", {**GRANITE, **EXPERTS, "shared_intermediate_size": 72}),
    "qwen2": ("Qwen2", {}),
    "qwen2-yarn": ("Qwen2", rope(YARN)),
    "qwen3": ("Qwen3", {"head_dim": 24, "tie_word_embeddings": True}),
    "qwen3-linear": ("Qwen3", {"head_dim": 24, **rope({"rope_type": "linear", "factor": 2.0})}),
    "qwen3moe": ("Qwen3Moe", QWEN_MOE),
    "qwen3moe-yarn": ("Qwen3Moe", {**QWEN_MOE, **rope(YARN)}),
    "gpt2": ("GPT2", {"n_embd": 96, "n_layer": 2, "n_head": 4, "n_positions": 256, "n_inner": 200}),
    "deepseek-v2-lite": (
        "DeepseekV2",
        {**LATENT, **ROUTED, "q_lora_rank": None, **rope(YARN, mscale=0.707, mscale_all_dim=0.707)},
    ),
    "deepseek-v3": ("DeepseekV3", {**V3, **rope(YARN, mscale=1.0, mscale_all_dim=1.0)}),
    "deepseek-v3-unequal-mscale": ("DeepseekV3", {**V3, **rope(YARN, mscale=2.0, mscale_all_dim=0.5)}),
    "deepseek-v3-plain-yarn": ("DeepseekV3", {**V3, **rope(YARN), "norm_topk_prob": False}),
    "deepseek-v3-halved-pairs": ("DeepseekV3", {**V3, "rope_interleave": False}),
    "moonlight": ("DeepseekV3", {**V3, "q_lora_rank": None, "n_group": 1, "topk_group": 1, "rms_norm_eps": 1e-5}),
    "glm4moe-lite": ("Glm4MoeLite", {**LATENT, **SHARED}),
    "glm-dsa": ("GlmMoeDsa", {**INDEXER, **rope(YARN, mscale=0.8, mscale_all_dim=0.8)}),
    "qwen2moe": ("Qwen2Moe", {**GATED, "tie_word_embeddings": True}),
    "olmoe": ("Olmoe", {"num_experts": 5, "num_experts_per_tok": 2, "num_key_value_heads": 6}),
    "glm4moe": ("Glm4Moe", {**ROUTED, **GROUPS, "head_dim": 24, "attention_bias": True, "use_qk_norm": True}),
    "glm4moe-air": ("Glm4Moe", {**ROUTED, "head_dim": 24, **rope(YARN, partial_rotary_factor=0.5)}),
    "minimax-m2": ("MiniMaxM2", {**EXPERTS, "head_dim": 24, **rope({}, partial_rotary_factor=0.5)}),
    "gpt-oss": ("GptOss", {**OSS, **rope(YARN, truncate=True)}),
    "gpt-oss-period": ("GptOss", {**OSS, **rope({}), **every_third("sliding_attention", 3)}),
    "qwen3next": ("Qwen3Next", {**DELTA, **GATED}),
    "qwen3next-period": ("Qwen3Next", {**DELTA, **GATED, **every_third("linear_attention", 5)}),
    "qwen35moe": ("Qwen3_5MoeText", {**DELTA, **GATED}),
    "qwen35": ("Qwen3_5Text", {**DELTA, "linear_key_head_dim": 80, "linear_value_head_dim": 80}),
    "mpt": ("Mpt", {**MPT, "attn_config": {"clip_qkv": 1.5}}),
    "phi3": ("Phi3", {"sliding_window": 4000}),
    "phi3-longrope": ("Phi3", {"original_max_position_embeddings": 64, **rope(PHI_LONG, partial_rotary_factor=0.5)}),
    "gemma2": ("Gemma2", {**GEMMA, **CAPS}),
    "gemma2-scale": ("Gemma2", {**GEMMA, **CAPS, "query_pre_attn_scalar": 50, **every_third("sliding_attention", 7)}),
    "gemma3": ("Gemma3Text", {**GEMMA, "rope_parameters": TWO_ROPES}),
    "gemma3-scale": ("Gemma3Text", {**GEMMA, "query_pre_attn_scalar": 50, "final_logit_softcapping": 3.0}),
}

# The engine computes these from the checkpoint, though llama.cpp cannot. The number is the context in which a GGUF
# is exact, or None if the conversion must be refused.
BEYOND_GGUF = {
    "mistral-window": ("Mistral", {"sliding_window": 37}, 37),
    "qwen2-late-window": ("Qwen2", {"use_sliding_window": True, "sliding_window": 70, "max_window_layers": 1}, 70),
    "qwen3moe-window": ("Qwen3Moe", {**QWEN_MOE, "use_sliding_window": True, "sliding_window": 20}, 20),
    "llama-dynamic": ("Llama", {"max_position_embeddings": 64, **rope({"rope_type": "dynamic", "factor": 2.0})}, 64),
    "qwen3moe-unnormalised": ("Qwen3Moe", {**QWEN_MOE, "norm_topk_prob": False}, None),
    "qwen2-yarn-ramp": ("Qwen2", rope(YARN, beta_fast=4), None),
    "qwen2-llama3": ("Qwen2", rope(LLAMA3), None),
    "phi3-window": ("Phi3", {"sliding_window": 37}, 37),
    "deepseek-v2-groups": ("DeepseekV2", {**V3, "topk_method": "group_limited_greedy"}, None),
    "deepseek-v3-epsilon": ("DeepseekV3", {**V3, "rms_norm_eps": 1e-2}, None),
    "deepseek-v3-yarn-ramp": ("DeepseekV3", {**V3, **rope(YARN, beta_fast=4)}, None),
    "qwen2moe-normalised": ("Qwen2Moe", {**GATED, "norm_topk_prob": True}, None),
    "olmoe-shared-heads": ("Olmoe", {"num_experts": 5, "num_experts_per_tok": 2}, None),
    "qwen3next-unnormalised": ("Qwen3Next", {**DELTA, **GATED, "norm_topk_prob": False}, None),
    "gemma2-untied": ("Gemma2", {**GEMMA, "tie_word_embeddings": False}, None),
    "gemma3-uneven": ("Gemma3Text", {**GEMMA, "layer_types": ["full_attention"] + ["sliding_attention"] * 6}, None),
}

# The indexer chooses among more keys than it may keep. The pinned llama.cpp does not run it.
SPARSE = {
    "deepseek-v32": ("DeepseekV32", {**INDEXER, "index_topk": 41}),
    "glm-dsa-sparse": ("GlmMoeDsa", {**INDEXER, "index_topk": 41, "indexer_types": ["full", "shared", "full"]}),
}
