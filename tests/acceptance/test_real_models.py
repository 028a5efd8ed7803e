"""Real models from checkpoint to generated text, beside llama.cpp. Run with -s, the tests print their figures."""

import filecmp
import re

import pytest
from conftest import THREADS
from harness import CALIBRATION, WIKI, ingot, instruction_sets, oracle, tokens
from tokenizers import Tokenizer

MIXES = "Q2_K Q3_K_M IQ4_XS IQ4_NL Q4_0 Q4_1 Q4_K_M Q5_0 Q5_1 Q5_K_M Q6_K Q8_0".split()
CHUNKS = 16


def test_tokens_of_whole_texts(model):
    texts = [WIKI.read_bytes(), CALIBRATION.read_bytes()]
    assert tokens("ingot", model.floats, texts) == tokens("llama", model.floats, texts)
    library = Tokenizer.from_file(str(model.folder / "tokenizer.json"))
    assert tokens("ingot", model.folder, texts[:1]) == [library.encode(texts[0].decode()).ids]


def test_stock_llama_cpp_generates_sensible_text(model):
    prompt = "Monday, Tuesday, Wednesday, Thursday,"
    options = ["-p", prompt, "-n", 8, "--temp", 0, "-no-cnv", "-c", 256, "-t", THREADS, "--check-tensors"]
    assert f"{prompt} Friday" in oracle("completion", "-m", model.quantized("Q4_K_M"), *options)


@pytest.mark.parametrize(("mix", "tolerance"), [(None, 0.001), ("Q8_0", 0.005), ("Q4_K_M", 0.005), ("Q4_0", 0.005)])
def test_perplexity_is_llama_perplexity_s(model, mix, tolerance):
    arguments = ["-m", model.quantized(mix) if mix else model.floats, "-f", WIKI, "--chunks", CHUNKS, "-t", THREADS]
    theirs = float(re.search(r"Final estimate: PPL = (\S+)", model.peer("perplexity", *arguments))[1])
    ours = ingot("perplexity", *arguments)["ppl"]
    gap = ours / theirs - 1
    print(f"\n{model.name} {mix or 'float'}: perplexity {ours:.4f}, llama-perplexity {theirs:.4f}, {gap:+.3%}")
    assert ours == pytest.approx(theirs, rel=tolerance)


def test_bytes_do_not_depend_on_route_threads_or_instruction_set(model):
    expected, other = model.quantized("Q4_K_M", with_imatrix=True), model.scratch / "other.gguf"
    for threads, isa in enumerate(isa for isa in instruction_sets() if isa.startswith("avx")):
        options = ["--force", "--isa", isa, "-t", 1 + 2 * threads, *model.imatrix_options(True)]
        ingot("quantize", *options, model.folder, other, "Q4_K_M")
        assert filecmp.cmp(expected, other, shallow=False), isa


@pytest.mark.parametrize("with_imatrix", [False, True], ids=["plain", "imatrix"])
def test_divergence_is_no_worse_than_llama_quantize_s(model, with_imatrix):
    pairs = [(model.quantized(mix, with_imatrix), model.quantized_by_peer(mix, with_imatrix)) for mix in MIXES]
    for pair in pairs:
        ours, theirs = ({t["name"]: t["type"] for t in ingot("inspect", path)["tensors"]} for path in pair)
        assert ours == theirs

    candidates = [word for pair in pairs for path in pair for word in ("-m", path)]
    options = ["--reference", model.folder, "-f", WIKI, "--chunks", CHUNKS, "--memory", "1G"]
    kld = [result["kld_mean"] for result in ingot("perplexity", *candidates, *options)]
    print(f"\n{model.name}, {'with' if with_imatrix else 'no'} imatrix: KL of ours, of the peer's, ratio")
    ratios = {}
    for mix, (path, _), ours, theirs in zip(MIXES, pairs, kld[0::2], kld[1::2], strict=True):
        path.unlink()
        ratios[mix] = ours / theirs
        print(f"  {mix:8}{ours:9.5f}{theirs:9.5f}{ratios[mix]:7.3f}")
    assert {mix: ratio for mix, ratio in ratios.items() if ratio > 1} == {}
