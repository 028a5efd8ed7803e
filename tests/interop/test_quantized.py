"""Quantized files against llama.cpp: block layouts, named mixes, importance matrices, splits and perplexity."""

import re
import shutil

import gguf
import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from cases import DELTA, GATED, V3
from checkpoints import build
from harness import SAMPLE, SHARED, TINY, ingot, instruction_sets, logits, oracle, probe, relative_error, tokens
from safetensors.numpy import load_file

TYPES = "Q8_0 Q4_0 Q4_1 Q5_0 Q5_1 Q2_K Q3_K Q4_K Q5_K Q6_K IQ4_NL IQ4_XS".split()
LOW_BIT_TYPES = "IQ3_S IQ3_XXS IQ2_S IQ2_XS IQ2_XXS IQ1_S IQ1_M TQ1_0 TQ2_0 MXFP4 NVFP4 Q1_0".split()
MIXES = (
    "Q2_K Q3_K_S Q3_K_M Q3_K_L IQ4_XS IQ4_NL Q4_0 Q4_1 Q4_K_S Q4_K_M Q5_0 Q5_1 Q5_K_S Q5_K_M Q6_K Q8_0 F16 BF16 "
    "IQ3_S IQ3_M TQ1_0 TQ2_0 MXFP4_MOE"
).split()
IMATRIX_MIXES = "Q2_K_S IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_S IQ2_M IQ3_XXS IQ3_XS".split()

WIDE = {"hidden_size": 256, "intermediate_size": 256, "num_attention_heads": 4}
WIDE_LATENT = {
    "num_hidden_layers": 8,
    "kv_lora_rank": 256,
    "q_lora_rank": 256,
    "qk_nope_head_dim": 32,
    "v_head_dim": 64,
}
WIDE_GATED = {**GATED, "moe_intermediate_size": 256, "shared_expert_intermediate_size": 96}
LAYOUTS = {
    "dense-shared-kv": ("Llama", {**WIDE, "num_hidden_layers": 17, "num_key_value_heads": 1}),
    "tied-odd-width": ("Llama", {"num_hidden_layers": 8, "intermediate_size": 256, "tie_word_embeddings": True}),
    "8-experts": ("Mixtral", {**WIDE, "num_hidden_layers": 3, "num_local_experts": 8}),
    "shared-expert": (
        "GraniteMoeShared",
        {**WIDE, "num_hidden_layers": 8, "num_local_experts": 3, "shared_intermediate_size": 256},
    ),
    "fused-qkv": ("GPT2", {"n_embd": 256, "n_layer": 9, "n_head": 4, "n_inner": 256}),
    "latent": ("DeepseekV3", {**V3, **WIDE, "num_key_value_heads": 4, "num_attention_heads": 4, **WIDE_LATENT}),
    "linear": ("Qwen3_5MoeText", {**DELTA, **WIDE_GATED, **WIDE, "num_hidden_layers": 9}),
    "fused-gate": ("Phi3", {**WIDE, "num_hidden_layers": 8}),
    "80-layers": ("Llama", {**WIDE, "num_hidden_layers": 80, "intermediate_size": 32}),
}


def make_imatrix(model, path, *options):
    oracle("imatrix", "-m", model, "-f", SAMPLE, "-o", path, "--no-ppl", "-t", 2, *options)
    return path


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "tiny.gguf"
    ingot("convert", TINY, "--outfile", path, "--outtype", "f32")
    return path


@pytest.fixture(scope="module")
def imatrix(tiny):
    return make_imatrix(tiny, tiny.with_name("imatrix.gguf"), "--chunks", 8)


@pytest.fixture(scope="module")
def ids():
    return tokens("ingot", TINY, [SAMPLE.read_bytes()])[0]


def divergence(*models):
    arguments = [word for model in models for word in ("-m", model)]
    return [result["kld_mean"] for result in ingot("perplexity", *arguments, "--reference", TINY, "-f", SAMPLE)]


def test_decoders_match_outside_vectors():
    path = SHARED / "vectors/ggml/decode.safetensors"
    if not path.exists():
        pytest.skip("the outside test vectors are not here")
    vectors = load_file(path)
    names = sorted({key.split(".")[0] for key in vectors})
    assert len(names) == 25
    for name in names:
        expected = vectors[f"{name}.values"]
        for isa in instruction_sets():
            (found,) = probe("ingot", ["decode", name, isa], [vectors[f"{name}.blocks"].tobytes()], np.float32)
            bound = 1e-6 * np.abs(expected).max(axis=1, keepdims=True)
            assert (np.abs(found.reshape(expected.shape) - expected) <= bound).all(), (name, isa)


def assert_same_logits(model, ids):
    """Both round activations to 8 bits, and a rounding that flips can change a route, so compare typical positions."""
    expected = logits("llama", model, ids[:96])
    for isa in instruction_sets():
        found = logits("ingot", model, ids[:96], isa)
        assert np.median([relative_error(*pair) for pair in zip(found, expected, strict=True)]) < 0.01, isa


@pytest.mark.parametrize("name", TYPES)
def test_llama_cpp_runs_each_type_as_we_do(name, ids, tmp_path):
    ingot("quantize", "--pure", TINY, tmp_path / "ours.gguf", name)
    assert_same_logits(tmp_path / "ours.gguf", ids)


@pytest.mark.parametrize("name", LOW_BIT_TYPES)
def test_llama_cpp_runs_each_low_bit_type_as_we_do(name, imatrix, ids, tmp_path):
    ours = tmp_path / "ours.gguf"
    plan = ingot("quantize", "--imatrix", imatrix, "--tensor-type", f"attn_output={name}", TINY, ours, "Q8_0")
    assert name in {tensor["type"] for tensor in plan["tensors"]}
    assert_same_logits(ours, ids)


@pytest.mark.parametrize("options", [[], ["--calibrate", SAMPLE, "--chunks", 1, "-c", 64]], ids=["plain", "calibrated"])
def test_extreme_weights_pass_llama_cpp_s_check_of_tensors(options, imatrix, tmp_path):
    """Each expert matrix and attention matrix gets another type, and rows of zeros, tiny, huge and lone weights."""
    shutil.copytree(TINY, tmp_path / "m")
    for path in (tmp_path / "m").glob("*.safetensors"):
        weights = safetensors.torch.load_file(path)
        for matrix in (tensor for name, tensor in weights.items() if "_proj" in name):
            matrix[:4] *= torch.tensor([0, 1e-30, 1e-6, 0])[:, None].to(matrix.dtype)
            matrix[3, 5], matrix[4, :256] = -2000, 0.5
        safetensors.torch.save_file(weights, path)
    roles = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_up_exps", "ffn_down_exps"]
    rules = [rf"--tensor-type=blk\.{i // 6}\.{roles[i % 6]}\.={name}" for i, name in enumerate(LOW_BIT_TYPES)]
    rules = [word for rule in rules for word in rule.split("=", 1)]
    plan = ingot("quantize", *(options or ["--imatrix", imatrix]), *rules, tmp_path / "m", tmp_path / "q.gguf", "Q8_0")
    assert set(LOW_BIT_TYPES) <= {tensor["type"] for tensor in plan["tensors"]}
    arguments = ["-m", tmp_path / "q.gguf", "-f", SAMPLE, "-c", 32, "--chunks", 1, "-t", 2, "--check-tensors"]
    assert np.isfinite(float(re.search(r"Final estimate: PPL = (\S+)", oracle("perplexity", *arguments))[1]))


def their_plan(*arguments):
    printed = oracle("quantize", "--dry-run", *arguments)
    lines = re.findall(r"^\[ *\d+/ *\d+\] (\S+) +- \[.*?\], type = +(\w+), size = [^(\n]*(?:\((\w+)\))?", printed, re.M)
    return [(name, (new or old).upper()) for name, old, new in lines]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_mixes_choose_llama_quantize_s_types(layout, tmp_path):
    family, settings = LAYOUTS[layout]
    build(family, tmp_path, settings)
    model = tmp_path / "model.gguf"
    ingot("convert", tmp_path, "--outfile", model, "--outtype", "f32")
    with_imatrix = ["--imatrix", make_imatrix(model, tmp_path / "imatrix.gguf", "--chunks", 1, "-c", 32)]

    overrides = ["--output-tensor-type", "q5_0", "--tensor-type", r"blk\.1\.attn=q8_0", "--tensor-type", "attn=q3_k"]
    cases = [(options, mix) for mix in MIXES for options in ([], with_imatrix)]
    cases += [(with_imatrix, mix) for mix in IMATRIX_MIXES]
    if layout in ["dense-shared-kv", "8-experts", "fused-qkv"]:  # llama-quantize has no fallback from Q1_0
        cases += [([], "Q1_0")]
    cases += [(options, "Q4_K_M") for options in (overrides, ["--leave-output-tensor"])]
    # Under --pure, llama-quantize has no fallback for a row that a block does not divide.
    cases += [(["--pure"], "Q4_0"), (["--pure"], "MXFP4_MOE")]
    cases += [(["--token-embedding-type", "q4_1", "--output-tensor-type", "q8_0"], "15")]
    for options, mix in cases:
        ours = [(t["name"], t["type"]) for t in ingot("quantize", "--dry-run", *options, model, mix)["tensors"]]
        assert ours == their_plan(*options, model, mix), (mix, options)


def test_both_imatrix_formats_act_alike(tiny, imatrix, tmp_path):
    """The demo model's KL gains nothing from an importance matrix; `make acceptance` shows the gain on real ones."""
    legacy = tmp_path / "imatrix.dat"
    oracle("imatrix", "-m", tiny, "--in-file", imatrix, "-o", legacy, "--output-format", "dat")
    assert legacy.read_bytes()[:4] != b"GGUF"
    for name, options in [("none", []), ("gguf", ["--imatrix", imatrix]), ("dat", ["--imatrix", legacy])]:
        ingot("quantize", *options, TINY, tmp_path / f"{name}.gguf", "Q3_K_M")
    none, from_gguf, from_dat = divergence(*(tmp_path / f"{name}.gguf" for name in ["none", "gguf", "dat"]))
    assert from_gguf == pytest.approx(none, rel=0.1)
    apart = {
        name: ingot("inspect", tmp_path / f"{name}.gguf", "--against", tmp_path / "gguf.gguf")["error"]
        for name in ["none", "dat"]
    }
    assert apart["dat"] < 0.1 * apart["none"]
    assert from_dat == pytest.approx(from_gguf, rel=0.02)


def tensors_of(path):
    return {tensor.name: tensor.data.tobytes() for tensor in gguf.GGUFReader(path).tensors}


def test_splits_interchange_with_llama_cpp(tiny, ids, tmp_path):
    plan = ingot("convert", tiny, tmp_path / "ours.gguf", "--split-max-size", "3M", "--no-tensor-first-split")
    first = plan["files"][0]["path"]
    assert len(plan["files"]) > 3
    assert (logits("llama", first, ids[:16]) == logits("llama", tiny, ids[:16])).all()
    oracle("gguf-split", "--merge", first, tmp_path / "merged-by-them.gguf")
    assert tensors_of(tmp_path / "merged-by-them.gguf") == tensors_of(tiny)

    oracle("gguf-split", "--split-max-tensors", 9, tiny, tmp_path / "theirs")
    ingot("convert", "--merge", tmp_path / "theirs-00001-of-00003.gguf", tmp_path / "merged-by-us.gguf")
    assert (tmp_path / "merged-by-us.gguf").read_bytes() == tiny.read_bytes()


def test_pruned_model_loads(ids, tmp_path):
    ingot("quantize", "--prune-layers", "0", TINY, tmp_path / "pruned.gguf", "F32")
    model = transformers.AutoModelForCausalLM.from_pretrained(TINY, dtype=torch.float32)
    del model.model.layers[0]
    with torch.no_grad():
        expected = model(torch.tensor([ids[:32]]), use_cache=False).logits[0].numpy()
    assert relative_error(logits("llama", tmp_path / "pruned.gguf", ids[:32]), expected) < 1e-3


@pytest.mark.parametrize(
    ("context", "options"), [(512, []), (77, ["--override-kv", "tokenizer.ggml.add_bos_token=bool:true"])]
)
def test_perplexity_is_llama_perplexity_s(context, options, tiny, tmp_path):
    model, text = tmp_path / "model.gguf", tmp_path / "text.txt"
    ingot("convert", tiny, model, *options)
    text.write_bytes(b"\xef\xbb\xbf" + SAMPLE.read_bytes()[:6000].replace(b"\n", b"\r\n").replace(b"z", b"\\n\xff"))
    arguments = ["-m", model, "-f", text, "-c", context, "-ctk", "f32", "-ctv", "f32", "-fa", "off", "-t", 2]
    theirs = re.search(r"Final estimate: PPL = (\S+) \+/- (\S+)", oracle("perplexity", *arguments))
    ours = ingot("perplexity", *arguments)
    assert ours["ppl"] == pytest.approx(float(theirs[1]), rel=2e-5)
    assert ours["ppl_error"] == pytest.approx(float(theirs[2]), rel=1e-4)


def test_divergence_is_that_of_the_logits(ids, tmp_path):
    """With a vocabulary of several tiles, the last one partial."""
    reference = build("Granite", tmp_path, {"vocab_size": 2500, "logits_scaling": 0.4, "attention_multiplier": 0.2})
    ingot("quantize", tmp_path, tmp_path / "q.gguf", "Q4_0")
    chunks = torch.tensor(ids[:256]).view(2, 128)
    with torch.no_grad():
        p = reference(chunks).logits[:, 64:-1].double().log_softmax(-1)
    q = torch.tensor(np.stack([logits("ingot", tmp_path / "q.gguf", chunk.tolist()) for chunk in chunks]))
    q = q[:, 64:-1].double().log_softmax(-1)
    kld = (p.exp() * (p - q)).sum(-1).flatten()

    ours = ingot(
        "perplexity", "-m", tmp_path / "q.gguf", "--reference", tmp_path, "-f", SAMPLE, "-c", 128, "--chunks", 2
    )
    assert ours["tokens_scored"] == 126
    assert ours["kld_mean"] == pytest.approx(kld.mean().item(), rel=1e-4)
    assert ours["kld_p99"] == pytest.approx(kld.quantile(0.99).item(), rel=1e-4)
    assert ours["same_top"] == pytest.approx((p.argmax(-1) == q.argmax(-1)).double().mean().item())
    assert ours["reference_ppl"] == pytest.approx((-p.gather(-1, chunks[:, 65:, None])).mean().exp().item(), rel=1e-4)


def test_the_perplexity_that_make_test_expects(ids):
    """tests/cli/perplexity_test.c holds this number, so that `make test` is pinned to transformers without Python."""
    model = transformers.AutoModelForCausalLM.from_pretrained(TINY, dtype=torch.float32)
    chunks = torch.tensor(ids[:512]).view(4, 128)
    with torch.no_grad():
        p = model(chunks).logits[:, 64:-1].double().log_softmax(-1)
    assert (-p.gather(-1, chunks[:, 65:, None])).mean().exp().item() == pytest.approx(21.57857, rel=1e-5)
