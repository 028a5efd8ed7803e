"""AMXINT4 on a real model, beside KTransformers' own rounding."""

import numpy as np
import pytest
from harness import WIKI, ingot
from kt_rounding import parts_of, round_as_ktransformers


def squared_error(weights, steps):
    return np.square(np.rint(weights / steps).clip(-7, 7) * steps - weights).sum(axis=1, dtype=np.float64)


def least_squared_error(weights):
    """By trying 200 steps for each row."""
    coarsest = np.abs(weights).max(axis=1, keepdims=True) / 7
    return np.min([squared_error(weights, coarsest * share) for share in np.linspace(0.3, 1.1, 200)], axis=0).sum()


@pytest.mark.parametrize("model", ["granite"], indirect=True)
def test_amxint4_has_the_least_error_that_a_step_for_each_row_allows(model, tmp_path):
    ingot("quantize", model.folder, tmp_path, "AMXINT4")
    report = ingot("inspect", model.folder, "--experts", tmp_path, "--against", model.folder)
    errors = {tensor["name"]: tensor.get("expert_errors") for tensor in report["tensors"]}
    ours = least = 0
    for layer in [0, 11, 23]:
        for name, _, weights in parts_of(model.folder, layer):
            ours += errors[f"blk.{layer}.ffn_{name}_exps.weight"][layer] ** 2 * np.square(weights[layer]).sum()
            least += least_squared_error(weights[layer])
    print(f"\nAMXINT4: {ours / least:.4f}x the squared error of an exhaustive search")
    assert ours < 1.02 * least


@pytest.mark.parametrize("model", ["granite"], indirect=True)
def test_amxint4_beats_ktransformers_rounding(model, tmp_path):
    round_as_ktransformers(model.folder, tmp_path / "theirs")
    ingot("quantize", model.folder, tmp_path / "ours", "AMXINT4")
    ingot("quantize", *model.imatrix_options(True), model.folder, tmp_path / "imatrix", "AMXINT4")

    error, kld = {}, {}
    for name in ["theirs", "ours", "imatrix"]:
        overlaid = [model.folder, "--experts", tmp_path / name]
        error[name] = ingot("inspect", *overlaid, "--against", model.folder)["error"] ** 2
        scoring = ["--reference", model.folder, "-f", WIKI, "--chunks", 16]
        kld[name] = ingot("perplexity", "-m", *overlaid, *scoring)["kld_mean"]
        print(f"\nAMXINT4, {name}: squared error {error[name] / error['theirs']:.3f}x, KL {kld[name]:.4f}")
    assert error["ours"] < error["imatrix"] < error["theirs"]
    assert kld["imatrix"] < kld["ours"] < kld["theirs"]
