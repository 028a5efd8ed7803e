"""Seeded models with the layer shapes of published ones, fewer layers and experts, and GPT-2's vocabulary."""

import shutil

import torch
import transformers
from harness import download

V2_LITE = {"hidden_size": 2048, "num_attention_heads": 16, "q_lora_rank": None, "moe_intermediate_size": 1408}
FAMILIES = {
    "DeepSeek-V2-Lite": (
        "DeepseekV2",
        V2_LITE | {"num_hidden_layers": 3, "n_routed_experts": 16, "num_experts_per_tok": 6},
    ),
    "Qwen3-Next": ("Qwen3Next", {"num_hidden_layers": 4, "num_experts": 32}),
    "Gemma-3-4B": ("Gemma3Text", {"hidden_size": 2560, "intermediate_size": 10240, "num_hidden_layers": 6}),
}


def save_family(folder, family, settings):
    torch.manual_seed(5)
    common = {"vocab_size": 50257, "bos_token_id": 50256, "eos_token_id": 50256, "pad_token_id": None}
    config = getattr(transformers, f"{family}Config")(**common, **settings)
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    shutil.copy(download("gpt2") / "tokenizer.json", folder)
