"""Perplexity with transformers in BF16, as ingot-perplexity scores it: FOLDER TEXT CHUNKS. The clock starts after the
imports, and before the model is loaded."""

import json
import math
import sys
import time
from pathlib import Path

import torch
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

CONTEXT = 512
BATCH = 64

folder, text, chunks = Path(sys.argv[1]), Path(sys.argv[2]), int(sys.argv[3])
device = "cuda" if torch.cuda.is_available() else "cpu"
started = time.perf_counter()
model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16).to(device)
ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text.read_text(), add_special_tokens=False).ids
tokens = torch.tensor(ids[: chunks * CONTEXT], device=device).view(chunks, CONTEXT)
total = 0
with torch.inference_mode():
    for batch in tokens.split(BATCH):
        logits = model(batch, logits_to_keep=CONTEXT // 2, use_cache=False).logits[:, :-1]
        targets = batch[:, CONTEXT // 2 + 1 :].flatten()
        total += torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets, reduction="sum")
ppl = math.exp(float(total) / chunks / (CONTEXT // 2 - 1))
print(json.dumps({"device": device, "ppl": ppl, "seconds": time.perf_counter() - started}))
