"""AMXINT4 on a real model, beside KTransformers' own rounding."""

import numpy as np
import pytest
from harness import WIKI, ingot, tile
from kt_reference import reference_rounding
from safetensors import safe_open
from safetensors.numpy import save_file

POOLS = 2


def round_as_ktransformers(checkpoint, folder):
    """From granite's fused experts."""
    tensors = {}
    with safe_open(checkpoint / "model.safetensors", "pt") as source:
        for layer in range(ingot("inspect", checkpoint, "--key", "granitemoe.block_count")):
            fused, down = (
                source.get_tensor(f"model.layers.{layer}.block_sparse_moe.{name}_linear.weight").float().numpy()
                for name in ["input", "output"]
            )
            gate, up = np.split(fused, 2, axis=1)
            for name, experts, axis in [("gate", gate, 1), ("up", up, 1), ("down", down, 2)]:
                for part, weights in enumerate(np.split(experts, POOLS, axis=axis)):
                    codes, scales = reference_rounding(weights.reshape(-1, weights.shape[2]), 4)
                    packed = np.split(tile(codes, 4), len(experts))  # each expert is whole blocks of rows
                    for expert, own_scales in enumerate(np.split(scales, len(experts))):
                        key = f"blk.{layer}.ffn_{name}_exps.{expert}.numa.{part}"
                        tensors |= {f"{key}.weight": packed[expert], f"{key}.scale": own_scales}
    folder.mkdir()
    save_file(tensors, folder / "experts.safetensors")


@pytest.mark.parametrize("model", ["granite"], indirect=True)
def test_amxint4_beats_ktransformers_rounding(model, tmp_path):
    round_as_ktransformers(model.folder, tmp_path / "theirs")
    ingot("quantize", model.folder, tmp_path / "ours", "AMXINT4")
    ingot("quantize", *model.imatrix_options(True), model.folder, tmp_path / "imatrix", "AMXINT4")

    squared_error, kld = {}, {}
    for name in ["theirs", "ours", "imatrix"]:
        overlaid = [model.folder, "--experts", tmp_path / name]
        squared_error[name] = ingot("inspect", *overlaid, "--against", model.folder)["error"] ** 2
        scoring = ["--reference", model.folder, "-f", WIKI, "--chunks", 16]
        kld[name] = ingot("perplexity", "-m", *overlaid, *scoring)["kld_mean"]
        print(
            f"\nAMXINT4, {name}: squared error {squared_error[name] / squared_error['theirs']:.3f}x, KL {kld[name]:.4f}"
        )
    assert squared_error["ours"] <= 0.6 * squared_error["theirs"]
    assert kld["imatrix"] < kld["ours"] < kld["theirs"]
