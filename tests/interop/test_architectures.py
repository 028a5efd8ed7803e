"""Logits of every architecture and rope kind: ours against transformers, and llama.cpp's from our GGUF."""

import numpy as np
import pytest
import torch
from checkpoints import build
from harness import ingot, instruction_sets, logits, relative_error

IDS = np.random.default_rng(3).integers(0, 1024, 150).tolist()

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
}


def expected_logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids])).logits[0].numpy()


@pytest.mark.parametrize("case", CONVERTIBLE)
def test_logits(case, tmp_path):
    family, settings = CONVERTIBLE[case]
    expected = expected_logits(build(family, tmp_path, settings), IDS)
    gguf = tmp_path / "model.gguf"
    ingot("convert", tmp_path, "--outfile", gguf, "--outtype", "f32")

    for isa in instruction_sets():
        assert relative_error(logits("ingot", tmp_path, IDS, isa), expected) < 1e-4, isa
    assert relative_error(logits("ingot", gguf, IDS), expected) < 1e-4
    assert relative_error(logits("llama", gguf, IDS), expected) < 1e-3


@pytest.mark.parametrize("case", BEYOND_GGUF)
def test_settings_that_llama_cpp_lacks(case, tmp_path):
    family, settings, exact_context = BEYOND_GGUF[case]
    model = build(family, tmp_path, settings)
    expected_short = expected_logits(model, IDS[:exact_context])
    expected = expected_logits(model, IDS)
    for isa in instruction_sets():
        assert relative_error(logits("ingot", tmp_path, IDS, isa), expected) < 1e-4, isa

    gguf = tmp_path / "model.gguf"
    if exact_context is None:
        with pytest.raises(RuntimeError, match=r"llama\.cpp"):
            ingot("convert", tmp_path, "--outfile", gguf)
        return
    ingot("convert", tmp_path, "--outfile", gguf, "--outtype", "f32")
    metadata = ingot("inspect", gguf)["metadata"]
    assert metadata[metadata["general.architecture"] + ".context_length"] == exact_context
    assert relative_error(logits("llama", gguf, IDS[:exact_context]), expected_short) < 1e-3

    # A GGUF is read as llama.cpp computes it, so a reference shows the difference.
    assert relative_error(logits("ingot", gguf, IDS), logits("llama", gguf, IDS)) < 1e-4
    assert relative_error(logits("ingot", gguf, IDS), expected) > 1e-2


@pytest.mark.parametrize("case", ["mixtral", "granitemoe", "qwen3moe"])
def test_both_ways_that_transformers_saves_experts(case, tmp_path):
    family, settings = CONVERTIBLE[case]
    for original in [True, False]:
        folder = tmp_path / str(original)
        build(family, folder, settings, save_original_format=original, max_shard_size="300KB")
        ingot("convert", folder, "--outfile", tmp_path / f"{original}.gguf", "--model-name", "same")
    assert (tmp_path / "True.gguf").read_bytes() == (tmp_path / "False.gguf").read_bytes()
