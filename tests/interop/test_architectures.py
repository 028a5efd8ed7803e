"""Logits of every architecture and rope kind: ours against transformers, and llama.cpp's from our GGUF."""

import numpy as np
import pytest
from cases import BEYOND_GGUF, CONVERTIBLE, OSS, SPARSE, YARN, rope
from checkpoints import build, model_logits
from harness import ingot, instruction_sets, logits, relative_error, run, tool

IDS = np.random.default_rng(3).integers(0, 1024, 150).tolist()


@pytest.mark.parametrize("case", CONVERTIBLE)
def test_logits(case, tmp_path):
    family, settings = CONVERTIBLE[case]
    expected = model_logits(build(family, tmp_path, settings), IDS)
    gguf = tmp_path / "model.gguf"
    ingot("convert", tmp_path, "--outfile", gguf, "--outtype", "f32")

    for isa in instruction_sets():
        assert relative_error(logits("ingot", tmp_path, IDS, isa), expected) < 1e-4, isa
    assert relative_error(logits("ingot", gguf, IDS), expected) < (1e-3 if family == "Mpt" else 1e-4)  # another GELU
    assert relative_error(logits("llama", gguf, IDS), expected) < (3e-3 if "Gemma" in family else 1e-3)


@pytest.mark.parametrize("case", SPARSE)
def test_indexer(case, tmp_path):
    expected = model_logits(build(SPARSE[case][0], tmp_path, SPARSE[case][1]), IDS)
    ingot("convert", tmp_path, "--outfile", tmp_path / "model.gguf", "--outtype", "f32")
    for isa in instruction_sets():
        assert relative_error(logits("ingot", tmp_path, IDS, isa), expected) < 1e-4, isa
    assert relative_error(logits("ingot", tmp_path / "model.gguf", IDS), expected) < 1e-4


def test_published_gpt_oss_converts_with_a_note(tmp_path):
    expected = model_logits(build("GptOss", tmp_path, {**OSS, **rope(YARN, truncate=False)}), IDS)
    gguf = tmp_path / "model.gguf"
    assert b"rounds the ends of YaRN's ramp" in run(tool("convert"), tmp_path, gguf, "--outtype", "f32").stderr
    assert relative_error(logits("ingot", tmp_path, IDS), expected) < 1e-4
    assert relative_error(logits("ingot", gguf, IDS), logits("llama", gguf, IDS)) < 1e-4


@pytest.mark.parametrize("case", BEYOND_GGUF)
def test_settings_that_llama_cpp_lacks(case, tmp_path):
    family, settings, exact_context = BEYOND_GGUF[case]
    model = build(family, tmp_path, settings)
    expected_short = model_logits(model, IDS[:exact_context])
    expected = model_logits(model, IDS)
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


@pytest.mark.parametrize("case", ["mixtral", "granitemoe", "qwen3moe", "deepseek-v3", "minimax-m2", "qwen35moe"])
def test_both_ways_that_transformers_saves_experts(case, tmp_path):
    family, settings = CONVERTIBLE[case]
    for original in [True, False]:
        folder = tmp_path / str(original)
        build(family, folder, settings, save_original_format=original, max_shard_size="300KB")
        ingot("convert", folder, "--outfile", tmp_path / f"{original}.gguf", "--model-name", "same")
    assert (tmp_path / "True.gguf").read_bytes() == (tmp_path / "False.gguf").read_bytes()
