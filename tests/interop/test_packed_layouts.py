"""Packed layouts against the bytes and values that their makers' own code gave."""

import json

import numpy as np
import pytest
import torch
from harness import SHARED, pack, probe
from safetensors import safe_open
from safetensors.torch import load_file, save_file

VECTORS = SHARED / "vectors/marlin"
LAYERS = sorted(path.stem for path in VECTORS.glob("w[48]_*.safetensors"))
pytestmark = pytest.mark.skipif(not LAYERS, reason="the outside test vectors are not here")


def values(folder, tensors, config, *shape):
    """What we read from a module `m` with these tensors."""
    save_file({f"m{name}": value.clone() for name, value in tensors.items()}, folder / "model.safetensors")
    (folder / "quantize_config.json").write_text(json.dumps(config))
    sizes = np.int32([*shape, 1][:3])
    return probe("ingot", ["values", folder], [sizes.tobytes() + b"m"], np.float32)[0].reshape(-1, shape[1])


def raw(tensor):
    return tensor.contiguous().view(torch.uint8).numpy().tobytes()


class Layer:
    def __init__(self, name):
        self.all = load_file(VECTORS / f"{name}.safetensors")
        with safe_open(VECTORS / f"{name}.safetensors", "pt") as file:
            self.bits, self.group = (int(file.metadata()[key]) for key in ["bits", "group_size"])
        self.codes, self.scales = self.all["codes"].numpy().T, self.all["scales"].float().numpy().T
        self.symmetric, self.reordered = "zeros" not in self.all, "g_idx" in self.all
        columns = self.codes.shape[1]
        self.groups = self.all.get("g_idx", torch.arange(columns) // (columns // self.scales.shape[1])).int()
        zeros = 2 ** (self.bits - 1) if self.symmetric else self.all["zeros"].numpy().T[:, self.groups]
        self.weights = (np.float32(self.codes) - zeros) * self.scales[:, self.groups]

    def named(self, prefix):
        return {key[len(prefix) :]: value for key, value in self.all.items() if key.startswith(prefix + ".")}


@pytest.mark.parametrize("name", LAYERS)
def test_we_write_the_same_bytes(name):
    layer = Layer(name)
    tiled = layer.codes[:, layer.all["marlin.perm"]] if layer.reordered else layer.codes
    for folder_type, codes, expected_codes, expected_scales in [
        ("MARLIN", tiled, "marlin.B", "marlin.s"),
        ("W4A16", layer.codes, "ct.weight_packed", "ct.weight_scale"),
        ("GPTQ_INT4", layer.codes, "gptq.qweight", "scales"),
    ]:
        if expected_codes not in layer.all:  # GPTQ has no BF16 form
            continue
        found = pack(folder_type, codes, layer.scales, layer.bits)
        assert found[0].tobytes() == raw(layer.all[expected_codes]), folder_type
        assert found[1].tobytes() == raw(layer.all[expected_scales].half()), folder_type


@pytest.mark.parametrize("name", LAYERS)
def test_we_read_the_same_weights(name, tmp_path):
    layer = Layer(name)
    compressed = layer.named("ct") | ({".weight_g_idx": layer.groups} if layer.reordered else {})
    forms = [(compressed, {"quant_method": "compressed-tensors"})]
    if layer.named("gptq"):
        gptq = {".qweight": layer.all["gptq.qweight"], ".scales": layer.all["scales"], ".g_idx": layer.groups}
        config = {"bits": layer.bits, "group_size": layer.group, "sym": False, "desc_act": layer.reordered}
        forms += [
            (gptq | {".qzeros": layer.all["gptq.qzeros_v1"]}, config | {"sym": layer.symmetric}),
            (gptq | {".qzeros": layer.all["gptq.qzeros_v1"]}, config),
            (gptq | {".qzeros": layer.all["gptq.qzeros_v2"]}, config | {"checkpoint_format": "gptq_v2"}),
        ]
    if layer.named("awq"):
        forms.append((layer.named("awq") | {".scales": layer.all["scales"]}, {"quant_method": "awq"}))
    if not layer.reordered:
        forms.append((layer.named("marlin"), {"quant_method": "marlin"}))
    for tensors, described in forms:
        found = values(tmp_path, tensors, described, *layer.codes.shape)
        assert (found == layer.weights).all(), list(tensors)
    exact = layer.all["x"].double().numpy() @ found.T
    assert np.abs(exact - layer.all["y"].numpy()).max() < 1e-5 * np.abs(exact).max()


def test_stacked_experts(tmp_path):
    stored = load_file(VECTORS / "moe_w4_g32.safetensors")
    for stack, matrices in [("w13", ["gate", "up"]), ("w2", ["down"])]:
        codes, scales = (
            torch.cat([stored[f"{matrix}.{part}"] for matrix in matrices], 2).transpose(1, 2).float().numpy()
            for part in ["codes", "scales"]
        )
        for expert in range(2):
            found = pack("MARLIN", codes[expert], scales[expert], 4)
            assert [array.tobytes() for array in found] == [raw(stored[f"{stack}.{part}"][expert]) for part in "Bs"]
        tensors = {f".{part}": stored[f"{stack}.{part}"] for part in "Bs"}
        found = values(tmp_path, tensors, {"quant_method": "marlin"}, *codes.shape[1:], 2)
        assert (found.reshape(codes.shape) == (codes - 8) * scales.repeat(32, 2)).all()


def test_float_formats(tmp_path):
    stored = load_file(VECTORS / "float_inputs.safetensors")
    fp8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    nvfp4 = {".weight_scale": "scale"}
    stored["nvfp4.inverse"] = 1 / stored["nvfp4.global_scale"]
    for name, parts, tolerance in [
        ("fp8_block", {".weight": "weight", ".weight_scale_inv": "weight_scale_inv"}, 0),
        ("fp8_channel", {".weight": "weight", ".weight_scale": "weight_scale"}, 0),
        ("mxfp4", {".weight_packed": "packed", ".weight_scale": "scale"}, 0),
        ("mxfp4", {".weight": "packed", ".scale": "scale"}, 0),
        ("mxfp4", {"_blocks": "packed", "_scales": "scale"}, 0),
        ("nvfp4", nvfp4 | {".weight_packed": "packed", ".weight_global_scale": "global_scale"}, 2**-8),
        ("nvfp4", nvfp4 | {".weight": "packed", ".weight_scale_2": "inverse"}, 2**-8),
    ]:
        expected = stored[f"{name}.out"].float().numpy()
        tensors = {suffix: stored[f"{name}.{part}"] for suffix, part in parts.items()}
        np.testing.assert_allclose(values(tmp_path, tensors, fp8, *expected.shape), expected, rtol=tolerance)

    every_byte = torch.arange(256, dtype=torch.uint8).view(torch.float8_e4m3fn)
    for columns in [256, 16]:  # as blocks, and as F32
        tensors = {".weight": every_byte.reshape(-1, columns), ".weight_scale": torch.ones(1)}
        found = values(tmp_path, tensors, fp8, 256 // columns, columns)
        np.testing.assert_array_equal(found.ravel(), stored["e4m3.table"].numpy())
