"""Packed checkpoints: ours in transformers with compressed-tensors, and theirs in our engine and in llama.cpp."""

import json

import gguf
import numpy as np
import pytest
import torch
import transformers
from checkpoints import build
from harness import SHARED, ingot, logits, relative_error
from safetensors.torch import load_file, save_file

IDS = np.random.default_rng(5).integers(0, 1024, 40).tolist()
WIDE = {"hidden_size": 256, "intermediate_size": 384, "num_attention_heads": 4, "head_dim": 64}
EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 4}  # all are used, so that rounding cannot change a route
FAMILIES = {
    "Llama": WIDE | {"attention_bias": True},
    "Qwen3Moe": WIDE | EXPERTS | {"moe_intermediate_size": 128, "norm_topk_prob": True},
    "Mixtral": WIDE | EXPERTS,
}
LATENT = {"kv_lora_rank": 128, "q_lora_rank": 128, "qk_nope_head_dim": 128, "qk_rope_head_dim": 128, "v_head_dim": 64}
WIDE_EXPERTS = {"moe_intermediate_size": 128, "num_experts_per_tok": 4}
ROUTED = WIDE_EXPERTS | {"n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 1}
GATED = WIDE_EXPERTS | {"num_experts": 4, "shared_expert_intermediate_size": 128}
DELTA = {"num_hidden_layers": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
LATER_FAMILIES = {
    "DeepseekV3": WIDE | LATENT | ROUTED | {"num_key_value_heads": 4, "head_dim": 128, "rms_norm_eps": 1e-6},
    "Glm4Moe": WIDE | ROUTED,
    "Qwen2Moe": WIDE | GATED,
    "Qwen3Next": WIDE | GATED | DELTA,
    "Qwen3_5MoeText": WIDE | GATED | DELTA,
    "MiniMaxM2": WIDE | EXPERTS,
    "Phi3": WIDE,
    "Gemma3Text": WIDE | {"layer_types": ["sliding_attention", "full_attention"]},
    "Mpt": {"d_model": 256, "n_heads": 4, "n_layers": 2},
}


def their_logits(folder, **options):
    model, info = transformers.AutoModelForCausalLM.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager", output_loading_info=True, **options
    )
    assert not info["missing_keys"]
    torch.nn.Module.float(model)  # MXFP4 is expanded to BF16, and the model's own method refuses
    with torch.no_grad():
        return model(torch.tensor([IDS]), use_cache=False).logits[0].numpy()


def exact_logits(folder, scratch):
    ingot("quantize", "--force", "--exact", folder, scratch / "floats.gguf", "F32")
    return logits("ingot", scratch / "floats.gguf", IDS)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize(
    ("arguments", "loss"),
    [
        (["W4A16"], 0.5),
        (["W4A16", "--group-size", 32, "--split-max-size", "300K"], 0.4),
        (["W8A16"], 0.03),
        (["W8A16", "--group-size", -1], 0.03),
        (["FP8"], 0.12),
    ],
    ids=str,
)
def test_transformers_agrees_on_our_checkpoints(family, arguments, loss, tmp_path):
    build(family, tmp_path / "in", FAMILIES[family], save_original_format=family != "Mixtral")
    ingot("quantize", tmp_path / "in", tmp_path / "out", *arguments)
    theirs = their_logits(tmp_path / "out")
    assert relative_error(exact_logits(tmp_path / "out", tmp_path), theirs) < (1e-2 if "FP8" in arguments else 1e-4)
    assert relative_error(logits("ingot", tmp_path / "out", IDS), theirs) < 1e-2  # with 16-bit activations
    assert 1e-3 < relative_error(theirs, logits("ingot", tmp_path / "in", IDS)) < loss


@pytest.mark.parametrize("family", LATER_FAMILIES)
def test_other_families_as_w4a16_and_from_fp8(family, tmp_path):
    build(family, tmp_path / "in", LATER_FAMILIES[family])
    ingot("quantize", tmp_path / "in", tmp_path / "out", "W4A16")
    assert relative_error(exact_logits(tmp_path / "out", tmp_path), their_logits(tmp_path / "out")) < 1e-3

    ingot("quantize", tmp_path / "in", tmp_path / "fp8", "FP8")
    ingot("quantize", tmp_path / "fp8", tmp_path / "model.gguf", "Q8_0")
    expected = exact_logits(tmp_path / "fp8", tmp_path)
    assert 1e-3 < relative_error(expected, logits("ingot", tmp_path / "in", IDS)) < 0.3
    ours, theirs = (
        relative_error(logits(which, tmp_path / "model.gguf", IDS), expected) for which in ["ingot", "llama"]
    )
    assert ours < 1.5 * theirs < 0.2


def test_gpt_oss_keeps_its_mxfp4(tmp_path):
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64, "rope_theta": 500.0}
    build("GptOss", tmp_path, WIDE | EXPERTS | {"intermediate_size": 96, "rope_parameters": yarn})
    tensors = load_file(tmp_path / "model.safetensors")
    for name in [name for name in tensors if name.endswith(("gate_up_proj", "down_proj"))]:
        experts, columns, rows = tensors.pop(name).shape
        tensors[name + "_blocks"] = torch.randint(0, 256, (experts, rows, columns // 32, 16), dtype=torch.uint8)
        tensors[name + "_scales"] = torch.randint(119, 123, (experts, rows, columns // 32)).byte()
    save_file(tensors, tmp_path / "model.safetensors")
    config = json.loads((tmp_path / "config.json").read_text()) | {"quantization_config": {"quant_method": "mxfp4"}}
    (tmp_path / "config.json").write_text(json.dumps(config))

    expected = their_logits(tmp_path, quantization_config=transformers.Mxfp4Config(dequantize=True))
    assert relative_error(exact_logits(tmp_path, tmp_path), expected) < 1e-4
    for command, *arguments in [["convert", "--outtype", "f32"], ["quantize", "Q8_0"]]:
        ingot(command, "--force", tmp_path, tmp_path / "model.gguf", *arguments)
        for tensor in ingot("inspect", tmp_path / "model.gguf", "--against", tmp_path)["tensors"]:
            assert "exps.weight" not in tensor["name"] or (tensor["type"], tensor["error"]) == ("MXFP4", 0)
        assert relative_error(logits("llama", tmp_path / "model.gguf", IDS), expected) < 0.05
    for refused, reason in [("W4A16", "no server loads gpt-oss"), ("GPTQ_INT4", "plain SiLU")]:
        with pytest.raises(RuntimeError, match=reason):
            ingot("quantize", tmp_path, tmp_path / "out", refused)


@pytest.mark.parametrize("family", ["Qwen3Moe", "Mixtral"])
def test_only_experts_packed(family, tmp_path):
    build(family, tmp_path / "in", FAMILIES[family])
    ingot("quantize", "--experts-only", tmp_path / "in", tmp_path / "out", "W4A16")
    assert relative_error(exact_logits(tmp_path / "out", tmp_path), their_logits(tmp_path / "out")) < 1e-4
    for tensor in ingot("inspect", tmp_path / "out", "--against", tmp_path / "in")["tensors"]:
        assert (tensor["error"] > 0) == ("_exps" in tensor["name"])


def replace_matrices(folder, config, make):
    """Gives every projection the tensors that `make` returns for its weight."""
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith(("_proj.weight", "w1.weight", "w2.weight", "w3.weight"))]:
        tensors |= {name[: -len("weight")] + part: value for part, value in make(tensors.pop(name)).items()}
    save_file(tensors, folder / "model.safetensors")
    settings = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(settings | {"quantization_config": config}))


def fp4(weight, group):
    rows, columns = weight.shape
    codes = torch.randint(0, 256, (rows, columns // 2), dtype=torch.uint8)
    if group == 32:
        return {"weight_packed": codes, "weight_scale": torch.randint(119, 123, (rows, columns // 32)).byte()}
    scales = (20 + 40 * torch.rand(rows, columns // 16)).to(torch.float8_e4m3fn)
    return {"weight_packed": codes, "weight_scale": scales, "weight_global_scale": 2000 + 1000 * torch.rand(1)}


@pytest.mark.parametrize(
    ("family", "group", "kept"),
    [
        ("Llama", 32, {"attn_q": "MXFP4", "ffn_down": "MXFP4"}),
        ("Llama", 16, {"attn_q": "NVFP4", "ffn_down": "NVFP4"}),
        ("Mixtral", 16, {"attn_output": "NVFP4", "ffn_up_exps": "NVFP4"}),
        ("Qwen2", 16, {"attn_k": "NVFP4", "ffn_down": "BF16"}),
        ("Qwen3", 16, {"attn_v": "NVFP4", "ffn_gate": "NVFP4"}),
        ("Qwen3Moe", 16, {"attn_q": "NVFP4", "ffn_down_exps": "NVFP4"}),
        ("Granite", 16, {"attn_q": "NVFP4", "ffn_up": "BF16"}),
    ],
    ids=str,
)
def test_llama_cpp_computes_the_fp4_that_we_keep(family, group, kept, tmp_path):
    build(family, tmp_path, FAMILIES.get(family, WIDE | {"attention_multiplier": 0.1}))
    replace_matrices(tmp_path, {"quant_method": "compressed-tensors"}, lambda weight: fp4(weight, group))
    plan = ingot("quantize", tmp_path, tmp_path / "kept.gguf", "COPY")
    types = {tensor["name"]: tensor["type"] for tensor in plan["tensors"]}
    assert {name: types[f"blk.1.{name}.weight"] for name in kept} == kept
    expected = exact_logits(tmp_path, tmp_path)
    for which in ["llama", "ingot"]:
        assert relative_error(logits(which, tmp_path / "kept.gguf", IDS), expected) < 0.04, which


@pytest.mark.skipif(not (SHARED / "vectors/marlin").exists(), reason="the outside test vectors are not here")
def test_gguf_blocks_are_the_recorded_ones(tmp_path):
    kimi = load_file(SHARED / "vectors/marlin/w4_g32_sym_bf16.safetensors")
    floats = load_file(SHARED / "vectors/marlin/float_inputs.safetensors")
    fp4_parts = {"weight_packed": "packed", "weight_scale": "scale", "weight_global_scale": "global_scale"}
    cases = [({key[3:]: kimi[key] for key in kimi if key.startswith("ct.")}, kimi["gguf.q4_0"], kimi["codes"].T.shape)]
    for name in ["mxfp4", "nvfp4"]:
        parts = {ours: floats[f"{name}.{part}"] for ours, part in fp4_parts.items() if f"{name}.{part}" in floats}
        cases.append((parts, floats[f"{name}.gguf"], floats[f"{name}.out"].shape))
    for parts, expected, (rows, columns) in cases:
        build("Llama", tmp_path, {"hidden_size": columns, "intermediate_size": rows, "num_attention_heads": 2})
        tensors = load_file(tmp_path / "model.safetensors")
        del tensors["model.layers.0.mlp.up_proj.weight"]
        tensors |= {f"model.layers.0.mlp.up_proj.{name}": value for name, value in parts.items()}
        save_file(tensors, tmp_path / "model.safetensors")
        ingot("quantize", "--force", "--exact", tmp_path, tmp_path / "kept.gguf", "COPY")
        found = {tensor.name: tensor.data for tensor in gguf.GGUFReader(tmp_path / "kept.gguf").tensors}
        assert found["blk.0.ffn_up.weight"].tobytes() == expected.numpy().tobytes()
