"""Each command across output types, source formats, architectures, caches, threads and sizes, on seeded shapes."""

import shutil
import time

import torch
from harness import BUILD, CALIBRATION, TINY, WIKI, download, ingot, run, tokens
from seeded_shapes import ARCHITECTURES, multiply_adds, seeded_architecture, seeded_model
from tokenizers import Tokenizer

SEARCHED = "Q2_K Q3_K_M Q4_K_M Q5_K_M Q6_K IQ4_NL IQ4_XS".split()
ROUNDED = "Q4_0 Q4_1 Q5_0 Q5_1 Q8_0 F16 MXFP4_MOE TQ1_0 TQ2_0 Q1_0 Q2_0".split()
LATTICE_MIXES = "IQ1_S IQ1_M IQ2_XXS IQ2_XS IQ2_M IQ3_XXS IQ3_S".split()
CHUNKS = 4


def beside_peers(bench, label, source, name, *arguments, low=None, enough=0):
    """Times one of our commands and the peers' of the same name. Within `enough` seconds, `low` does not apply."""
    ours = bench.measure(f"ingot-{name} {label}", source, *bench.ours(name), *arguments)
    theirs = [
        bench.measure_peer(f"{peer} {name} {label}", source, bench.peer(peer, name), *arguments, slow=True)
        for peer in bench.peers
    ]
    if any(theirs):
        speed = min(timing.seconds for timing in theirs if timing) / ours.seconds
        judged = low is not None and ours.seconds > enough
        bench.compare(f"{name} {label} speed over the faster peer's", speed, low=low, judged=judged)
    return ours


def quantize(bench, label, floats, mix, *options, **targets):
    return beside_peers(bench, label, floats, "quantize", *options, floats, bench.out, mix, bench.threads, **targets)


def run_text(bench, label, name, model, low=None):
    options = ["-f", WIKI] if name == "perplexity" else ["-f", CALIBRATION, "-o", bench.out, "--no-ppl"]
    sizes = ["-c", 512, "--chunks", CHUNKS, "-t", bench.threads]
    return beside_peers(bench, label, model, name, "-m", model, *options, *sizes, low=low)


def write(bench, name, source, target, *options):
    path = bench.scratch / name
    ingot("quantize", "--force", *options, source, path, target)
    return path


def importance(bench, model):
    """In the legacy format, which both peers read."""
    path = bench.scratch / "imatrix.dat"
    ingot(
        "imatrix", "--force", "-m", model, "-f", CALIBRATION, "--chunks", CHUNKS, "--output-format", "dat", "-o", path
    )
    return ["--imatrix", path]


def types(bench):
    for shape, mixes in [("moe", SEARCHED + ROUNDED), ("small", LATTICE_MIXES)]:
        print(f"Output types, on the {shape} shape:")
        floats = write(bench, "floats.gguf", seeded_model(shape), "BF16")
        options, copy = importance(bench, floats) if shape == "small" else [], bench.copy(floats)
        for mix in mixes:
            if mix in (bench.options.types or mixes):
                low = 20 if mix in SEARCHED else 10 if mix in LATTICE_MIXES else None
                enough = 1.3 * copy.seconds if mix in SEARCHED else 0
                ours = quantize(bench, mix, floats, mix, *options, low=low, enough=enough)
                bench.compare(f"{mix} time over a copy's", ours.seconds / copy.seconds, judged=False)


def sources(bench):
    print("Source formats, on the moe shape:")
    checkpoint = seeded_model("moe")
    made = {f"{dtype} checkpoint": seeded_model("moe", dtype) for dtype in [torch.float32, torch.float16]}
    for label in [*made, "BF16 checkpoint", "F32", "F16", "BF16", "Q8_0", "W4A16", "W8A16", "FP8", "MARLIN"]:
        written = None if "checkpoint" in label else write(bench, "source", checkpoint, label)
        source = written or made.get(label, checkpoint)
        jobs = {
            "convert": ["convert", source, bench.out],
            "quantize Q4_K_M": ["quantize", "--allow-requantize", source, bench.out, "Q4_K_M"],
            "quantize AMXINT4": ["quantize", "--allow-requantize", source, bench.folder, "AMXINT4"],
            "inspect --validate": ["inspect", source, "--validate"],
            "perplexity": ["perplexity", "-m", source, "-f", WIKI, "--chunks", 2],
        }
        for job, (name, *arguments) in jobs.items():
            bench.measure(f"ingot-{job} from {label}", source, *bench.ours(name), *arguments)
        if written:
            written.unlink() if written.is_file() else shutil.rmtree(written)


def engine(bench):
    ceiling = float(run("env", f"OMP_NUM_THREADS={bench.threads}", BUILD / "tests/ceiling").stdout)
    for shape in ["dense", "moe"]:
        print(f"The engine, on the {shape} shape, under a ceiling of {ceiling / 1e9:.0f} G F32 multiply-adds a second:")
        options = importance(bench, seeded_model(shape))
        for mix in bench.options.types or ["BF16", "Q8_0", "Q4_K_M", "IQ2_M"]:
            model = write(bench, "model.gguf", seeded_model(shape), mix, *options)
            for name in ["perplexity", "imatrix"]:
                ours = run_text(bench, f"{shape} {mix}", name, model, low=2)
                rate = multiply_adds(shape) * 512 * CHUNKS / ours.seconds
                bench.compare("multiply-adds over the ceiling", rate / ceiling, judged=False)


def architectures(bench):
    print("Every architecture, and the demo model:")
    for case in [*ARCHITECTURES, "demo"]:
        source = TINY if case == "demo" else seeded_architecture(case)
        bench.measure(f"ingot-convert {case}", source, *bench.ours("convert"), source, bench.out)
        floats = bench.out.replace(bench.scratch / "floats.gguf")
        quantize(bench, case, floats, "Q4_K_M")
        run_text(bench, case, "perplexity", write(bench, "model.gguf", floats, "Q4_K_M"))


def conditions(bench):
    source, usual = seeded_model("moe"), bench.threads
    floats, model = write(bench, "floats.gguf", source, "BF16"), write(bench, "model.gguf", source, "Q4_K_M")
    for bench.threads, bench.cold in [(1, False), (1, True), (2, False), (2, True)]:
        label = f"{'cold' if bench.cold else 'warm'}, -t {bench.threads}"
        print(f"The moe shape, {label}:")
        bench.copy(floats)
        bench.measure(f"ingot-convert {label}", source, *bench.ours("convert"), source, bench.out)
        bench.measure(f"ingot-inspect --digests {label}", floats, *bench.ours("inspect"), "--digests", floats)
        quantize(bench, label, floats, "Q4_K_M")
        for name in ["perplexity", "imatrix"]:
            run_text(bench, label, name, model)
    bench.threads, bench.cold = usual, False


def time_jobs(bench, label, source, context=512, chunks=20):
    model, text = (
        write(bench, "model.gguf", source, "Q4_K_M"),
        ["-f", WIKI, "-c", context, "--chunks", chunks, "--memory", "140M"],
    )
    jobs = {
        "convert": [source, bench.out],
        "quantize": [source, bench.out, "Q4_K_M"],
        "inspect": [model, "--against", source],
        "perplexity": ["-m", model, *text],
        "imatrix": ["-m", model, *text, "-o", bench.out],
    }
    return {name: bench.measure(f"ingot-{name} {label}", source, *bench.ours(name), *jobs[name]) for name in jobs}


def growth(bench):
    """The longer context has the same tokens in fewer chunks. Even the short text fills a wave."""
    print("The small shape, and ten times each size:")
    usual = time_jobs(bench, "as it is", seeded_model("small"))
    grown = {
        "layers": [seeded_model("small", num_hidden_layers=20)],
        "experts": [seeded_model("small", num_local_experts=120)],
        "vocabulary": [seeded_model("small", vocab_size=120000)],
        "text": [seeded_model("small"), 512, 200],
        "context": [seeded_model("small"), 5120, 2],
    }
    for size, arguments in grown.items():
        for name, timing in time_jobs(bench, f"with 10x {size}", *arguments).items():
            bench.compare(f"{name} time with 10x {size}", timing.seconds / usual[name].seconds, judged=False)
            bench.compare(f"{name} MB more with 10x {size}", timing.megabytes - usual[name].megabytes, high=50)


def tokenizing(bench):
    """Both load the tokenizer. The library's threads need separate texts, so it gets the lines."""
    for name in ["gpt2", "granite"]:
        for copies in [1, 10]:
            folder, text = download(name), WIKI.read_bytes() * copies
            started = time.perf_counter()
            tokens("ingot", folder, [text])
            between = time.perf_counter()
            Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch_fast(text.decode().splitlines(True))
            ours, theirs = between - started, time.perf_counter() - between
            print(f"Tokenizing {len(text) / 1e6:.1f} MB for {name}: {ours:.2f} s, and tokenizers {theirs:.2f} s")
            bench.compare(f"{name} tokenizing speed over tokenizers'", theirs / ours, low=1)


MATRIX = [types, sources, engine, architectures, conditions, growth, tokenizing]
