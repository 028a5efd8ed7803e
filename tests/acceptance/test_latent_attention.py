"""Latent attention over long texts, and its indexer beside a llama.cpp that runs one."""

import os
import re
from pathlib import Path

import pytest
from cases import CONVERTIBLE, SPARSE
from checkpoints import build
from harness import WIKI, ingot, run, time_once, tool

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
    sizes = {"index_head_dim": 128, "index_n_heads": 32, "qk_rope_head_dim": 64, "index_topk": 24}
    build(family, tmp_path, settings | sizes)
    gguf, dense = tmp_path / "model.gguf", tmp_path / "dense.gguf"
    ingot("convert", tmp_path, gguf, "--outtype", "f32")
    architecture = ingot("inspect", gguf, "--key", "general.architecture")
    ingot("convert", gguf, dense, "--override-kv", f"{architecture}.attention.indexer.top_k=int:256")

    scoring = ["-f", WIKI, "-c", 256, "--chunks", 4]
    printed = run(
        Path(NATIVE) / "build/bin/llama-perplexity", "-m", gguf, *scoring, "-ctk", "f32", "-ctv", "f32"
    ).stderr
    theirs = float(re.search(rb"Final estimate: PPL = ([\d.]+)", printed)[1])
    ours, without = (ingot("perplexity", "-m", model, *scoring)["ppl"] for model in [tmp_path, dense])
    print(f"\n{case}: perplexity {ours:.2f}, llama.cpp's {theirs:.2f}, without the indexer {without:.2f}")
    assert abs(ours - theirs) < 0.1 * abs(ours - without)
