"""DeepSeek-V3 as it is published: its config, its tensors' names, shapes and types, and 163 shards."""

import json
import math
import shutil
import struct

import numpy as np
import torch
from harness import download

CONFIG = {
    "architectures": ["DeepseekV3ForCausalLM"],
    "model_type": "deepseek_v3",
    "vocab_size": 129280,
    "hidden_size": 7168,
    "intermediate_size": 18432,
    "moe_intermediate_size": 2048,
    "num_hidden_layers": 61,
    "num_nextn_predict_layers": 1,
    "first_k_dense_replace": 3,
    "num_attention_heads": 128,
    "num_key_value_heads": 128,
    "q_lora_rank": 1536,
    "kv_lora_rank": 512,
    "qk_nope_head_dim": 128,
    "qk_rope_head_dim": 64,
    "v_head_dim": 128,
    "n_routed_experts": 256,
    "n_shared_experts": 1,
    "num_experts_per_tok": 8,
    "n_group": 8,
    "topk_group": 4,
    "topk_method": "noaux_tc",
    "scoring_func": "sigmoid",
    "norm_topk_prob": True,
    "routed_scaling_factor": 2.5,
    "moe_layer_freq": 1,
    "max_position_embeddings": 163840,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10000,
    "rope_scaling": {
        "type": "yarn",
        "factor": 40,
        "original_max_position_embeddings": 4096,
        "beta_fast": 32,
        "beta_slow": 1,
        "mscale": 1.0,
        "mscale_all_dim": 1.0,
    },
    "bos_token_id": 0,
    "eos_token_id": 1,
    "tie_word_embeddings": False,
    "torch_dtype": "bfloat16",
    "quantization_config": {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [128, 128],
    },
}
SHARDS, HIDDEN, VOCABULARY = 163, 7168, 129280
BYTES = {"F8_E4M3": 1, "BF16": 2, "F32": 4}


def fp8(name, rows, columns):
    yield f"{name}.weight", "F8_E4M3", [rows, columns]
    yield f"{name}.weight_scale_inv", "F32", [math.ceil(rows / 128), math.ceil(columns / 128)]


def ffn(name, width):
    yield from fp8(f"{name}.gate_proj", width, HIDDEN)
    yield from fp8(f"{name}.up_proj", width, HIDDEN)
    yield from fp8(f"{name}.down_proj", HIDDEN, width)


def layer(dense, predictor):
    floats = {"input_layernorm": [HIDDEN], "post_attention_layernorm": [HIDDEN]}
    floats |= {"self_attn.q_a_layernorm": [1536], "self_attn.kv_a_layernorm": [512]}
    floats |= {} if dense else {"mlp.gate": [256, HIDDEN]}
    if predictor:
        floats |= {name: [HIDDEN] for name in ["enorm", "hnorm", "shared_head.norm"]}
        floats |= {"eh_proj": [HIDDEN, 2 * HIDDEN], "embed_tokens": [VOCABULARY, HIDDEN]}
        floats |= {"shared_head.head": [VOCABULARY, HIDDEN]}
    yield from ((f"{name}.weight", "BF16", shape) for name, shape in floats.items())
    yield from fp8("self_attn.q_a_proj", 1536, HIDDEN)
    yield from fp8("self_attn.q_b_proj", 128 * 192, 1536)
    yield from fp8("self_attn.kv_a_proj_with_mqa", 576, HIDDEN)
    yield from fp8("self_attn.kv_b_proj", 128 * 256, 512)
    yield from fp8("self_attn.o_proj", HIDDEN, 128 * 128)
    if dense:
        yield from ffn("mlp", 18432)
        return
    yield "mlp.gate.e_score_correction_bias", "F32", [256]
    for name in ["mlp.shared_experts", *(f"mlp.experts.{expert}" for expert in range(256))]:
        yield from ffn(name, 2048)


def tensors(config):
    yield "model.embed_tokens.weight", "BF16", [config["vocab_size"], HIDDEN]
    yield "model.norm.weight", "BF16", [HIDDEN]
    yield "lm_head.weight", "BF16", [config["vocab_size"], HIDDEN]
    for index in range(config["num_hidden_layers"] + config["num_nextn_predict_layers"]):
        own = layer(index < config["first_k_dense_replace"], index >= config["num_hidden_layers"])
        yield from ((f"model.layers.{index}.{name}", *rest) for name, *rest in own)


class Filler:
    """Seeded values. A large tensor is made of pieces of one pool, each from a place of its own."""

    POOL, PIECE = 1 << 24, 1 << 23

    def __init__(self):
        self.rng = np.random.default_rng(3)
        normal = torch.from_numpy(self.rng.standard_normal(self.POOL, np.float32))
        self.pools = {
            "F8_E4M3": (normal * 100).clamp(-448, 448).to(torch.float8_e4m3fn).view(torch.uint8).numpy(),
            "BF16": (normal * 0.02).bfloat16().view(torch.int16).numpy(),
            "gain": (1 + normal * 0.1).bfloat16().view(torch.int16).numpy(),
            "F32": (1e-4 * (0.2 * normal).exp()).numpy(),
        }

    def write(self, file, dtype, shape):
        pool = self.pools["gain" if (dtype, len(shape)) == ("BF16", 1) else dtype]
        for left in range(math.prod(shape), 0, -self.PIECE):
            start = self.rng.integers(self.POOL - self.PIECE)
            file.write(pool[start : start + min(left, self.PIECE)])


def save_deepseek_v3(folder, one_moe_layer=False):
    """The whole model is sparse files of zeros. One layer is filled, and has GPT-2's vocabulary size."""
    single = {"num_hidden_layers": 1, "first_k_dense_replace": 0, "num_nextn_predict_layers": 0, "vocab_size": 50304}
    config = CONFIG | single if one_moe_layer else CONFIG
    listed, weight_map = list(tensors(config)), {}
    shards, filler = (3, Filler()) if one_moe_layer else (SHARDS, None)
    folder.mkdir()
    for shard in range(shards):
        name, header, size = f"model-{shard + 1:05}-of-{shards:06}.safetensors", {}, 0
        own = listed[len(listed) * shard // shards : len(listed) * (shard + 1) // shards]
        for tensor, dtype, shape in own:
            header[tensor] = {
                "dtype": dtype,
                "shape": shape,
                "data_offsets": [size, size + BYTES[dtype] * math.prod(shape)],
            }
            size, weight_map[tensor] = header[tensor]["data_offsets"][1], name
        text = json.dumps(header).encode()
        with open(folder / name, "wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for _, dtype, shape in own if filler else []:
                filler.write(file, dtype, shape)
            file.truncate(8 + len(text) + size)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}, indent=2))
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    shutil.copy(download("gpt2") / "tokenizer.json", folder)
