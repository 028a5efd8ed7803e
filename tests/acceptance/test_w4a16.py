"""W4A16 on real models, beside llm-compressor's round-to-nearest."""

import pytest
from harness import WIKI, ingot, llm_compressor, run


# SmolLM2's width of 576 needs groups of 64, and Marlin does not run its attention.
@pytest.mark.parametrize(
    ("model", "group", "left"), [("smollm2", 64, ["re:.*self_attn.*"]), ("granite", 128, [])], indirect=["model"]
)
def test_w4a16_beats_round_to_nearest(model, group, left, tmp_path):
    ours, theirs = tmp_path / "ours", tmp_path / "theirs"
    ingot("quantize", "--group-size", group, model.folder, ours, "W4A16")
    run(*llm_compressor(model.folder, theirs, "--group-size", group, "--ignore", *left))
    types = [[tensor["type"] for tensor in ingot("inspect", folder)["tensors"]] for folder in [ours, theirs]]
    assert types[0] == types[1]

    scoring = ["--reference", model.folder, "-f", WIKI, "--chunks", 16]
    found, expected = (result["kld_mean"] for result in ingot("perplexity", "-m", ours, "-m", theirs, *scoring))
    print(f"\n{model.name} W4A16: KL {found:.4f}, {found / expected:.2f}x llm-compressor's {expected:.4f}")
    assert found < expected
