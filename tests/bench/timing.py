"""Runs and times commands, and keeps the targets that were missed."""

import shutil
import statistics

from harness import Timing, run, time_once, tool


def set_cache(path, cold):
    """Reads the weights into the page cache, or drops them from it."""
    for file in [path] if path.is_file() else path.glob("*.safetensors"):
        run("sync", file)
        run("dd", f"if={file}", "of=/dev/null", *(["iflag=nocache", "count=0"] if cold else ["bs=8M"]))


def forced(options):
    return ["--isa", options.isa] if options.isa else []


class Bench:
    def __init__(self, options, scratch):
        self.options, self.scratch, self.threads = options, scratch, options.threads
        self.out, self.folder = scratch / "out.gguf", scratch / "out"
        self.peers = {name: folder for name, folder in [("llama.cpp", options.llama_cpp), ("ik", options.ik)] if folder}
        self.cold = False
        self.missed = []

    def ours(self, name):
        return [tool(name), *forced(self.options), "-t", self.threads]

    def peer(self, name, program):
        return self.peers[name] / "build/bin" / f"llama-{program}"

    def measure(self, label, source, *command, slow=False):
        timings = []
        for _ in range(1 if slow else self.options.repeats):
            self.out.unlink(missing_ok=True)
            shutil.rmtree(self.folder, ignore_errors=True)
            set_cache(source, self.cold)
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
