"""Models as they are published: inside multimodal wrappers, with prediction layers, and in earlier forms of GGUF."""

import json

import gguf
import numpy as np
import pytest
import torch
import transformers
from cases import CONVERTIBLE
from checkpoints import build, configure, model_logits, save, seed_weights
from harness import ingot, logits, relative_error, run, tool
from safetensors.torch import load_file, save_file

IDS = np.random.default_rng(4).integers(10, 1000, 70).tolist()
SIGLIP = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
WRAPPERS = {
    "Gemma3": ("gemma3", SIGLIP | {"image_size": 32, "patch_size": 8}, {"mm_tokens_per_image": 4}),
    "Qwen3_5Moe": ("qwen35moe", {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "num_heads": 2}, {}),
    "Llava": ("llama-llama3", SIGLIP | {"model_type": "clip_vision_model", "image_size": 32, "patch_size": 8}, {}),
}


@pytest.mark.parametrize("original", [True, False])
@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_text_model_of_a_wrapper(wrapper, original, tmp_path):
    case, vision, settings = WRAPPERS[wrapper]
    text = configure(*CONVERTIBLE[case]).to_dict()
    config = getattr(transformers, f"{wrapper}Config")(text_config=text, vision_config=vision, **settings)
    model = transformers.AutoModelForImageTextToText.from_config(config, attn_implementation="eager").eval()
    seed_weights(model, 96)
    save(model, tmp_path, save_original_format=original)
    expected = model_logits(model, IDS)
    assert b"only the text model" in run(tool("convert"), tmp_path, tmp_path / "text.gguf", "--outtype", "f32").stderr
    assert relative_error(logits("ingot", tmp_path, IDS), expected) < 1e-4
    assert relative_error(logits("llama", tmp_path / "text.gguf", IDS), expected) < 3e-3


def add_predictor(folder, like, as_qwen):
    """Gives the model a prediction layer, made of a copy of layer `like`."""
    tensors = load_file(folder / "model.safetensors")
    layers = json.loads((folder / "config.json").read_text())["num_hidden_layers"]
    source, prefix = f"model.layers.{like}.", "mtp.layers.0." if as_qwen else f"model.layers.{layers}."
    added = {prefix + name[len(source) :]: value.clone() for name, value in tensors.items() if name.startswith(source)}
    if as_qwen:
        names = ["mtp.fc", "mtp.pre_fc_norm_embedding", "mtp.pre_fc_norm_hidden", "mtp.norm"]
    else:
        names = [prefix + name for name in ["eh_proj", "enorm", "hnorm", "shared_head.norm"]]
        added |= {prefix + name + ".weight": torch.randn(1024, 96) for name in ["embed_tokens", "shared_head.head"]}
    added |= {name + ".weight": torch.randn(96) if "norm" in name else torch.randn(96, 192) for name in names}
    save_file(tensors | added, folder / "model.safetensors")
    return layers


@pytest.mark.parametrize(
    ("case", "like", "kept"),
    [
        ("glm4moe", 1, True),
        ("glm-dsa", 1, True),
        ("qwen35moe", 3, True),
        ("deepseek-v3", 1, False),
        ("qwen3next", 3, False),
    ],
)
def test_prediction_layers_are_kept_where_llama_cpp_loads_them(case, like, kept, tmp_path):
    family, settings = CONVERTIBLE[case]
    expected = model_logits(build(family, tmp_path, settings), IDS)
    layers = add_predictor(tmp_path, like, "qwen" in case)
    ingot("convert", tmp_path, tmp_path / "all.gguf", "--outtype", "f32")
    ingot("quantize", "--no-mtp", tmp_path / "all.gguf", tmp_path / "without.gguf", "COPY")
    for name, has_predictor in [("all", kept), ("without", False)]:
        path = tmp_path / f"{name}.gguf"
        names = [tensor["name"] for tensor in ingot("inspect", path, "--against", tmp_path)["tensors"]]
        assert (f"blk.{layers}.nextn.eh_proj.weight" in names) == has_predictor
        for which in ["ingot", "llama"]:
            assert relative_error(logits(which, path, IDS), expected) < 1e-3, which


def rewrite(source, target, keys, change):
    """Copies a GGUF with some keys replaced or, for None, removed, and with `change` applied to its tensors."""
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    writer = gguf.GGUFWriter(target, architecture)
    for name, field in reader.fields.items():
        value = keys.get(name.removeprefix(architecture + "."), field.contents())
        if value is not None and not name.startswith(("GGUF.", "general.architecture")):
            writer.add_key_value(name, value, field.types[0], field.types[-1] if len(field.types) > 1 else None)
    tensors = {tensor.name: np.array(tensor.data) for tensor in reader.tensors}
    change(tensors)
    for name, values in tensors.items():
        writer.add_tensor(name, np.ascontiguousarray(values))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()


def test_unsplit_latents_and_fused_experts_in_a_gguf(tmp_path):
    def join(tensors):
        for layer in range(3):
            name = f"blk.{layer}.{{}}.weight".format
            heads = [tensors.pop(name("attn_k_b")).transpose(0, 2, 1), tensors.pop(name("attn_v_b"))]
            tensors[name("attn_kv_b")] = np.concatenate(heads, 1).reshape(-1, 40)
            if layer:
                halves = [tensors.pop(name(f"ffn_{half}_exps")) for half in ["gate", "up"]]
                tensors[name("ffn_gate_up_exps")] = np.concatenate(halves, 1)

    model = build(CONVERTIBLE["deepseek-v3"][0], tmp_path, CONVERTIBLE["deepseek-v3"][1])
    ingot("convert", tmp_path, tmp_path / "new.gguf", "--outtype", "f32")
    sizes = {
        "key_length_mla": None,
        "value_length_mla": None,
        "key_length": 40,
        "value_length": 20,
        "head_count_kv": 12,
    }
    rewrite(tmp_path / "new.gguf", tmp_path / "old.gguf", {f"attention.{key}": sizes[key] for key in sizes}, join)
    ingot("quantize", tmp_path / "old.gguf", tmp_path / "copy.gguf", "F32")
    for which, name in [("llama", "old"), ("ingot", "old"), ("llama", "copy")]:
        assert relative_error(logits(which, tmp_path / f"{name}.gguf", IDS), model_logits(model, IDS)) < 1e-3
