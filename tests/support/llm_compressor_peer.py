"""Quantizes a checkpoint to W4A16 with llm-compressor. Run it with the Python that has that package."""

import argparse
import shutil
from pathlib import Path

from datasets import Dataset
from llmcompressor import model_free_ptq, oneshot
from llmcompressor.modifiers.quantization import GPTQModifier, QuantizationModifier
from transformers import AutoModelForCausalLM, AutoTokenizer

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("source", type=Path)
parser.add_argument("output", type=Path)
parser.add_argument("--group-size", type=int, default=128)
parser.add_argument("--ignore", nargs="*", default=[])
parser.add_argument("--model-free", action="store_true", help="its fastest way, which never loads the model")
parser.add_argument("--gptq", type=Path, metavar="TEXT", help="calibrate on this text")
parser.add_argument("--chunks", type=int, default=32)
options = parser.parse_args()

ignore = ["lm_head", r"re:.*embed_tokens$", r"re:.*\.gate$", r"re:.*\.router.*", *options.ignore]
if options.model_free:
    model_free_ptq(options.source, options.output, scheme="W4A16", ignore=ignore, max_workers=2, device="cpu")
else:
    weights = {"num_bits": 4, "type": "int", "symmetric": True, "strategy": "group", "group_size": options.group_size}
    groups = {"group_0": {"targets": ["Linear"], "weights": weights}}
    model = AutoModelForCausalLM.from_pretrained(options.source, dtype="auto")
    if options.gptq:
        tokenizer = AutoTokenizer.from_pretrained(options.source)
        ids = tokenizer(options.gptq.read_text(encoding="utf-8"))["input_ids"]
        chunks = [ids[512 * i : 512 * (i + 1)] for i in range(options.chunks)]
        dataset = Dataset.from_dict({"input_ids": chunks, "attention_mask": [[1] * 512] * len(chunks)})
        recipe = GPTQModifier(config_groups=groups, ignore=ignore)
        oneshot(model=model, processor=tokenizer, recipe=recipe, dataset=dataset, num_calibration_samples=len(chunks))
    else:
        oneshot(model=model, recipe=QuantizationModifier(config_groups=groups, ignore=ignore))
    model.save_pretrained(options.output, save_compressed=True)
    for file in options.source.glob("tokenizer*"):
        shutil.copy(file, options.output)
