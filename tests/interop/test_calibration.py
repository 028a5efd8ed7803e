"""Calibrated outputs of every family, in llama.cpp and in transformers."""

import pytest
from checkpoints import build, model_logits
from harness import SAMPLE, ingot, logits, oracle, relative_error
from test_packed_checkpoints import FAMILIES, IDS, LATER_FAMILIES, their_logits

CASES = FAMILIES | LATER_FAMILIES
CALIBRATE = ["quantize", "--calibrate", SAMPLE, "-c", 64, "--chunks", 64]


def kld(source, model):
    scoring = ["--reference", source, "-f", SAMPLE, "-c", 64, "--chunks", 16, "--arithmetic", "exact"]
    return ingot("perplexity", "-m", model, *scoring)["kld_mean"]


@pytest.mark.parametrize("family", CASES)
def test_a_calibrated_checkpoint_is_closer_to_the_original(family, tmp_path):
    source, plain, fitted = tmp_path / "in", tmp_path / "plain", tmp_path / "fitted"
    model = build(family, source, CASES[family])
    ingot("quantize", source, plain, "W4A16")
    ingot(*CALIBRATE, source, fitted, "W4A16")
    assert kld(source, fitted) < 0.9 * kld(source, plain)
    errors = [relative_error(their_logits(folder), model_logits(model, IDS)) for folder in [plain, fitted]]
    assert errors[1] < 1.5 * errors[0]


@pytest.mark.parametrize("family", ["Llama", "Qwen2Moe", "DeepseekV3", "Qwen3Next"])
def test_llama_cpp_runs_a_sized_gguf_and_reads_its_types(family, tmp_path):
    source, sized, floats, again = (tmp_path / name for name in ["in", "sized.gguf", "floats.gguf", "again.gguf"])
    model = build(family, source, CASES[family])
    ingot(*CALIBRATE, "--target-bpw", 6, source, sized)
    expected = model_logits(model, IDS)
    ours, theirs = (relative_error(logits(which, sized, IDS), expected) for which in ["ingot", "llama"])
    assert theirs < min(1.3 * ours, 0.3)

    ingot("convert", source, floats)
    oracle("quantize", "--tensor-type-file", tmp_path / "sized.types.txt", floats, again, "Q8_0")
    types = [
        {tensor["name"]: tensor["type"] for tensor in ingot("inspect", file)["tensors"]} for file in [sized, again]
    ]
    assert types[0] == types[1]
