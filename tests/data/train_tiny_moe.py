"""Train the demo checkpoint, a two-layer Qwen3-MoE model, on the Python documentation.

    apt-get install python3.11-doc
    python tests/data/train_tiny_moe.py /usr/share/doc/python3.11/html/_sources tests/data

The tutorial is held out of training; its first chapters become `sample.txt`.
"""

import argparse
import math
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedTokenizerFast, Qwen3MoeConfig, Qwen3MoeForCausalLM

TRAINING_FOLDERS = ["library", "reference", "howto", "faq"]
SAMPLE_CHAPTERS = ["appetite", "interpreter", "introduction", "modules"]
END = "<|endoftext|>"
VOCABULARY, CONTEXT, BATCH, STEPS, WARMUP = 1024, 512, 6, 1500, 60


def train_tokenizer(documents):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY, special_tokens=[END], initial_alphabet=pre_tokenizers.ByteLevel.alphabet()
    )
    tokenizer.train_from_iterator(documents, trainer)
    return tokenizer


def new_model():
    return Qwen3MoeForCausalLM(
        Qwen3MoeConfig(
            vocab_size=VOCABULARY,
            hidden_size=256,
            intermediate_size=256,
            moe_intermediate_size=256,
            num_hidden_layers=2,
            num_attention_heads=4,
            num_key_value_heads=2,
            head_dim=64,
            num_experts=6,
            num_experts_per_tok=2,
            norm_topk_prob=True,
            max_position_embeddings=CONTEXT,
            tie_word_embeddings=True,
            router_aux_loss_coef=0.01,
            bos_token_id=0,
            eos_token_id=0,
        )
    )


def train(model, ids):
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3, betas=(0.9, 0.95), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min(1, (step + 1) / WARMUP) * (0.52 + 0.48 * math.cos(math.pi * step / STEPS))
    )
    for step in range(STEPS):
        batch = torch.stack([ids[at : at + CONTEXT] for at in torch.randint(len(ids) - CONTEXT, (BATCH,))])
        loss = model(batch, labels=batch, output_router_logits=True).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if step % 50 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", type=Path, help="the documentation's _sources folder")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()

    torch.manual_seed(1)
    paths = sorted(path for folder in TRAINING_FOLDERS for path in (args.sources / folder).glob("*.txt"))
    documents = [path.read_text() for path in paths]
    tokenizer = train_tokenizer(documents)
    ids = torch.tensor([i for encoded in tokenizer.encode_batch(documents) for i in [*encoded.ids, 0]])
    model = new_model()
    train(model, ids)

    folder = args.out / "tiny-moe"
    model.to(torch.bfloat16).save_pretrained(folder)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token=END, eos_token=END).save_pretrained(folder)
    chapters = [(args.sources / "tutorial" / f"{name}.rst.txt").read_text() for name in SAMPLE_CHAPTERS]
    (args.out / "sample.txt").write_text("".join(chapters))


if __name__ == "__main__":
    main()
