"""Quantizes a checkpoint to W4A16 with llm-compressor. Run it with the Python that has that package."""

import argparse
import shutil
from pathlib import Path

from llmcompressor import model_free_ptq, oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
from transformers import AutoModelForCausalLM

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", type=Path)
parser.add_argument("output", type=Path)
parser.add_argument("--group-size", type=int, default=128)
parser.add_argument("--ignore", nargs="*", default=[])
parser.add_argument("--model-free", action="store_true", help="its fastest way, which never loads the model")
options = parser.parse_args()

ignore = ["lm_head", r"re:.*embed_tokens$", r"re:.*\.gate$", r"re:.*\.router.*", *options.ignore]
if options.model_free:
    model_free_ptq(options.source, options.output, scheme="W4A16", ignore=ignore, max_workers=2, device="cpu")
else:
    weights = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": options.group_size}
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    model = AutoModelForCausalLM.from_pretrained(options.source, dtype="auto")
    oneshot(model=model, recipe=QuantizationModifier(config_groups=groups, ignore=ignore))
    model.save_pretrained(options.output, save_compressed=True)
    for file in options.source.glob("tokenizer*"):
        shutil.copy(file, options.output)
