"""Even a very short calibration beats an importance matrix, on texts that neither has seen."""

from harness import WIKI, ingot
from unseen_texts import unseen_texts

CHUNKS = ["--chunks", 4]  # 2,048 tokens
MIXES = {"granite": ["Q4_K_M"], "smollm2": ["Q2_K", "Q5_K_M"], "gpt2": ["Q3_K_M", "Q8_0"]}

# Most of GPT-2's divergence is the runtime's rounding of the head's inputs, which calibration does not steer. There it
# can lose by a little, as docs/figures.md says, and must win only in exact arithmetic.
LIMITS = {"gpt2": {"runtime": 1.05, "exact": 1}}


def test_2048_tokens_are_no_worse_than_an_importance_matrix(model, tmp_path):
    imatrix, files = tmp_path / "imatrix.gguf", []
    ingot("imatrix", "-m", model.folder, "-f", "default", *CHUNKS, "--no-ppl", "-o", imatrix)
    for mix in MIXES[model.name]:
        for options in [["--imatrix", imatrix], ["--calibrate", "default", *CHUNKS]]:
            files += ["-m", tmp_path / f"{len(files)}.gguf"]
            ingot("quantize", *options, model.folder, files[-1], mix)

    for arithmetic, limit in LIMITS.get(model.name, {"runtime": 1}).items():
        for name, text in ({"wiki": WIKI} | unseen_texts()).items():
            scoring = ["--reference", model.folder, "-f", text, "--chunks", 6, "--arithmetic", arithmetic]
            results = ingot("perplexity", *files, *scoring)
            for mix, plain, fitted in zip(MIXES[model.name], results[::2], results[1::2], strict=True):
                ratio = fitted["kld_mean"] / plain["kld_mean"]
                print(f"\n{model.name} {mix}, {name}, {arithmetic}: {ratio:.2f}x the KL of {plain['kld_mean']:.4f}")
                assert ratio < limit
