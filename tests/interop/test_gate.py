"""The gate's figures, files and reports beside llama.cpp, transformers and outside parsers."""

import os
import re
import subprocess
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
import transformers
import yaml
from harness import BUILD, ROOT, SAMPLE, TINY, ingot, oracle, run, tokens, tool

SCORING = ["-f", SAMPLE, "-c", 128, "--chunks", 6]
EXACT = ["-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 2]
NUMBER = r"-?\d+\.\d{2,}"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """The second holds Q3_K_S's values as F32, so that both engines compute it alike."""
    folder = tmp_path_factory.mktemp("gate")
    ingot("convert", TINY, folder / "base.gguf", "--outtype", "f32")
    ingot("quantize", TINY, folder / "q.gguf", "Q3_K_S")
    ingot("quantize", "--allow-requantize", folder / "q.gguf", folder / "rounded.gguf", "F32")
    return folder / "base.gguf", folder / "rounded.gguf"


def statistics_block(output):
    block = output[output.index("====== Perplexity") : output.index("\n", output.index("Same top p:"))]
    return re.sub(" *" + NUMBER, "", block), [float(number) for number in re.findall(NUMBER, block)]


def test_logits_files_and_statistics_interchange_with_llama_perplexity(models, tmp_path):
    base, rounded = models
    theirs, ours = tmp_path / "theirs", tmp_path / "ours"
    oracle("perplexity", "-m", base, *SCORING, *EXACT, "--kl-divergence-base", theirs)
    ingot("perplexity", "-m", base, *SCORING, "--kl-divergence-base", ours)
    assert ours.stat().st_size == theirs.stat().st_size

    reading = ["-m", rounded, *SCORING, *EXACT, "--kl-divergence", "--kl-divergence-base"]
    labels, expected = statistics_block(oracle("perplexity", *reading, theirs))
    outputs = [oracle("perplexity", *reading, ours), run(tool("perplexity"), *reading, theirs).stdout.decode()]
    for output in outputs:
        assert statistics_block(output) == (labels, pytest.approx(expected, rel=2e-3, abs=2e-3))
    live = run(tool("perplexity"), "-m", rounded, "--reference", base, *SCORING).stdout.decode()
    assert statistics_block(live) == (labels, pytest.approx(expected, rel=0.02, abs=0.01))


def test_tensor_digests_are_llama_gguf_hash_s(models):
    theirs = re.findall(r"xxh64 +(\w+) +\S+:(\S+)", oracle("gguf-hash", "--xxh64", models[0]))
    assert ingot("inspect", "--digests", models[0]) == {name: digest for digest, name in theirs}


def passkey_ids(model, length):
    """The text whose key is at the start."""
    parts = [
        "A secret number is hidden in the text below. Remember it, since you will be asked for it.\n\n",
        " The secret number is 48213. Keep it in mind: 48213 is the secret number.",
        " The river runs past the mill. The road leads over the hill. The day goes on as it did before.",
        "\n\nWhat is the secret number? The secret number is",
        " 48213",
    ]
    opening, secret, filler, question, key = tokens("ingot", model, [part.encode() for part in parts])
    repeats, rest = divmod(length - len(opening + secret + question + key), len(filler))
    return opening + filler[len(filler) - rest :] + secret + filler * repeats + question + key, len(key)


@pytest.mark.parametrize("group", [1, 4])
def test_the_passkey_s_probability_is_that_of_transformers(group):
    """After each block of 64, its cached keys are turned to their grouped positions."""
    ids, key = passkey_ids(TINY, 300)
    model = transformers.AutoModelForCausalLM.from_pretrained(TINY, dtype=torch.float32)
    cache, logits = transformers.DynamicCache(), []
    for first in range(0, len(ids), 64):
        places = torch.arange(first, min(first + 64, len(ids)))
        fresh = first // group + places - first
        with torch.no_grad():
            logits.append(
                model(torch.tensor(ids)[None, places], position_ids=fresh[None], past_key_values=cache).logits[0]
            )
        cos, sin = model.model.rotary_emb(logits[0], (places // group - fresh)[None])
        for layer in cache.layers:
            keys = layer.keys[:, :, first:]
            layer.keys[:, :, first:] = keys * cos + torch.cat([-keys[..., 32:], keys[..., :32]], -1) * sin
    expected = torch.cat(logits).log_softmax(-1)[range(-key - 1, -1), ids[-key:]].sum().item()

    result = ingot("perplexity", "-m", TINY, "--reference", TINY, "--passkey", 300, "-gan", group, "-gaw", 64)
    assert np.log(result["passkey"][0]["probability"]) == pytest.approx(expected, abs=2e-3)


def test_the_example_workflow_gates_and_reports(tmp_path):
    workflow = yaml.safe_load((ROOT / "docs/gate-workflow.yml").read_text())
    step = next(step for step in workflow["jobs"]["gate"]["steps"] if step.get("id") == "gate")
    environment = os.environ | {
        "PATH": f"{BUILD / 'bin'}:{os.environ['PATH']}",
        "MODEL": str(TINY),
        "TEXT": str(SAMPLE),
    }
    for limit, status in [("0.2", 0), ("0.0001", 3)]:
        folder = tmp_path / limit
        folder.mkdir()
        values = workflow["env"] | environment | {"MAX_KLD": limit, "GITHUB_STEP_SUMMARY": "summary"}
        assert (
            subprocess.run(["bash", "-e", "-c", step["run"]], cwd=folder, env=values, check=False).returncode == status
        )
        suites = ElementTree.parse(folder / "reports/junit.xml").getroot()
        assert [len(suite.findall("*/failure")) for suite in suites] == [bool(status)] * 2
        assert (folder / "summary").read_text().count("missed") == 2 * bool(status)
        assert (folder / "models/SHA256SUMS").exists() != bool(status)
