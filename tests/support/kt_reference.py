"""KTransformers' own rounding, as the baseline for ours."""

import numpy as np


def reference_rounding(weights, bits):
    """Returns the codes and the stored scales of an F32 matrix of BF16 values."""
    largest = np.abs(weights).max(axis=1)
    scales = largest / np.float32(112) if bits == 4 else largest * np.float32(1 / 127)
    with np.errstate(divide="ignore"):
        inverse = np.where(scales == 0, np.float32(0), np.float32(1) / scales)
    codes = np.rint(weights * inverse[:, None]).clip(-128, 127).astype(np.int32)
    if bits == 4:
        codes = np.sign(codes) * ((np.abs(codes) + 8) // 16)
    return codes.astype(np.int8), scales
