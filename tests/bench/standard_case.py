"""The standard benchmark checkpoint: Qwen3-30B-A3B's layer shapes with GPT-2's vocabulary, and seeded weights."""

import json
import shutil

import torch
from harness import CACHE, download
from safetensors.torch import save_file

HIDDEN, HEAD, HEADS, KV_HEADS, EXPERTS, EXPERT_WIDTH, VOCABULARY = 2048, 128, 32, 4, 128, 768, 50257


def matrix(rows, columns):
    """Rows and columns differ in scale, as trained ones do."""
    values = torch.randn(rows, columns) * 0.02 * (0.2 * torch.randn(rows, 1)).exp() * (0.2 * torch.randn(columns)).exp()
    return values.to(torch.bfloat16)


def gain(size):
    return (1 + 0.1 * torch.randn(size)).to(torch.bfloat16)


def layer(index):
    tensors = {
        "input_layernorm": gain(HIDDEN),
        "post_attention_layernorm": gain(HIDDEN),
        "self_attn.q_norm": gain(HEAD),
        "self_attn.k_norm": gain(HEAD),
        "self_attn.q_proj": matrix(HEADS * HEAD, HIDDEN),
        "self_attn.k_proj": matrix(KV_HEADS * HEAD, HIDDEN),
        "self_attn.v_proj": matrix(KV_HEADS * HEAD, HIDDEN),
        "self_attn.o_proj": matrix(HIDDEN, HEADS * HEAD),
        "mlp.gate": matrix(EXPERTS, HIDDEN),
    }
    for expert in range(EXPERTS):
        tensors[f"mlp.experts.{expert}.gate_proj"] = matrix(EXPERT_WIDTH, HIDDEN)
        tensors[f"mlp.experts.{expert}.up_proj"] = matrix(EXPERT_WIDTH, HIDDEN)
        tensors[f"mlp.experts.{expert}.down_proj"] = matrix(HIDDEN, EXPERT_WIDTH)
    return {f"model.layers.{index}.{name}.weight": value for name, value in tensors.items()}


def outside_layers():
    return {
        "model.embed_tokens.weight": matrix(VOCABULARY, HIDDEN),
        "model.norm.weight": gain(HIDDEN),
        "lm_head.weight": matrix(VOCABULARY, HIDDEN),
    }


def standard_case(layers=2):
    """Returns the folder, making it the first time."""
    folder = CACHE / f"standard-{layers}-layers"
    if (folder / "config.json").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    torch.manual_seed(30)
    weight_map = {}
    for shard in range(layers + 1):
        name = f"model-{shard + 1:05}-of-{layers + 1:05}.safetensors"
        tensors = layer(shard - 1) if shard else outside_layers()
        save_file(tensors, folder / name, {"format": "pt"})
        weight_map |= dict.fromkeys(tensors, name)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"metadata": {}, "weight_map": weight_map}))

    shutil.copy(download("gpt2") / "tokenizer.json", folder)
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "GPT2Tokenizer"}))
    config = {
        "architectures": ["Qwen3MoeForCausalLM"],
        "model_type": "qwen3_moe",
        "vocab_size": VOCABULARY,
        "hidden_size": HIDDEN,
        "intermediate_size": 6144,
        "moe_intermediate_size": EXPERT_WIDTH,
        "num_hidden_layers": layers,
        "num_attention_heads": HEADS,
        "num_key_value_heads": KV_HEADS,
        "head_dim": HEAD,
        "num_experts": EXPERTS,
        "num_experts_per_tok": 8,
        "norm_topk_prob": True,
        "max_position_embeddings": 40960,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "bos_token_id": 50256,
        "eos_token_id": 50256,
    }
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    return folder
