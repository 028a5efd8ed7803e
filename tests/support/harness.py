"""What the Python tests and benchmarks share: where things are, and how to call the tools and probes."""

import json
import os
import struct
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("INGOT_BUILD", "build")
SHARED = ROOT / os.environ.get("INGOT_SHARED", "../shared")
CACHE = Path(os.environ.get("INGOT_CACHE", Path.home() / ".cache/ingot"))
ORACLE = Path(sys.prefix) / "bin"  # llama.cpp is installed beside this Python

TINY = ROOT / "tests/data/tiny-moe"
SAMPLE = ROOT / "tests/data/sample.txt"
DEFAULT_TEXT = ROOT / "verify/default_text/text.txt"
WIKI = SHARED / "corpora/wiki.test.raw"
CALIBRATION = SHARED / "corpora/calibration.txt"

REAL_MODELS = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "gpt2": "openai-community/gpt2",
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
}


def run(*command, stdin=b""):
    done = subprocess.run([str(word) for word in command], input=stdin, capture_output=True, check=False)
    if done.returncode:
        raise RuntimeError(f"{command} exited {done.returncode}:\n{done.stderr.decode(errors='replace')[-3000:]}")
    return done


@dataclass
class Timing:
    seconds: float
    megabytes: float


def time_once(command):
    """GNU time starts the command, since a child of this large process would inherit its resident size."""
    os.sync()
    started = time.perf_counter()
    done = run("time", "--format", "\n%M", *command)
    return Timing(time.perf_counter() - started, int(done.stderr.split()[-1]) * 1024 / 1e6)


def tool(name):
    return BUILD / "bin" / f"ingot-{name}"


def ingot(name, *arguments):
    """Runs a command with --json. Several results come as a list."""
    results = [json.loads(line) for line in run(tool(name), "--json", *arguments).stdout.splitlines()]
    return results[0] if len(results) == 1 else results


def oracle(name, *arguments):
    """Runs a tool of the pinned llama.cpp and returns all that it printed."""
    done = run(ORACLE / f"llama-{name}", *arguments)
    return (done.stdout + done.stderr).decode(errors="replace")


def llm_compressor(*arguments):
    """The command that quantizes with llm-compressor."""
    python = Path(os.environ["INGOT_LLM_COMPRESSOR"]) / "bin/python"
    return [python, ROOT / "tests/support/llm_compressor_peer.py", *arguments]


def probe(which, arguments, records, dtype):
    sent = b"".join(struct.pack("<I", len(record)) + record for record in records)
    output = run(BUILD / "tests" / f"{which}_probe", *arguments, stdin=sent).stdout
    results, at = [], 0
    while at < len(output):
        (size,) = struct.unpack_from("<I", output, at)
        results.append(np.frombuffer(output[at + 4 : at + 4 + size], dtype))
        at += 4 + size
    return results


def tokens(which, model, texts):
    return [ids.tolist() for ids in probe(which, ["tokens", model], texts, np.int32)]


def logits(which, model, ids, *isa):
    return probe(which, ["logits", model, *isa], [np.int32(ids).tobytes()], np.float32)[0].reshape(len(ids), -1)


def pack(folder_type, codes, scales, bits):
    """The bytes of unsigned codes [N, K] and of scales [N, G], as F16, in a folder type's layout."""
    sizes = np.int32([*codes.shape, bits, codes.shape[1] // scales.shape[1]])
    record = sizes.tobytes() + np.uint8(codes).tobytes() + np.float32(scales).tobytes()
    return probe("ingot", ["pack", folder_type], [record], np.int8)


def tile(codes, bits):
    """A matrix of signed codes in the AMX layout."""
    return pack(f"AMXINT{bits}", np.int32(codes) + 2 ** (bits - 1), np.ones((len(codes), 1)), bits)[0]


def instruction_sets():
    return run(BUILD / "tests/ingot_probe", "isas").stdout.decode().split()


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def download(name):
    from huggingface_hub import snapshot_download

    wanted = ["*.json", "*.safetensors", "merges.txt", "README.md"]
    return Path(snapshot_download(REAL_MODELS[name], allow_patterns=wanted, ignore_patterns=["*/*"]))
