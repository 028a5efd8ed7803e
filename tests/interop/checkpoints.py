"""Tiny seeded checkpoints, made by transformers. Nothing is left at a value that would hide a mistake."""

import shutil

import torch
import transformers
from harness import TINY

BASE = {
    "vocab_size": 1024,
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-3,
    "bos_token_id": 0,
    "eos_token_id": 0,
}


def build(family, folder, settings, **saving):
    """Saves a model of `transformers.<family>Config` with the demo's tokenizer, and returns it."""
    torch.manual_seed(7)
    base = {"vocab_size": 1024, "bos_token_id": 0, "eos_token_id": 0} if family == "GPT2" else BASE
    config = getattr(transformers, f"{family}Config")(**{**base, **settings})
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    with torch.no_grad():
        for name, value in model.named_parameters():
            if name.endswith("bias"):
                value.normal_(0, 0.3)
            elif value.ndim == 1:
                value.normal_(1, 0.3)
            else:
                value.normal_(0, config.hidden_size**-0.5)
    model.save_pretrained(folder, **saving)
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(TINY / name, folder)
    return model
