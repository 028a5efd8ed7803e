"""Folded outputs in llama.cpp and in transformers."""

import pytest
import torch
from checkpoints import build, model_logits, save
from harness import SAMPLE, ingot, logits, relative_error
from safetensors.torch import load_file
from test_packed_checkpoints import FAMILIES, IDS, LATER_FAMILIES, exact_logits, their_logits

CASES = FAMILIES | LATER_FAMILIES


def build_uneven(family, folder):
    """In BF16, with gains of very different sizes, so that folds pay."""
    model = build(family, folder, CASES[family])
    with torch.no_grad():
        for name, value in model.named_parameters():
            if name.endswith(("input_layernorm.weight", "post_attention_layernorm.weight", "norm_1.weight")):
                value[::32] *= 4
    save(model.bfloat16(), folder)
    return model_logits(model.float(), IDS)


def gains(folder):
    tensors = {name: value for file in folder.glob("*.safetensors") for name, value in load_file(file).items()}
    return torch.cat([tensors[name] for name in sorted(tensors) if "norm" in name])


@pytest.mark.parametrize("family", ["Llama", "Mpt", "Gemma3Text", "Qwen2Moe", "DeepseekV3", "Qwen3Next"])
def test_runtimes_agree_on_folded_outputs(family, tmp_path):
    source, imatrix, gguf = tmp_path / "in", tmp_path / "imatrix.gguf", tmp_path / "model.gguf"
    original = build_uneven(family, source)
    ingot("imatrix", "-m", source, "-f", SAMPLE, "-c", 64, "--chunks", 8, "-o", imatrix)
    fold = ["quantize", "--fold-scales", "--imatrix", imatrix, source]

    ingot(*fold, tmp_path / "w4", "W4A16")
    assert not torch.equal(gains(tmp_path / "w4"), gains(source))
    ingot("quantize", "--imatrix", imatrix, source, tmp_path / "plain4", "W4A16")
    folded, plain = (
        relative_error(exact_logits(tmp_path / name, tmp_path), their_logits(tmp_path / name))
        for name in ["w4", "plain4"]
    )
    assert folded < min(max(2 * plain, 1e-4), 1e-2)  # with BF16 experts, the two differ a little without folds too

    # At 8 bits, a fold that changed the function would stand out from the rounding.
    ingot(*fold, tmp_path / "w8", "W8A16")
    ingot("quantize", "--imatrix", imatrix, source, tmp_path / "plain", "W8A16")
    folded, plain = (relative_error(their_logits(tmp_path / name), original) for name in ["w8", "plain"])
    assert folded < 1.2 * plain

    ingot(*fold, gguf, "Q4_0")
    assert ingot("inspect", gguf, "--against", source)["folded"]
    expected = exact_logits(gguf, tmp_path)
    ours, theirs = (relative_error(logits(which, gguf, IDS), expected) for which in ["ingot", "llama"])
    assert theirs < min(1.5 * ours, 0.15)
