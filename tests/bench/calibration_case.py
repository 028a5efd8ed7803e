"""Calibration and the low-bit types: quality, speed and memory, with the built-in text for us and the peers alike."""

import re
import shutil
import sys

from harness import DEFAULT_TEXT, SAMPLE, TINY, WIKI, download, ingot, llm_compressor, run
from kt_rounding import round_as_ktransformers
from unseen_texts import unseen_texts

MIXES = ["Q4_K_M", "Q4_0", "Q3_K_M", "Q2_K"]
SIZES = ["Q4_K_M", "Q3_K_M"]
LOW_BIT_MIXES = ["IQ3_XXS", "IQ2_M", "IQ2_XS"]
LATTICES = ["IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S"]
SCORED_CHUNKS = 8
SHORT_CHUNKS = 32  # where a peer or the number of runs would take too long otherwise


class Calibrations:
    def __init__(self, bench, name):
        self.bench, self.name, self.source = bench, name, download(name)
        self.is_moe = name == "granite"
        self.texts = {"wiki": WIKI} | unseen_texts()
        self.folder = bench.scratch / "calibration"
        self.floats = self.folder / "floats.gguf"

    def __enter__(self):
        self.folder.mkdir()
        return self

    def __exit__(self, *_):
        shutil.rmtree(self.folder)

    def timed(self, label, *command):
        return self.bench.measure(label, self.source, *command, slow=True)

    def calibrate(self, label, chunks, *arguments):
        command = [*self.bench.ours("quantize"), "--force", "--calibrate", "default", "--chunks", chunks, self.source]
        return self.timed(f"ingot-quantize {label}, {chunks} chunks", *command, *arguments)

    def peer(self, program):
        return [self.bench.peer("llama.cpp", program), "-t", self.bench.threads]

    def default_chunks(self):
        plan = ingot("quantize", "--dry-run", "--calibrate", "default", self.source, self.bench.out, "Q4_K_M")
        print(f"  --dry-run estimates {plan['calibration']}")
        return plan["calibration"]["tokens"] // plan["calibration"]["context"]

    def stock_klds(self, model):
        """By llama-perplexity, for each text."""
        klds = {}
        for name, text in self.texts.items():
            logits = self.folder / f"{name}.logits"
            scoring = ["-f", text, "--chunks", SCORED_CHUNKS, "--kl-divergence-base", logits]
            if not logits.exists():
                run(*self.peer("perplexity"), "-m", self.floats, *scoring)
            done = run(*self.peer("perplexity"), "-m", model, *scoring, "--kl-divergence")
            klds[name] = float(re.search(rb"Mean +KLD: +(\S+)", done.stdout + done.stderr)[1])
        return klds

    def own_klds(self, *models):
        """By ingot-perplexity: for each -m among the arguments, for each text."""
        by_text = {}
        for name, text in self.texts.items():
            results = ingot("perplexity", *models, "--reference", self.source, "-f", text, "--chunks", SCORED_CHUNKS)
            by_text[name] = [result["kld_mean"] for result in (results if isinstance(results, list) else [results])]
        return [dict(zip(by_text, klds, strict=True)) for klds in zip(*by_text.values(), strict=True)]

    def compare(self, label, ours, theirs, high):
        for name in self.texts:
            ratio = ours[name] / theirs[name]
            self.bench.compare(f"{self.name} {label}, {name}: KL over {theirs[name]:.4f}", ratio, high=high)

    def gguf(self):
        chunks, imatrix = self.default_chunks(), self.folder / "imatrix.gguf"
        ours, theirs = self.folder / "ours.gguf", self.folder / "theirs.gguf"
        script = self.bench.peers["llama.cpp"] / "convert_hf_to_gguf.py"
        measuring = ["-m", self.floats, "-f", DEFAULT_TEXT, "--chunks", chunks, "--no-ppl", "-o"]
        convert = self.timed(script.name, sys.executable, script, self.source, "--outfile", self.floats)
        measure = self.timed(f"llama.cpp imatrix, {chunks} chunks", *self.peer("imatrix"), *measuring, imatrix)
        own = self.timed("ingot-imatrix", *self.bench.ours("imatrix"), *measuring, self.bench.out)
        self.bench.compare("imatrix speed over llama.cpp's", measure.seconds / own.seconds, low=2)

        for mix in self.bench.options.types or MIXES:
            command = [self.bench.peer("llama.cpp", "quantize"), "--imatrix", imatrix, self.floats, theirs, mix]
            quantize = self.timed(f"llama.cpp quantize {mix}", *command, self.bench.threads)
            timing, baseline = self.calibrate(mix, chunks, ours, mix), self.stock_klds(theirs)
            pipeline = convert.seconds + measure.seconds + quantize.seconds
            self.bench.compare(f"{self.name} {mix} speed over the peer's three steps", pipeline / timing.seconds, low=1)
            self.bench.compare(f"{self.name} {mix} memory, MB", timing.megabytes, high=2000)
            self.compare(mix, self.stock_klds(ours), baseline, 0.65 if self.is_moe else 0.5)

    def prepare_floats(self, chunks):
        """Returns an importance matrix for both quantizers."""
        imatrix = self.folder / "imatrix.gguf"
        ingot("convert", self.source, self.floats)
        ingot("imatrix", "-m", self.floats, "-f", "default", "--chunks", chunks, "--no-ppl", "-o", imatrix)
        return imatrix

    def quantize_beside_peer(self, label, arguments, mix):
        """Returns our file and the peer's."""
        ours, theirs = self.folder / "ours.gguf", self.folder / "theirs.gguf"
        command = [self.bench.peer("llama.cpp", "quantize"), *arguments, theirs, mix, self.bench.threads]
        peer = self.timed(f"llama.cpp quantize {label}", *command)
        own = self.timed(f"ingot-quantize {label}", *self.bench.ours("quantize"), "--force", *arguments, ours, mix)
        self.bench.compare(f"{self.name} {label} speed over llama.cpp's", peer.seconds / own.seconds, low=10)
        return ours, theirs

    def sizes(self):
        chunks, ours, theirs = self.default_chunks(), self.folder / "ours.gguf", self.folder / "theirs.gguf"
        imatrix = self.prepare_floats(chunks)
        for mix in self.bench.options.types or SIZES:
            run(self.bench.peer("llama.cpp", "quantize"), "--imatrix", imatrix, self.floats, theirs, mix)
            self.calibrate(f"at the size of {mix}", chunks, ours, "--target-size", theirs.stat().st_size)
            self.bench.compare("share of the size", ours.stat().st_size / theirs.stat().st_size, low=0.99)
            self.compare(f"size of {mix}", self.stock_klds(ours), self.stock_klds(theirs), 0.45 if self.is_moe else 0.4)

    def lowbit(self):
        chunks, mixes = self.default_chunks(), self.bench.options.types or LOW_BIT_MIXES
        imatrix, fitted = self.prepare_floats(chunks), self.folder / "fitted"
        self.calibrate(",".join(mixes), chunks, fitted, ",".join(mixes))
        for mix in mixes:
            ours, theirs = self.quantize_beside_peer(mix, ["--imatrix", imatrix, self.floats], mix)
            baseline = self.stock_klds(theirs)
            self.compare(f"{mix} with the imatrix", self.stock_klds(ours), baseline, 1)
            self.compare(f"{mix} calibrated", self.stock_klds(*fitted.glob(f"*-{mix}.gguf")), baseline, 0.6)

    def lattices(self):
        """Every matrix but the head in one type; then the demo model, where start-up is most of the peer's time."""
        imatrix = self.prepare_floats(SHORT_CHUNKS)
        self.texts = {name: self.texts[name] for name in ["wiki", "code"]}
        for name in LATTICES:
            arguments = ["--imatrix", imatrix, "--output-tensor-type", "q8_0", "--tensor-type", f"blk={name}"]
            ours, theirs = self.quantize_beside_peer(name, [*arguments, self.floats], "Q4_K_M")
            self.compare(name, *self.own_klds("-m", ours, "-m", theirs), 1)
        ingot("convert", "--force", TINY, self.floats)
        ingot("imatrix", "--force", "-m", self.floats, "-f", SAMPLE, "--no-ppl", "-o", imatrix)
        for mix in ["IQ1_S", "IQ2_M"]:
            self.quantize_beside_peer(f"{mix} of the demo model", ["--imatrix", imatrix, self.floats], mix)

    def amx(self):
        ours, theirs = self.folder / "ours", self.folder / "theirs"
        round_as_ktransformers(self.source, theirs)
        self.calibrate("AMXINT4", self.default_chunks(), ours, "AMXINT4")
        found, baseline = (self.own_klds("-m", self.source, "--experts", folder)[0] for folder in [ours, theirs])
        self.compare("AMXINT4", found, baseline, 0.3)

    def w4a16(self):
        """SmolLM2's width of 576 needs groups of 64, and Marlin does not run its attention."""
        ours, theirs = self.folder / "ours", self.folder / "theirs"
        group, left = (128, []) if self.is_moe else (64, ["re:.*self_attn.*"])
        options = ["--group-size", group, "--gptq", DEFAULT_TEXT, "--chunks", SHORT_CHUNKS, "--ignore", *left]
        peer = self.timed("llm-compressor GPTQ", *llm_compressor(self.source, theirs, *options))
        timing = self.calibrate("W4A16", SHORT_CHUNKS, ours, "W4A16", "--group-size", group)
        self.bench.compare(f"{self.name} W4A16 speed over llm-compressor's", peer.seconds / timing.seconds, low=3)
        self.compare("W4A16", *self.own_klds("-m", ours, "-m", theirs), 0.8)

    def ablation(self):
        """Each step beside our own importance matrix alone, in Q4_0."""
        imatrix, baseline = self.folder / "imatrix.gguf", self.folder / "baseline.gguf"
        ingot("imatrix", "-m", self.source, "-f", "default", "--chunks", SHORT_CHUNKS, "--no-ppl", "-o", imatrix)
        ingot("quantize", "--imatrix", imatrix, self.source, baseline, "Q4_0")
        steps = {
            "2,048 tokens": (4, []),
            "feedback": (SHORT_CHUNKS, ["--no-drift"]),
            "feedback and drift": (SHORT_CHUNKS, []),
            "feedback, drift and folds": (SHORT_CHUNKS, ["--fold-scales"]),
        }
        models = ["-m", baseline, "-m", self.folder / "folds.gguf"]
        ingot("quantize", "--imatrix", imatrix, "--fold-scales", self.source, models[-1], "Q4_0")
        for number, (label, (chunks, options)) in enumerate(steps.items()):
            models += ["-m", self.folder / f"{number}.gguf"]
            self.calibrate(label, chunks, models[-1], "Q4_0", *options)
        baseline, *others = self.own_klds(*models)
        for label, klds in zip(["folds", *steps], others, strict=True):
            self.compare(label, klds, baseline, 1)


CASES = {
    f"{part}-{name}": (name, part)
    for name in ["smollm2", "granite"]
    for part in ["gguf", "sizes", "lowbit", "amx", "w4a16", "ablation"]
    if (name, part) != ("smollm2", "amx")
} | {"lattices": ("gpt2", "lattices")}


def run_calibration_case(bench, case):
    name, part = CASES[case]
    print(f"{name}, calibrated: {part}")
    with Calibrations(bench, name) as calibrations:
        getattr(calibrations, part)()
