"""The gate on real models: clean files pass, a corrupt block does not, and a passkey shows a rope fault."""

import json
import subprocess

import gguf
import pytest
from harness import WIKI, ingot, tool

SHORT = ["-f", WIKI, "-c", 64, "--chunks", 1]
FOLDERS = {"granite": ["AMXINT4", "W4A16"]}


def gate(*arguments):
    """The findings of each check that was missed."""
    command = [str(word) for word in [tool("perplexity"), "--json", *arguments]]
    done = subprocess.run(command, capture_output=True, check=False)
    missed = {check["name"]: check["findings"] for check in json.loads(done.stdout)["checks"] if not check["passed"]}
    assert done.returncode == (3 if missed else 0)
    return missed


def test_clean_files_pass_the_audits(model, tmp_path):
    imatrix, auditing = tmp_path / "imatrix.gguf", ["--reference", model.folder, *SHORT, "--max-kld", 100]
    ingot("imatrix", "-m", model.folder, "-f", "default", "--chunks", 4, "--no-ppl", "-o", imatrix)
    jobs = [["Q2_K"], ["TQ2_0"], ["--imatrix", imatrix, "IQ1_S"], ["--imatrix", imatrix, "--fold-scales", "Q4_0"]]
    jobs += [["--imatrix", imatrix, name] for name in FOLDERS.get(model.name, [])]
    jobs += [] if model.name == "granite" else [["--calibrate", "default", "--chunks", 4, "IQ2_XS"]]
    for number, job in enumerate(jobs):
        out = tmp_path / str(number)
        ingot("quantize", model.folder, out, *job)
        assert gate("-m", *([model.folder, "--experts", out] if "AMXINT4" in job else [out]), *auditing) == {}, job
    for mix in ["Q2_K", "IQ4_XS"]:
        assert gate("-m", model.quantized_by_peer(mix, with_imatrix=True), *auditing) == {}, mix


@pytest.mark.parametrize("model", ["granite"], indirect=True)
def test_one_block_of_zeros_among_a_billion_weights_is_found(model):
    path = model.quantized("Q4_K_M")
    tensor = next(t for t in gguf.GGUFReader(path, "r+").tensors if t.name == "blk.17.ffn_up_exps.weight")
    tensor.data[9, 100, 144:288] = 0
    (finding,) = gate("-m", path, "--reference", model.folder, *SHORT, "--gate")["weights"]
    assert finding.startswith("blk.17.ffn_up_exps.weight, expert 9: the block at row 100, column ")


@pytest.mark.parametrize("model", ["smollm2"], indirect=True)
def test_a_passkey_shows_what_short_chunks_do_not(model, tmp_path):
    clean, bad = model.quantized("Q8_0"), tmp_path / "bad.gguf"
    ingot("convert", clean, bad, "--override-kv", "llama.rope.freq_base=float:20000")
    assert gate("-m", bad, "--reference", model.folder, *SHORT, "--gate", "--no-audit") == {}
    recalling = ["--reference", model.folder, "--passkey", 4096, "--no-audit"]
    assert gate("-m", clean, *recalling) == {}
    assert "passkey" in gate("-m", bad, *recalling)


@pytest.mark.parametrize("model", ["smollm2"], indirect=True)
def test_self_extend_reaches_past_the_context(model):
    """The model was trained on 8,192 tokens."""
    recalling = ["-m", model.quantized("Q8_0"), "--passkey", 10240]
    plain, extended = (gate(*recalling, *options).get("passkey", []) for options in [[], ["-gan", 2]])
    print(f"\nof 5 keys in 10,240 tokens, {len(plain)} are lost, and {len(extended)} with self-extend")
    assert len(extended) < len(plain)
