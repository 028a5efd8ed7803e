"""Tiny seeded checkpoints, made by transformers. Nothing is left at a value that would hide a mistake."""

import copy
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


OWN_SIZES = ["GPT2", "Mpt"]


def seed_weights(model, width):
    with torch.no_grad():
        for name, value in [*model.named_parameters(), *model.named_buffers()]:
            if "rotary" in name or "embed_scale" in name or not value.is_floating_point() or "position" in name:
                continue
            if name.endswith("bias"):
                value.normal_(0, 0.3)
            elif value.ndim == 1:
                value.normal_(1, 0.3)
            else:
                value.normal_(0, 0.5 if "conv1d" in name else width**-0.5)


def save(model, folder, **saving):
    model.save_pretrained(folder, **saving)
    for name in ["tokenizer.json", "tokenizer_config.json"]:
        shutil.copy(TINY / name, folder)


def configure(family, settings):
    base = {"vocab_size": 1024, "bos_token_id": 0, "eos_token_id": 0} if family in OWN_SIZES else BASE
    return getattr(transformers, f"{family}Config")(**copy.deepcopy({**base, "pad_token_id": None, **settings}))


def build(family, folder, settings, **saving):
    """Saves a model of `transformers.<family>Config` with the demo's tokenizer, and returns it."""
    torch.manual_seed(7)
    config = configure(family, settings)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    seed_weights(model, config.hidden_size)
    save(model, folder, **saving)
    return model


def model_logits(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids]), use_cache=False).logits[0].numpy()
