"""Latent attention over long texts, and its indexer beside a llama.cpp that runs one."""

import os

import numpy as np
import pytest
from cases import CONVERTIBLE, SPARSE
from checkpoints import build, model_logits
from harness import WIKI, ingot, logits, relative_error, time_once, tool

NATIVE = os.environ.get("INGOT_LLAMA_CPP")


def test_memory_is_linear_in_the_length(tmp_path):
    family, settings = CONVERTIBLE["deepseek-v3"]
    build(family, tmp_path, settings | {"max_position_embeddings": 32768})
    command = [tool("perplexity"), "-m", tmp_path, "-f", WIKI, "--chunks", 1, "-c"]
    short, middle, long = (time_once([*command, length]).megabytes for length in [8192, 16384, 32768])
    print(f"\nlatent attention over 8, 16 and 32 K tokens: {short:.0f}, {middle:.0f} and {long:.0f} MB")
    assert long - middle < 2.3 * (middle - short)


@pytest.mark.skipif(not NATIVE, reason="the pinned llama.cpp has no indexer")
@pytest.mark.parametrize("case", SPARSE)
def test_llama_cpp_runs_the_indexer_as_we_do(case, tmp_path):
    family, settings = SPARSE[case]
    sizes = {"index_head_dim": 128, "index_n_heads": 32, "qk_rope_head_dim": 64}
    ids = np.random.default_rng(3).integers(0, 1024, 150).tolist()
    expected = model_logits(build(family, tmp_path, settings | sizes), ids)
    ingot("convert", tmp_path, tmp_path / "model.gguf", "--outtype", "f32")
    for which in ["ingot", "native"]:
        assert relative_error(logits(which, tmp_path / "model.gguf", ids), expected) < 1e-4, which
