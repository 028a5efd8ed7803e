"""Expert folders against KTransformers' recorded outputs and against the released kt-kernel."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
import torch
from checkpoints import build
from harness import SHARED, ingot, instruction_sets, probe, relative_error, run, tile
from kt_reference import reference_rounding
from safetensors.torch import load_file, save_file

VECTORS = SHARED / "vectors/kt"
pytestmark = pytest.mark.skipif(not VECTORS.exists(), reason="the outside test vectors are not here")


def mixtral(folder, hidden, width, experts):
    settings = {"hidden_size": hidden, "intermediate_size": width, "num_local_experts": experts}
    return build("Mixtral", folder, {**settings, "num_attention_heads": 4, "head_dim": 16})


def our_layer(base, folder, recorded, isa):
    choices = np.rec.fromarrays(
        [recorded["test.expert_ids"].numpy(), recorded["test.router_weights"].numpy()], formats="i4,f4"
    )
    records = [bytes(folder), choices.tobytes(), recorded["test.x"].float().numpy().tobytes()]
    return probe("ingot", ["experts", base, isa], records, np.float32)[0]


def assert_same_layer(base, folder, recorded, tolerance=2e-3):
    expected = recorded["test.y"].float().numpy().ravel()
    for isa in instruction_sets():
        assert relative_error(our_layer(base, folder, recorded, isa), expected) < tolerance


def kt_layer(folder, method, pools, hidden, width, output):
    shape = ["-E", 4, "-H", hidden, "-I", width, "--layer", 1, "--tokens", 40, "--pools", pools]
    python = Path(os.environ["INGOT_KT"]) / "bin/python"
    run(python, SHARED / "tools/kt_layer.py", folder, "--method", method, *shape, "--output", output)
    return load_file(output)


def error_from_exact(experts, recorded):
    with torch.no_grad():
        exact = experts(recorded["test.x"].float(), recorded["test.expert_ids"], recorded["test.router_weights"])
    return relative_error(recorded["test.y"].float().numpy(), exact.numpy())


def seeded_matrix(rows, columns, seed):
    n, k = np.indices((rows, columns), dtype=np.uint32)
    h = n * columns + k + np.uint32(seed * 0x9E3779B9 % 2**32)
    for shift, factor in [(16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)]:
        h = (h ^ (h >> shift)) * np.uint32(factor)
    bits = (h >> 31) << 15 | (116 + n % 5 + ((h >> 7) & 3)) << 7 | np.minimum(h & 127, 127 - (37 * n) % 128)
    return (bits << 16).view(np.float32)


@pytest.mark.parametrize("bits", [4, 8])
def test_tiles_are_ktransformers_bytes(bits):
    recorded = load_file(VECTORS / "matrix.safetensors")
    codes = recorded[f"int{bits}.codes"].numpy()
    assert (reference_rounding(recorded["w"].float().numpy(), bits)[0] == codes).all()
    assert tile(codes, bits).tobytes() == recorded[f"int{bits}.weight"].numpy().tobytes()

    cases = [case for case in json.loads((VECTORS / "hashes.json").read_text()) if f"int{bits}" in case]
    assert any(case["K"] > 3584 for case in cases)
    for case in cases:
        codes, _ = reference_rounding(seeded_matrix(case["N"], case["K"], case["seed"]), bits)
        assert hashlib.sha256(tile(codes, bits).tobytes()).hexdigest() == case[f"int{bits}"]["weight"]


@pytest.mark.parametrize("name", ["amxint4", "amxint8", "avx2_gptq_int4", "avx2_rawint4", "avx2_mxfp4", "avx2_fp8"])
def test_engine_reproduces_the_recorded_layer(name, tmp_path):
    recorded = load_file(VECTORS / f"layer_{name}.safetensors")
    mixtral(tmp_path / "base", *((384, 256) if "amx" in name else (256, 128)), 2)
    first_layer = {key.replace(".1.", ".0.", 1): value.clone() for key, value in recorded.items() if "test" not in key}
    (tmp_path / "experts").mkdir()
    save_file(recorded | first_layer, tmp_path / "experts/all.safetensors")
    assert_same_layer(tmp_path / "base", tmp_path / "experts", recorded)


@pytest.mark.skipif("avx512" not in instruction_sets(), reason="kt-kernel's AMX methods need an AVX-512 CPU")
@pytest.mark.parametrize(
    ("method", "pools", "hidden", "width"),
    [("AMXINT4", 2, 256, 768), ("AMXINT4", 1, 3712, 128), ("AMXINT8", 3, 320, 576), ("AMXINT8", 1, 128, 3648)],
)
def test_kt_kernel_runs_our_folder_as_we_do(method, pools, hidden, width, tmp_path):
    base, folder, output = tmp_path / "base", tmp_path / "experts", tmp_path / "layer.safetensors"
    experts = mixtral(base, hidden, width, 4).model.layers[1].mlp.experts
    ingot("quantize", "--threadpool-count", pools, base, folder, method)
    recorded = kt_layer(folder, method, pools, hidden, width, output)
    assert_same_layer(base, folder, recorded)
    assert error_from_exact(experts, recorded) < (0.22 if method == "AMXINT4" else 0.04)


AVX2 = {"KT_KERNEL_CPU_VARIANT": "avx2", "KT_GPTQ_INT4_BACKEND": "avx2", "KT_RAWINT4_BACKEND": "avx2"}


# The kernels that kt-kernel picks for this CPU may round activations to 8 bits, which the engine does not follow.
@pytest.mark.parametrize(
    ("method", "options", "pools", "kernels", "tolerance"),
    [
        ("GPTQ_INT4", [], 2, AVX2, 5e-3),
        ("GPTQ_INT4", ["--group-size", 32], 1, {}, 2e-2),
        ("RAWINT4", [], 1, AVX2, 5e-3),
        ("RAWINT4", [], 1 + ("avx512" in instruction_sets()), {}, 2e-2),
        ("FP8", [], 2, AVX2, 5e-3),
    ],
)
def test_kt_kernel_runs_the_avx2_formats(method, options, pools, kernels, tolerance, tmp_path, monkeypatch):
    base, folder = tmp_path / "base", tmp_path / "experts"
    experts = mixtral(base, 384, 512, 4).model.layers[1].mlp.experts
    ingot("quantize", *options, base, folder, method)
    for name, value in kernels.items():
        monkeypatch.setenv(name, value)
    recorded = kt_layer(folder, method, pools, 384, 512, tmp_path / "layer.safetensors")
    assert_same_layer(base, folder, recorded, tolerance)
    assert error_from_exact(experts, recorded) < (0.06 if method == "FP8" else 0.2)


@pytest.mark.parametrize("mix", ["Q2_K", "Q4_K_M", "IQ4_NL", "Q4_0", "Q5_1", "Q8_0", "IQ1_S", "IQ2_XXS", "IQ2_M"])
def test_kt_kernel_runs_our_gguf(mix, tmp_path):
    base, gguf = tmp_path / "base", tmp_path / "model.gguf"
    experts = mixtral(base, 256, 512, 4).model.layers[1].mlp.experts
    is_lattice = mix.startswith(("IQ1", "IQ2"))
    options = ["--calibrate", "default", "--chunks", 2, "-c", 64, "--no-drift"] * is_lattice
    ingot("quantize", *options, "--runtime", "ktransformers", base, gguf, mix)
    recorded = kt_layer(gguf, "LLAMAFILE", 2, 256, 512, tmp_path / "layer.safetensors")
    assert_same_layer(gguf, b"", recorded, 1e-2)
    assert error_from_exact(experts, recorded) < (0.9 if is_lattice else 0.5)
