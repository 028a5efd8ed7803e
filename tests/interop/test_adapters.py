"""LoRA adapters made by PEFT: merged by us, and as GGUF adapters in llama.cpp."""

import numpy as np
import peft
import pytest
import torch
from cases import CONVERTIBLE
from checkpoints import build, model_logits
from harness import ingot, logits, relative_error
from safetensors.torch import load_file, save_file

IDS = np.random.default_rng(6).integers(0, 1024, 60).tolist()
STACKS = {"target_parameters": ["mlp.experts.gate_up_proj", "mlp.experts.down_proj"]}
DELTA = ["in_proj_qkv", "in_proj_z", "in_proj_a", "out_proj", "q_proj"]

# name: (base, LoraConfig, whether llama.cpp applies all of it as a GGUF adapter)
ADAPTERS = {
    "all-linear": ("llama", {"target_modules": "all-linear", "use_rslora": True}, True),
    "patterns": (
        "llama",
        {"target_modules": ["q_proj", "up_proj"], "alpha_pattern": {"1.mlp.up_proj": 3}, "rank_pattern": {"q_proj": 7}},
        True,
    ),
    "embedding": ("llama", {"target_modules": ["embed_tokens", "lm_head"]}, True),
    "tied-embedding": ("llama-biases-tied", {"target_modules": ["embed_tokens", "k_proj"]}, False),
    "transposed": ("gpt2", {"target_modules": ["c_attn", "c_fc"], "fan_in_fan_out": True}, True),
    "stacked-experts": ("qwen3moe", {"target_modules": ["v_proj"], **STACKS}, True),
    "interleaved-experts": ("gpt-oss", {"target_modules": ["q_proj"], **STACKS}, True),
    "latent": ("deepseek-v3", {"target_modules": ["q_b_proj", "kv_a_proj_with_mqa", "kv_b_proj"]}, False),
    "value-heads": ("qwen35", {"target_modules": DELTA}, True),
}


def adapt(case, settings, folder):
    """Saves a base model and an adapter, and returns the logits of the two together."""
    base = build(CONVERTIBLE[case][0], folder / "base", CONVERTIBLE[case][1])
    plain = model_logits(base, IDS)
    model = peft.get_peft_model(base, peft.LoraConfig(r=4, lora_alpha=6, **settings)).eval()
    with torch.no_grad():
        for value in model.parameters():
            if value.requires_grad:
                value.add_(0.07 * torch.randn_like(value))
    model.save_pretrained(folder / "adapter")
    expected = model_logits(model, IDS)
    assert relative_error(plain, expected) > 0.05
    return expected


def assert_merges(folder, base, adapter, expected):
    ingot("quantize", "--force", "--lora", folder / adapter, folder / base, folder / "merged.gguf", "F32")
    assert relative_error(logits("llama", folder / "merged.gguf", IDS), expected) < 1e-3, (base, adapter)


@pytest.mark.parametrize("name", ADAPTERS)
def test_adapter(name, tmp_path):
    case, settings, runs_in_llama_cpp = ADAPTERS[name]
    expected = adapt(case, settings, tmp_path)
    ingot("convert", tmp_path / "base", tmp_path / "base.gguf", "--outtype", "f32")
    ingot("convert", tmp_path / "adapter", tmp_path / "adapter.gguf", "--base", tmp_path / "base")
    for base, adapter in [("base", "adapter"), ("base.gguf", "adapter"), ("base.gguf", "adapter.gguf")]:
        assert_merges(tmp_path, base, adapter, expected)
    if runs_in_llama_cpp:
        assert relative_error(logits("llama", tmp_path / "base.gguf", IDS, tmp_path / "adapter.gguf"), expected) < 1e-3


def test_modules_saved_whole(tmp_path):
    expected = adapt(
        "llama", {"target_modules": ["o_proj"], "modules_to_save": ["lm_head", "input_layernorm"]}, tmp_path
    )
    assert_merges(tmp_path, "base", "adapter", expected)
    with pytest.raises(RuntimeError, match="replaces whole tensors"):
        ingot("convert", tmp_path / "adapter", tmp_path / "adapter.gguf", "--base", tmp_path / "base")


def test_experts_adapted_one_by_one(tmp_path):
    """As KTransformers' fine-tuning and transformers 4 save them; one expert is left out."""
    adapt("qwen3moe", {"target_modules": ["v_proj"]}, tmp_path)
    tensors, updates = load_file(tmp_path / "base/model.safetensors"), {}
    for name in [name for name in tensors if "experts." in name and "experts.2." not in name]:
        rows, columns = tensors[name].shape
        right, left = torch.randn(4, columns) * 0.1, torch.randn(rows, 4) * 0.1
        module = "base_model.model." + name.removesuffix("weight")
        updates |= {module + "lora_A.weight": right, module + "lora_B.weight": left}
        tensors[name] = tensors[name] + 1.5 * left @ right
    save_file(updates, tmp_path / "adapter/adapter_model.safetensors")
    ingot("convert", tmp_path / "base", tmp_path / "base.gguf", "--outtype", "f32")
    ingot("convert", tmp_path / "adapter", tmp_path / "adapter.gguf", "--base", tmp_path / "base.gguf")
    ingot("convert", "--lora", tmp_path / "adapter", tmp_path / "base", tmp_path / "merged.gguf", "--outtype", "f32")

    save_file(tensors, tmp_path / "base/model.safetensors")
    expected = logits("ingot", tmp_path / "base", IDS)
    assert relative_error(logits("llama", tmp_path / "merged.gguf", IDS), expected) < 1e-3
    assert relative_error(logits("llama", tmp_path / "base.gguf", IDS, tmp_path / "adapter.gguf"), expected) < 1e-3
