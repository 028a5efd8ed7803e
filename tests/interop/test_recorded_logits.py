"""Keeps tests/data/logits/ true to transformers. Run this file as a script to write the records again.

A record has a config, each tensor's shape, and a sample of the logits. The weights follow from their names, by a
formula that tests/unit/architecture_test.c has too.
"""

import json
import tempfile
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from cases import CONVERTIBLE, SPARSE
from checkpoints import build, model_logits
from harness import ROOT
from safetensors.torch import load_file, save_file

RECORDS = ROOT / "tests/data/logits"
IDS = [(i * i * 7 + i * 31 + 5) % 1024 for i in range(90)]
POSITIONS, TOKENS = [0, 17, 52, 89], 12
CASES = {
    name: (CONVERTIBLE | SPARSE)[name]
    for name in [
        *["llama-llama3", "mixtral", "granitemoe-shared", "qwen2-yarn", "qwen3", "qwen3moe", "gpt2", "qwen2moe"],
        *["deepseek-v2-lite", "deepseek-v3", "deepseek-v32", "glm-dsa-sparse", "glm4moe", "olmoe", "minimax-m2"],
        *["gpt-oss", "qwen3next", "qwen35moe", "qwen35", "mpt", "phi3-longrope", "gemma2", "gemma3", "granite"],
    ]
}


def seeded(name, shape):
    h = np.arange(np.prod(shape), dtype=np.uint32) * np.uint32(0x9E3779B9) + np.uint32(zlib.adler32(name.encode()))
    for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)]:
        h = (h ^ (h >> shift)) * np.uint32(factor)
    centre = len(shape) == 1 and not name.endswith("bias")
    return torch.tensor(centre + (np.float32(h % 61) - 30) / (64 if len(shape) == 1 else 128)).reshape(shape).float()


def record(name, folder):
    build(CASES[name][0], folder, CASES[name][1], save_original_format=False)
    shapes = {key: list(value.shape) for key, value in load_file(folder / "model.safetensors").items()}
    save_file({key: seeded(key, shape) for key, shape in shapes.items()}, folder / "model.safetensors")
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")
    sample = model_logits(model, IDS)[POSITIONS, :TOKENS].ravel()
    config = json.loads((folder / "config.json").read_text())
    return {"config": config, "shapes": shapes, "logits": [round(float(value), 5) for value in sample]}


@pytest.mark.parametrize("name", CASES)
def test_record_is_what_transformers_computes(name, tmp_path):
    found, kept = record(name, tmp_path), json.loads((RECORDS / f"{name}.json").read_text())
    np.testing.assert_allclose(found.pop("logits"), kept.pop("logits"), atol=2e-3)
    assert found == kept


if __name__ == "__main__":
    for case in CASES:
        with tempfile.TemporaryDirectory() as scratch:
            (RECORDS / f"{case}.json").write_text(json.dumps(record(case, Path(scratch)), separators=",:") + "\n")
