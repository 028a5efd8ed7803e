"""Every parser under libFuzzer with sanitizers, for FUZZ_SECONDS in all (an hour). A finding is kept in the cache."""

import base64
import json
import os
import shutil
import struct
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import gguf
import numpy as np
from cases import CONVERTIBLE
from checkpoints import build
from conftest import THREADS
from harness import BUILD, CACHE, SAMPLE, TINY, ingot, run, tool
from safetensors.numpy import save

SECONDS = int(os.environ.get("FUZZ_SECONDS", "3600"))
FINDINGS = CACHE / "fuzz-findings"
ADAPTED = "base_model.model.model.layers.0.self_attn.q_proj"


@dataclass
class Target:
    reader: str
    file: str
    seeds: list
    beside: dict = field(default_factory=dict)  # the folder's other files
    size: int = 0  # to which inputs are padded


def files_of(folder, *without):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name not in without}


def dumps(value):
    return json.dumps(value).encode()


def header_target(reader, folder, name):
    contents = (folder / name).read_bytes()
    header = contents[: 8 + struct.unpack_from("<Q", contents)[0]]
    return Target(reader, name, [header], files_of(folder, name), len(contents))


def file_target(reader, files, name):
    return Target(reader, name, [files[name]], files)


def sentencepiece_model():
    pieces = [("<unk>", 2), ("<s>", 3), ("</s>", 3), *((f"<0x{i:02X}>", 6) for i in range(256)), ("▁", 1), ("▁a", 1)]
    model = b"\x12\x05\x18\x02\x98\x02\x01\x1a\x0c\x0a\x08identity\x20\x00"
    for rank, (piece, kind) in enumerate(pieces):
        body = (
            bytes([10, len(piece.encode())]) + piece.encode() + b"\x15" + struct.pack("<f", -rank) + bytes([24, kind])
        )
        model += bytes([10, len(body)]) + body
    return model


def vocabulary_targets():
    tokenizer = json.loads((TINY / "tokenizer.json").read_text())
    vocab = {token: i for token, i in tokenizer["model"]["vocab"].items() if i < 270}
    merges = [pair for pair in tokenizer["model"]["merges"] if "".join(pair) in vocab]
    tokenizer["model"] |= {"vocab": vocab, "merges": merges}
    config = {"config.json": (TINY / "config.json").read_bytes()}
    settings = {"chat_template": [{"name": "default", "template": "a"}], "bos_token": "!", "added_tokens_decoder": {}}
    card = b"---\nlicense: mit\ntags: [a, b]\nlanguage:\n- en\nbase_model: a/b\n---\n"
    fast = config | {"tokenizer.json": dumps(tokenizer), "tokenizer_config.json": dumps(settings), "README.md": card}
    slow = config | {"vocab.json": dumps(vocab), "merges.txt": "\n".join(" ".join(pair) for pair in merges).encode()}
    words = [bytes([i]) for i in range(256)] + [b"ab", b"abc"]
    ranks = b"".join(b"%s %d\n" % (base64.b64encode(word), rank) for rank, word in enumerate(words))
    kimi = config | {"tiktoken.model": ranks, "tokenizer_config.json": dumps({"tokenizer_class": "TikTokenTokenizer"})}
    named = [(fast, "tokenizer.json"), (fast, "tokenizer_config.json"), (fast, "README.md"), (slow, "merges.txt")]
    named += [(kimi, "tiktoken.model"), (config | {"tokenizer.model": sentencepiece_model()}, "tokenizer.model")]
    readers = dict.fromkeys(["merges.txt", "tiktoken.model"], "named-vocabulary")
    return {name: file_target(readers.get(name, "vocabulary"), files, name) for files, name in named}


def architecture_targets(scratch):
    configs, headers, largest = [], [], 0
    for family, settings in dict(CONVERTIBLE.values()).items():
        folder, model = scratch / family, scratch / "family.gguf"
        build(family, folder, settings)
        ingot("quantize", "--force", "--remove-kv", "general.name", folder, model, "Q4_0")
        configs.append((folder / "config.json").read_bytes())
        headers.append(model.read_bytes()[: gguf.GGUFReader(model).data_offset])
        largest = max(largest, model.stat().st_size)
    return {"config": Target("config", "config.json", configs), "gguf": Target("gguf", "m.gguf", headers, size=largest)}


def packed_targets(scratch):
    for name in ["W4A16", "AMXINT4"]:
        ingot("quantize", TINY, scratch / name, name)
    ingot("quantize", "--split-max-size", "2M", TINY, scratch / "FP8", "FP8")
    layer = min(path.name for path in (scratch / "AMXINT4").glob("*.safetensors"))
    return {
        "safetensors": header_target("checkpoint", TINY, "model.safetensors"),
        "packed-header": header_target(
            "checkpoint", scratch / "W4A16", min(p.name for p in scratch.glob("W4*/*.safetensors"))
        ),
        "packed-config": file_target("checkpoint", files_of(scratch / "W4A16"), "config.json"),
        "index": file_target("checkpoint", files_of(scratch / "FP8"), "model.safetensors.index.json"),
        "experts": header_target("experts", scratch / "AMXINT4", layer),
    }


def other_targets(scratch):
    ingot("quantize", TINY, scratch / "base.gguf", "Q4_0")
    running = ["-m", TINY, "-f", SAMPLE, "-c", 4, "--chunks", 1]
    ingot("imatrix", *running, "-o", scratch / "i.gguf")
    ingot("imatrix", *running, "-o", scratch / "i.dat", "--output-format", "dat")
    ingot("perplexity", *running, "--save-reference", scratch / "r.gguf", "--save-all-logits", scratch / "logits")
    made = {name: (scratch / name).read_bytes() for name in ["i.gguf", "i.dat", "r.gguf", "logits"]}
    matrices = {f"{ADAPTED}.lora_A.weight": np.ones((2, 256), "f"), f"{ADAPTED}.lora_B.weight": np.ones((256, 2), "f")}
    settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 4, "alpha_pattern": {"q_proj": 2}, "use_rslora": False}
    adapter = {"adapter_config.json": dumps(settings), "adapter_model.safetensors": save(matrices)}
    digests = [run(tool("inspect"), option, TINY).stdout for option in ["--digests", "--sha256"]]
    return {
        **{
            name: Target(
                "container", name, [made[name][: gguf.GGUFReader(scratch / name).data_offset]], size=len(made[name])
            )
            for name in ["i.gguf", "r.gguf"]
        },
        **{name: file_target("adapter", adapter, name) for name in adapter},
        "i.dat": Target("container", "i.dat", [made["i.dat"]]),
        "logits": Target("logits", "logits", [made["logits"]]),
        "text": Target(
            "text", "text", [SAMPLE.read_bytes()[:400], b'{"text": "a b c d e f g h"}\n{"text": "\\u00e9"}']
        ),
        "rules": Target("rules", "rules", [b"attn_(q|k)=q6_k\nblk\\.[0-3]\\.ffn=Q8_0"]),
        "digests": Target("digests", "list", digests),
    }


def fuzz(name, target, scratch, seconds):
    """Returns the end of the log if the target failed."""
    folder, corpus = scratch / f"in-{name}", scratch / f"corpus-{name}"
    folder.mkdir()
    corpus.mkdir()
    for file, contents in target.beside.items():
        (folder / file).write_bytes(contents)
    for number, seed in enumerate(target.seeds):
        (corpus / str(number)).write_bytes(seed)
    environment = os.environ | {"INGOT_FUZZ_AS": target.reader, "INGOT_FUZZ_FILE": target.file, "OMP_NUM_THREADS": "1"}
    environment |= {"INGOT_FUZZ_SIZE": str(target.size)} if target.size else {}
    options = [f"-artifact_prefix={FINDINGS}/{name}-", "-timeout=20", "-malloc_limit_mb=1024", "-rss_limit_mb=4096"]
    for extra, arguments in [
        ({"INGOT_FUZZ_SOUND": "1"}, list(corpus.iterdir())),
        ({}, [f"-max_total_time={seconds}", corpus]),
    ]:
        command = [BUILD / "fuzz/fuzz", *options, *arguments]
        done = subprocess.run(command, cwd=folder, env=environment | extra, capture_output=True, check=False)
        log = done.stderr.decode(errors="replace").splitlines()
        if done.returncode:
            return "\n".join(line for line in log if not line.startswith(("#", "INFO", "Running", "Executed")))[:2500]
    print(f"{name}: {log[-1]}", flush=True)
    shutil.rmtree(corpus)
    return None


def test_no_input_crashes_a_parser(tmp_path):
    FINDINGS.mkdir(parents=True, exist_ok=True)
    targets = vocabulary_targets() | architecture_targets(tmp_path) | packed_targets(tmp_path) | other_targets(tmp_path)
    seconds = -(-SECONDS // len(targets))
    with ThreadPoolExecutor(THREADS) as pool:
        logs = dict(zip(targets, pool.map(lambda item: fuzz(*item, tmp_path, seconds), targets.items()), strict=True))
    failures = [f"{name}:\n{log}" for name, log in logs.items() if log]
    print(*failures, sep="\n\n")
    assert not failures
