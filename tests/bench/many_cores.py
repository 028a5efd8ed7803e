"""What limits each command on more cores than this machine has, by the model in many_cores.c."""

from dataclasses import dataclass

from harness import BUILD, WIKI, run, tool
from seeded_shapes import seeded_model

CORES = [32, 200]
SHOWN_REGIONS = 3


@dataclass
class Region:
    address: str
    work: float
    elapsed: float
    locked: float
    barriers: int

    def name(self, program):
        if self.address == "0":
            return "serial code"
        return run("addr2line", "--functions", "--exe", program, self.address).stdout.decode().split(".")[0].split()[0]


def model(label, cores, name, *arguments):
    done = run("env", f"LD_PRELOAD={BUILD / 'tests/many_cores.so'}", tool(name), "-t", cores, *arguments)
    lines = [line.split() for line in done.stderr.decode().splitlines() if line.startswith("span ")]
    regions = [Region(line[1], *map(float, line[2:5]), int(line[5])) for line in lines]
    work, elapsed = sum(region.work for region in regions), sum(region.elapsed for region in regions)
    print(
        f"  {label:<28}{cores:4} cores: {work:6.1f} s of work, {regions[0].work / work:6.2%} serial,"
        f" {sum(region.locked for region in regions) / work:6.2%} locked,"
        f" {sum(region.barriers for region in regions):6} barriers, {work / elapsed:5.1f} times as fast",
        flush=True,
    )
    for region in sorted(regions, key=lambda region: region.work / cores - region.elapsed)[:SHOWN_REGIONS]:
        share, gain = region.elapsed / elapsed, region.work / max(region.elapsed, 1e-6)
        print(f"      {region.name(tool(name)):<24}{share:4.0%} of the time, {gain:5.1f} times as fast")


def many_cores(bench):
    print("Modelled on many cores:")
    source, quantized = seeded_model("moe"), bench.scratch / "quantized.gguf"
    layer = seeded_model("moe", num_hidden_layers=1)
    scoring = ["-f", WIKI, "--chunks", 16]
    jobs = {
        "convert": ["convert", "--force", source, bench.out],
        "quantize Q4_K_M": ["quantize", "--force", source, quantized, "Q4_K_M"],
        "quantize AMXINT4": ["quantize", "--force", source, bench.folder, "AMXINT4"],
        "inspect --against": ["inspect", quantized, "--against", source],
        "perplexity": ["perplexity", "-m", quantized, *scoring],
        "imatrix": ["imatrix", "--force", "-m", quantized, *scoring, "-o", bench.out],
        "calibration, 1 layer": [
            "quantize",
            "--force",
            "--calibrate",
            "default",
            "--chunks",
            16,
            layer,
            bench.out,
            "Q4_0",
        ],
    }
    for label, command in jobs.items():
        for cores in CORES:
            model(label, cores, *command)
