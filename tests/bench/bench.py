"""Times each command beside natively built peers, in one run and with a warm page cache.

Every job reports its median wall time and its peak resident size. The peers' folders are source trees with a `build`.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from functools import partial
from pathlib import Path

from calibration_case import CASES, run_calibration_case
from deepseek_case import save_deepseek_v3
from family_cases import FAMILIES, save_family
from harness import CACHE, CALIBRATION, REAL_MODELS, WIKI, Timing, download, llm_compressor, run, time_once, tool
from standard_case import standard_case


def warm(path):
    for file in [path] if path.is_file() else path.glob("*.safetensors"):
        run("dd", f"if={file}", "of=/dev/null", "bs=8M")


def forced(options):
    return ["--isa", options.isa] if options.isa else []


class Bench:
    def __init__(self, options, scratch):
        self.options, self.scratch, self.threads = options, scratch, options.threads
        self.out, self.folder = scratch / "out.gguf", scratch / "out"
        self.peers = {name: folder for name, folder in [("llama.cpp", options.llama_cpp), ("ik", options.ik)] if folder}
        self.missed = []

    def ours(self, name):
        return [tool(name), *forced(self.options), "-t", self.threads]

    def peer(self, name, program):
        return self.peers[name] / "build/bin" / f"llama-{program}"

    def measure(self, label, source, *command, slow=False):
        warm(source)
        timings = []
        for _ in range(1 if slow else self.options.repeats):
            self.out.unlink(missing_ok=True)
            shutil.rmtree(self.folder, ignore_errors=True)
            timings.append(time_once(command))
        timing = Timing(statistics.median(t.seconds for t in timings), max(t.megabytes for t in timings))
        spread = f"{min(t.seconds for t in timings):.2f} to {max(t.seconds for t in timings):.2f}"
        print(f"  {label:<52}{timing.seconds:8.2f} s {timing.megabytes:6.0f} MB  ({spread})", flush=True)
        return timing

    def measure_peer(self, label, *arguments, slow=False):
        """Returns None if the peer cannot handle the model."""
        try:
            return self.measure(label, *arguments, slow=slow)
        except RuntimeError:
            print(f"  {label} fails on this model")
            return None

    def compare(self, label, value, low=None, high=None, judged=True):
        met = (low is None or value >= low) and (high is None or value <= high)
        target = f"at least {low}" if high is None else f"at most {high}"
        print(
            f"    {label}: {value:.2f}" + (f" ({target}: {'met' if met else 'MISSED'})" if judged else ""), flush=True
        )
        if judged and not met:
            self.missed.append(label)

    def copy(self, path):
        return self.measure("dd bs=8M conv=fsync", path, "dd", f"if={path}", f"of={self.out}", "bs=8M", "conv=fsync")

    def convert(self, folder, floats, judged):
        ours = self.measure("ingot-convert", folder, *self.ours("convert"), folder, self.out)
        self.out.replace(floats)
        copy = self.copy(floats)
        self.compare("conversion time over a copy's", ours.seconds / copy.seconds, high=1.3, judged=judged)
        self.compare("conversion memory, MB", ours.megabytes, high=256, judged=judged)
        if "llama.cpp" not in self.peers:
            return None
        script = self.peers["llama.cpp"] / "convert_hf_to_gguf.py"
        return self.measure_peer(script.name, folder, sys.executable, script, folder, "--outfile", self.out, slow=True)

    def quantize(self, floats, mix, options, judged):
        """Returns the peers' timings."""
        label, arguments = " ".join([mix, *options[:1]]), [*options, floats, self.out, mix, self.threads]
        ours = self.measure(f"ingot-quantize {label}", floats, *self.ours("quantize"), *arguments)
        theirs = {
            name: self.measure(f"{name} quantize {label}", floats, self.peer(name, "quantize"), *arguments, slow=True)
            for name in self.peers
        }
        if theirs:
            fastest = min(timing.seconds for timing in theirs.values())
            self.compare(f"{label} speed over the faster peer's", fastest / ours.seconds, low=10, judged=judged)
        self.compare(f"{label} memory, MB", ours.megabytes, high=256, judged=judged)
        return theirs

    def make_imatrix(self, model):
        """In the legacy format, which both peers read."""
        path = self.scratch / "imatrix.dat"
        options = ["--output-format", "dat", "--chunks", 4, "--no-ppl", "-t", self.threads]
        run(self.peer("llama.cpp", "imatrix"), "-m", model, "-f", CALIBRATION, "-o", path, *options)
        return path

    def imatrix(self, folder, floats, judged):
        for extra in [[], ["--no-ppl"]]:
            label = " ".join(["imatrix", *extra])
            arguments = ["-f", CALIBRATION, "-o", self.out, "-c", 512, "--chunks", 16, "-t", self.threads, *extra]
            ours = self.measure(f"ingot-{label}", floats, *self.ours("imatrix"), "-m", floats, *arguments)
            command = [*self.ours("imatrix"), "-m", folder, *arguments]
            direct = self.measure(f"ingot-{label} from the checkpoint", folder, *command)
            self.compare(f"{label} memory, MB", max(ours.megabytes, direct.megabytes), high=1000, judged=judged)
            for name in self.peers:
                command = [self.peer(name, "imatrix"), "-m", floats, *arguments]
                if theirs := self.measure_peer(f"{name} {label}", floats, *command, slow=True):
                    low = 2 if name == "llama.cpp" else 1
                    self.compare(f"{label} speed over {name}'s", theirs.seconds / ours.seconds, low=low, judged=judged)

    def imatrices(self):
        for name in REAL_MODELS:
            print(f"{name}, importance matrices:")
            folder, floats = download(name), self.scratch / "floats.gguf"
            run(*self.ours("convert"), "--force", folder, floats)
            self.imatrix(folder, floats, judged=name == "granite")
            floats.unlink()

    def perplexity(self, model, mix, judged):
        arguments = ["-m", model, "-f", WIKI, "-c", 512, "--chunks", 8, "-t", self.threads]
        ours = self.measure(f"ingot-perplexity {mix}", model, *self.ours("perplexity"), *arguments)
        for name in self.peers:
            theirs = self.measure_peer(f"{name} perplexity {mix}", model, self.peer(name, "perplexity"), *arguments)
            if not theirs:
                continue
            low = 2 if name == "llama.cpp" else 1
            self.compare(f"{mix} perplexity speed over {name}'s", theirs.seconds / ours.seconds, low=low, judged=judged)
        self.compare(f"{mix} perplexity memory, MB", ours.megabytes, high=512, judged=judged)

    def model(self, name):
        print(f"{name}:")
        folder, judged = (standard_case(), True) if name == "standard" else (download(name), False)
        floats, quantized = self.scratch / "floats.gguf", self.scratch / "quantized.gguf"
        their_convert = self.convert(folder, floats, judged)

        for mix in self.options.types or ["Q4_K_M"]:
            judged_mix = judged and mix == "Q4_K_M"
            theirs = self.quantize(floats, mix, [], judged_mix)
            command = [*self.ours("quantize"), folder, self.out, mix, self.threads]
            direct = self.measure(f"ingot-quantize {mix} from the checkpoint", folder, *command)
            self.out.replace(quantized)
            if their_convert:
                both = their_convert.seconds + theirs["llama.cpp"].seconds
                self.compare("speed over convert and quantize", both / direct.seconds, low=15, judged=judged_mix)
            if "llama.cpp" in self.peers and judged_mix:
                self.quantize(floats, mix, ["--imatrix", self.make_imatrix(quantized)], judged_mix)
            self.perplexity(quantized, mix, judged_mix)

    def folders(self):
        print("standard, as expert folders and packed checkpoints:")
        source, floats = standard_case(), self.scratch / "copied.gguf"
        run(*self.ours("convert"), source, floats)
        copy = self.copy(floats)
        floats.unlink()
        peer = self.measure("llm-compressor W4A16", source, *llm_compressor(source, self.folder, "--model-free"))
        for name in ["AMXINT4", "AMXINT8", "GPTQ_INT4", "RAWINT4", "W8A16", "W4A16", "FP8", "MARLIN"]:
            ours = self.measure(f"ingot-quantize {name}", source, *self.ours("quantize"), source, self.folder, name)
            self.compare(f"{name} time over a copy's", ours.seconds / copy.seconds, high=2)
            self.compare(f"{name} memory, MB", ours.megabytes, high=256)
            if name == "W4A16":
                self.compare("W4A16 speed over llm-compressor's", peer.seconds / ours.seconds, low=5)
            if name in ["W4A16", "FP8", "MARLIN"]:
                self.from_packed(name)

    def from_packed(self, name):
        packed = self.folder.rename(self.scratch / name)
        for target in ["COPY", "Q4_K_M"]:
            self.measure(f"ingot-quantize {name} to {target}", packed, *self.ours("quantize"), packed, self.out, target)
        command = [*self.ours("perplexity"), "-m", packed, "-f", WIKI, "--chunks", 8]
        self.measure(f"ingot-perplexity {name}", packed, *command)
        shutil.rmtree(packed)

    def deepseek(self):
        print("DeepSeek-V3's shapes, in FP8:")
        whole, layer, model = self.scratch / "whole", self.scratch / "layer", self.scratch / "layer.gguf"
        save_deepseek_v3(whole)
        for target in ["Q4_K_M", "AMXINT4", "W4A16"]:
            command = [*self.ours("quantize"), "--dry-run", whole, target]
            plan = self.measure(f"ingot-quantize --dry-run {target}", whole / "config.json", *command)
            self.compare(f"{target} planning time, s", plan.seconds, high=2)
        shutil.rmtree(whole)

        save_deepseek_v3(layer, one_moe_layer=True)
        for target, out in [("AMXINT4", self.folder), ("Q4_K_M", self.out)]:
            command = [*self.ours("quantize"), layer, out, target]
            timing = self.measure(f"ingot-quantize {target}, one MoE layer", layer, *command, slow=True)
            self.compare(f"{target} memory, MB", timing.megabytes, high=512)
        self.out.replace(model)
        for label, path in [("FP8", layer), ("Q4_K_M", model)]:
            command = [*self.ours("perplexity"), "-m", path, "-f", WIKI, "--chunks", 2]
            timing = self.measure(f"ingot-perplexity {label}, 2 chunks", path, *command, slow=True)
            self.compare(f"{label} perplexity memory, MB", timing.megabytes, high=2000)
        shutil.rmtree(layer)
        for name in self.peers:
            command = [self.peer(name, "perplexity"), "-m", model, "-f", WIKI, "--chunks", 2, "-t", self.threads]
            self.measure_peer(f"{name} perplexity Q4_K_M, 2 chunks", model, *command, slow=True)
        model.unlink()

    def families(self):
        """A few layers of each kind of mixer, at published sizes."""
        for name, (family, settings) in FAMILIES.items():
            print(f"{name}:")
            folder, model = self.scratch / "family", self.scratch / "family.gguf"
            save_family(folder, family, settings)
            run(*self.ours("convert"), "--force", folder, model)
            self.quantize(model, "Q4_K_M", [], judged=False)
            self.measure(
                "ingot-quantize from the checkpoint", folder, *self.ours("quantize"), folder, self.out, "Q4_K_M"
            )
            self.out.replace(model)
            self.perplexity(model, "Q4_K_M", judged=False)
            shutil.rmtree(folder)

    def depth(self):
        """Memory must not grow with the number of layers."""
        print("standard, with 2 and with 6 layers:")
        peaks = []
        for layers in [2, 6]:
            folder, model = standard_case(layers), self.scratch / "deep.gguf"
            quantize = self.measure(
                f"ingot-quantize, {layers}", folder, *self.ours("quantize"), folder, self.out, "Q4_K_M"
            )
            self.out.replace(model)
            command = [*self.ours("perplexity"), "-m", model, "-f", WIKI, "--chunks", 8]
            peaks.append((quantize.megabytes, self.measure(f"ingot-perplexity, {layers}", model, *command).megabytes))
        self.compare("quantize memory at 6 layers over 2", peaks[1][0] / peaks[0][0], high=1.1)
        self.compare("perplexity memory at 6 layers over 2", peaks[1][1] / peaks[0][1], high=1.1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-cpp", type=Path)
    parser.add_argument("--ik", type=Path)
    parser.add_argument(
        "--cases",
        nargs="+",
        default=["standard", "folders", "depth", "deepseek", "families", "imatrices", *REAL_MODELS],
        help="these take hours in all, and run only when named: " + " ".join(CASES),
    )
    parser.add_argument("--types", nargs="+", help="in place of a case's own mixes")
    parser.add_argument("--isa", help="force our instruction set; the peers run as they were built")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    if not shutil.which("time"):
        sys.exit("GNU time is needed: apt-get install time")

    print(run(tool("quantize"), *forced(options), "--version").stdout.decode().strip(), f"on {options.threads} threads")
    CACHE.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=CACHE) as scratch:
        bench = Bench(options, Path(scratch))
        special = {name: getattr(bench, name) for name in ["depth", "folders", "deepseek", "families", "imatrices"]}
        special |= {case: partial(run_calibration_case, bench, case) for case in CASES}
        for case in options.cases:
            special[case]() if case in special else bench.model(case)
    print("Missed: " + "; ".join(bench.missed) if bench.missed else "Every target that was measured is met.")


if __name__ == "__main__":
    main()
