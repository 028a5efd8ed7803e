"""Seeded checkpoints in shapes that no kernel was tuned on, with the demo's tokenizer. The cache keeps them."""

import hashlib

import torch
import transformers
from cases import CONVERTIBLE, SPARSE
from checkpoints import BASE, OWN_SIZES, configure, save
from harness import CACHE

WIDE = {"hidden_size": 1280, "num_attention_heads": 10, "head_dim": 128, "num_hidden_layers": 4, "vocab_size": 12000}
MOE = {"num_local_experts": 20, "num_experts_per_tok": 4, "moe_intermediate_size": 768, "norm_topk_prob": True}
SMALL = {"hidden_size": 768, "head_dim": 128, "vocab_size": 12000, "max_position_embeddings": 8192}
SHAPES = {
    "dense": ("Llama", WIDE | {"intermediate_size": 3328}),
    "moe": ("Qwen3Moe", WIDE | MOE),
    "small": ("Qwen3Moe", MOE | SMALL | {"num_local_experts": 12, "moe_intermediate_size": 512}),
}

# One case of each architecture that the tests have, with these sizes in place of its tiny ones.
ARCHITECTURES = (
    "llama granite granitemoe qwen2 qwen2moe qwen3 qwen3moe qwen3next qwen35 qwen35moe deepseek-v3 deepseek-v32 glm-dsa"
    " glm4moe minimax-m2 olmoe gpt-oss phi3 gemma2 gemma3 gpt2 mpt"
).split()
SIZES = {
    64: "qk_rope_head_dim",
    128: "head_dim qk_nope_head_dim v_head_dim linear_key_head_dim linear_value_head_dim index_head_dim"
    " query_pre_attn_scalar",
    512: "moe_intermediate_size shared_expert_intermediate_size kv_lora_rank q_lora_rank",
    768: "hidden_size n_embd d_model",
    1792: "intermediate_size n_inner",
    2048: "n_positions max_seq_len index_topk",
    12000: "vocab_size",
}


def saved(family, settings, dtype):
    folder = CACHE / "seeded" / f"{family}-{hashlib.sha256(repr((settings, dtype)).encode()).hexdigest()[:12]}"
    if not (folder / "tokenizer_config.json").exists():
        torch.manual_seed(11)
        save(transformers.AutoModelForCausalLM.from_config(configure(family, settings), dtype=dtype), folder)
    return folder


def seeded_model(name, dtype=torch.bfloat16, **changes):
    family, settings = SHAPES[name]
    return saved(family, settings | changes, dtype)


def seeded_architecture(case):
    family, settings = (CONVERTIBLE | SPARSE)[case]
    known = settings | {"vocab_size": 0} | ({} if family in OWN_SIZES else BASE)
    sizes = {key: size for size, keys in SIZES.items() for key in keys.split() if key in known}
    return saved(family, settings | sizes, torch.bfloat16)


def multiply_adds(name):
    """Of the matrices, for each token. The head scores half the tokens."""
    shape = BASE | SHAPES[name][1]
    heads = 2 * (shape["num_attention_heads"] + shape["num_key_value_heads"]) * shape["head_dim"]
    ffn = shape.get("num_experts_per_tok", 1) * shape.get("moe_intermediate_size", shape["intermediate_size"])
    return shape["hidden_size"] * (shape["num_hidden_layers"] * (heads + 3 * ffn) + shape["vocab_size"] / 2)
