"""granite's experts as KTransformers' own converter would round them."""

import numpy as np
from harness import ingot, tile
from kt_reference import reference_rounding
from safetensors import safe_open
from safetensors.numpy import save_file

POOLS = 2


def parts_of(checkpoint, layer):
    """From granite's fused experts: each matrix's name, the part's number, and that part of every expert."""
    with safe_open(checkpoint / "model.safetensors", "pt") as source:
        fused, down = (
            source.get_tensor(f"model.layers.{layer}.block_sparse_moe.{name}_linear.weight").float().numpy()
            for name in ["input", "output"]
        )
    gate, up = np.split(fused, 2, axis=1)
    for name, experts, axis in [("gate", gate, 1), ("up", up, 1), ("down", down, 2)]:
        for part, weights in enumerate(np.split(experts, POOLS, axis=axis)):
            yield name, part, weights


def round_as_ktransformers(checkpoint, folder):
    tensors = {}
    for layer in range(ingot("inspect", checkpoint, "--key", "granitemoe.block_count")):
        for name, part, weights in parts_of(checkpoint, layer):
            codes, scales = reference_rounding(weights.reshape(-1, weights.shape[2]), 4)
            packed = np.split(tile(codes, 4), len(weights))  # each expert is whole blocks of rows
            for expert, own_scales in enumerate(np.split(scales, len(weights))):
                key = f"blk.{layer}.ffn_{name}_exps.{expert}.numa.{part}"
                tensors |= {f"{key}.weight": packed[expert], f"{key}.scale": own_scales}
    folder.mkdir()
    save_file(tensors, folder / "experts.safetensors")
