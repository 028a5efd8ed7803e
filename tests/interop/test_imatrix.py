"""ingot-imatrix against llama-imatrix, and its files in llama.cpp's tools."""

import gguf
import numpy as np
import pytest
from cases import CONVERTIBLE, SPARSE
from checkpoints import build
from harness import SAMPLE, TINY, ingot, oracle, relative_error

TEXT = ["-f", SAMPLE, "-c", 64, "--chunks", 2, "--no-ppl", "-t", 2]
EXACT = ["-ctk", "f32", "-ctv", "f32", "-fa", "off"]
DENSE = ["llama", "gpt2", "phi3", "gemma3"]
MOE = ["mixtral", "qwen2moe", "gpt-oss"]
LATENT = ["deepseek-v3", "deepseek-v2-lite"]
LINEAR = ["qwen3next", "qwen35moe"]


def tensors(path):
    return {tensor.name: np.array(tensor.data) for tensor in gguf.GGUFReader(path).tensors}


def assert_agree(found, expected, tolerance):
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        assert found[name].shape == values.shape, name
        if name.endswith(".counts"):
            assert np.array_equal(found[name], values), name
        else:
            assert relative_error(found[name], values) < tolerance, name


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "tiny.gguf"
    ingot("convert", TINY, "--outfile", path, "--outtype", "f32")
    return path


@pytest.mark.parametrize("case", DENSE + MOE + LATENT + LINEAR)
def test_entries_counts_and_sums(case, tmp_path):
    family, settings = CONVERTIBLE[case]
    folder, model, theirs, ours = (tmp_path / name for name in ["model", "model.gguf", "theirs.gguf", "ours.gguf"])
    build(family, folder, settings)
    ingot("convert", folder, "--outfile", model, "--outtype", "f32")
    options = [*TEXT, *EXACT, "--from-chunk", 1, "--process-output"]
    oracle("imatrix", "-m", model, "-o", theirs, *options)
    expected = tensors(theirs)

    for source in [model, folder]:
        ingot("imatrix", "-m", source, "-o", ours, "--force", *options)
        found = tensors(ours)
        if "output.weight.counts" not in expected:  # llama-imatrix skips a tied head
            del found["token_embd.weight.in_sum2"], found["token_embd.weight.counts"]
        assert_agree(found, expected, 2e-3)
    for key in ["general.type", "imatrix.datasets", "imatrix.chunk_count", "imatrix.chunk_size"]:
        assert gguf.GGUFReader(ours).fields[key].contents() == gguf.GGUFReader(theirs).fields[key].contents()


@pytest.mark.parametrize("context", [32, 64], ids=["idle", "running"])
def test_an_indexer_has_entries_in_any_context(context, tmp_path):
    family, settings = SPARSE["deepseek-v32"]
    build(family, tmp_path, settings)
    ingot("imatrix", "-m", tmp_path, *TEXT, "-c", context, "-o", tmp_path / "ours.gguf")
    found = tensors(tmp_path / "ours.gguf")
    for name, like in [("attn_k", "attn_q_a"), ("proj", "attn_q_a"), ("attn_q_b", "attn_q_b")]:
        assert found[f"blk.1.indexer.{name}.weight.counts"] == 2 * context
        assert np.array_equal(found[f"blk.1.indexer.{name}.weight.in_sum2"], found[f"blk.1.{like}.weight.in_sum2"])


@pytest.mark.parametrize("form", ["gguf", "dat"])
def test_llama_quantize_uses_our_file_as_its_own(form, tiny, tmp_path):
    options = ["-m", tiny, *TEXT, *EXACT, "--output-format", form]
    oracle("imatrix", *options, "-o", tmp_path / "theirs")
    ingot("imatrix", *options, "-o", tmp_path / "ours")
    assert (tmp_path / "ours").stat().st_size == (tmp_path / "theirs").stat().st_size

    oracle("quantize", tiny, tmp_path / "none.gguf", "Q4_K_S", 2)
    for name in ["ours", "theirs"]:
        oracle("quantize", "--imatrix", tmp_path / name, tiny, tmp_path / f"{name}.gguf", "Q4_K_S", 2)
    distance = {
        name: ingot("inspect", tmp_path / f"{name}.gguf", "--against", tmp_path / "theirs.gguf")["error"]
        for name in ["ours", "none"]
    }
    assert distance["ours"] < 0.1 * distance["none"]


def test_merging_agrees(tiny, tmp_path):
    first, second, legacy = tmp_path / "first.gguf", tmp_path / "second.gguf", tmp_path / "legacy.dat"
    oracle("imatrix", "-m", tiny, *TEXT, "-o", first)
    ingot("imatrix", "-m", tiny, *TEXT, "--from-chunk", 2, "-o", second)
    ingot("imatrix", "--in-file", second, "--output-format", "dat", "-o", legacy)
    for number, files in enumerate([[first, second], [legacy, legacy]]):
        options = ["-c", 64, *(word for file in files for word in ["--in-file", file])]
        oracle("imatrix", "-m", tiny, *options, "-o", tmp_path / f"theirs{number}.gguf")
        ingot("imatrix", *options, "-o", tmp_path / f"ours{number}.gguf")
        assert_agree(tensors(tmp_path / f"ours{number}.gguf"), tensors(tmp_path / f"theirs{number}.gguf"), 1e-6)
