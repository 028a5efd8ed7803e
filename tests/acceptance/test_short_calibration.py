"""Even a very short calibration beats an importance matrix, on texts that neither has seen."""

from harness import WIKI, ingot
from unseen_texts import unseen_texts

CHUNKS = ["--chunks", 4]  # 2,048 tokens
MIXES = {"granite": ["Q4_K_M"], "smollm2": ["Q2_K", "Q5_K_M"], "gpt2": ["Q3_K_M", "Q8_0"]}


def test_2048_tokens_are_no_worse_than_an_importance_matrix(model, tmp_path):
    imatrix, files = tmp_path / "imatrix.gguf", []
    ingot("imatrix", "-m", model.folder, "-f", "default", *CHUNKS, "--no-ppl", "-o", imatrix)
    for mix in MIXES[model.name]:
        for options in [["--imatrix", imatrix], ["--calibrate", "default", *CHUNKS]]:
            files += ["-m", tmp_path / f"{len(files)}.gguf"]
            ingot("quantize", *options, model.folder, files[-1], mix)

    for name, text in ({"wiki": WIKI} | unseen_texts()).items():
        results = ingot("perplexity", *files, "--reference", model.folder, "-f", text, "--chunks", 6)
        for mix, plain, fitted in zip(MIXES[model.name], results[::2], results[1::2], strict=True):
            ratio = fitted["kld_mean"] / plain["kld_mean"]
            print(f"\n{model.name} {mix}, {name}: {ratio:.2f}x the importance matrix's KL of {plain['kld_mean']:.4f}")
            assert ratio < 1
