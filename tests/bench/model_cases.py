"""The main jobs on the standard case, on published models and on their shapes."""

import shutil
import sys

from deepseek_case import save_deepseek_v3
from family_cases import FAMILIES, save_family
from harness import CALIBRATION, REAL_MODELS, WIKI, download, llm_compressor, run
from standard_case import standard_case


def convert(bench, folder, floats, judged):
    ours = bench.measure("ingot-convert", folder, *bench.ours("convert"), folder, bench.out)
    bench.out.replace(floats)
    copy = bench.copy(floats)
    bench.compare("conversion time over a copy's", ours.seconds / copy.seconds, high=1.3, judged=judged)
    bench.compare("conversion memory, MB", ours.megabytes, high=256, judged=judged)
    if "llama.cpp" not in bench.peers:
        return None
    script = bench.peers["llama.cpp"] / "convert_hf_to_gguf.py"
    return bench.measure_peer(script.name, folder, sys.executable, script, folder, "--outfile", bench.out, slow=True)


def quantize(bench, floats, mix, options, judged):
    """Returns the peers' timings."""
    label, arguments = " ".join([mix, *options[:1]]), [*options, floats, bench.out, mix, bench.threads]
    ours = bench.measure(f"ingot-quantize {label}", floats, *bench.ours("quantize"), *arguments)
    theirs = {
        name: bench.measure(f"{name} quantize {label}", floats, bench.peer(name, "quantize"), *arguments, slow=True)
        for name in bench.peers
    }
    if theirs:
        fastest = min(timing.seconds for timing in theirs.values())
        bench.compare(f"{label} speed over the faster peer's", fastest / ours.seconds, low=10, judged=judged)
    bench.compare(f"{label} memory, MB", ours.megabytes, high=256, judged=judged)
    return theirs


def make_imatrix(bench, model):
    """In the legacy format, which both peers read."""
    path = bench.scratch / "imatrix.dat"
    options = ["--output-format", "dat", "--chunks", 4, "--no-ppl", "-t", bench.threads]
    run(bench.peer("llama.cpp", "imatrix"), "-m", model, "-f", CALIBRATION, "-o", path, *options)
    return path


def imatrix(bench, folder, floats, judged):
    for extra in [[], ["--no-ppl"]]:
        label = " ".join(["imatrix", *extra])
        arguments = ["-f", CALIBRATION, "-o", bench.out, "-c", 512, "--chunks", 16, "-t", bench.threads, *extra]
        ours = bench.measure(f"ingot-{label}", floats, *bench.ours("imatrix"), "-m", floats, *arguments)
        command = [*bench.ours("imatrix"), "-m", folder, *arguments]
        direct = bench.measure(f"ingot-{label} from the checkpoint", folder, *command)
        bench.compare(f"{label} memory, MB", max(ours.megabytes, direct.megabytes), high=1000, judged=judged)
        for name in bench.peers:
            command = [bench.peer(name, "imatrix"), "-m", floats, *arguments]
            if theirs := bench.measure_peer(f"{name} {label}", floats, *command, slow=True):
                low = 2 if name == "llama.cpp" else 1
                bench.compare(f"{label} speed over {name}'s", theirs.seconds / ours.seconds, low=low, judged=judged)


def imatrices(bench):
    for name in REAL_MODELS:
        print(f"{name}, importance matrices:")
        folder, floats = download(name), bench.scratch / "floats.gguf"
        run(*bench.ours("convert"), "--force", folder, floats)
        imatrix(bench, folder, floats, judged=name == "granite")
        floats.unlink()


def perplexity(bench, model, mix, judged):
    arguments = ["-m", model, "-f", WIKI, "-c", 512, "--chunks", 8, "-t", bench.threads]
    ours = bench.measure(f"ingot-perplexity {mix}", model, *bench.ours("perplexity"), *arguments)
    for name in bench.peers:
        theirs = bench.measure_peer(f"{name} perplexity {mix}", model, bench.peer(name, "perplexity"), *arguments)
        if not theirs:
            continue
        low = 2 if name == "llama.cpp" else 1
        bench.compare(f"{mix} perplexity speed over {name}'s", theirs.seconds / ours.seconds, low=low, judged=judged)
    bench.compare(f"{mix} perplexity memory, MB", ours.megabytes, high=512, judged=judged)


def model(bench, name):
    print(f"{name}:")
    folder, judged = (standard_case(), True) if name == "standard" else (download(name), False)
    floats, quantized = bench.scratch / "floats.gguf", bench.scratch / "quantized.gguf"
    their_convert = convert(bench, folder, floats, judged)

    for mix in bench.options.types or ["Q4_K_M"]:
        judged_mix = judged and mix == "Q4_K_M"
        theirs = quantize(bench, floats, mix, [], judged_mix)
        command = [*bench.ours("quantize"), folder, bench.out, mix, bench.threads]
        direct = bench.measure(f"ingot-quantize {mix} from the checkpoint", folder, *command)
        bench.out.replace(quantized)
        if their_convert:
            both = their_convert.seconds + theirs["llama.cpp"].seconds
            bench.compare("speed over convert and quantize", both / direct.seconds, low=15, judged=judged_mix)
        if "llama.cpp" in bench.peers and judged_mix:
            quantize(bench, floats, mix, ["--imatrix", make_imatrix(bench, quantized)], judged_mix)
        perplexity(bench, quantized, mix, judged_mix)


def folders(bench):
    print("standard, as expert folders and packed checkpoints:")
    source, floats = standard_case(), bench.scratch / "copied.gguf"
    run(*bench.ours("convert"), source, floats)
    copy = bench.copy(floats)
    floats.unlink()
    peer = bench.measure("llm-compressor W4A16", source, *llm_compressor(source, bench.folder, "--model-free"))
    for name in ["AMXINT4", "AMXINT8", "GPTQ_INT4", "RAWINT4", "W8A16", "W4A16", "FP8", "MARLIN"]:
        ours = bench.measure(f"ingot-quantize {name}", source, *bench.ours("quantize"), source, bench.folder, name)
        bench.compare(f"{name} time over a copy's", ours.seconds / copy.seconds, high=2)
        bench.compare(f"{name} memory, MB", ours.megabytes, high=256)
        if name == "W4A16":
            bench.compare("W4A16 speed over llm-compressor's", peer.seconds / ours.seconds, low=5)
        if name in ["W4A16", "FP8", "MARLIN"]:
            from_packed(bench, name)


def from_packed(bench, name):
    packed = bench.folder.rename(bench.scratch / name)
    for target in ["COPY", "Q4_K_M"]:
        bench.measure(f"ingot-quantize {name} to {target}", packed, *bench.ours("quantize"), packed, bench.out, target)
    command = [*bench.ours("perplexity"), "-m", packed, "-f", WIKI, "--chunks", 8]
    bench.measure(f"ingot-perplexity {name}", packed, *command)
    shutil.rmtree(packed)


def deepseek(bench):
    print("DeepSeek-V3's shapes, in FP8:")
    whole, layer, model = bench.scratch / "whole", bench.scratch / "layer", bench.scratch / "layer.gguf"
    save_deepseek_v3(whole)
    for target in ["Q4_K_M", "AMXINT4", "W4A16"]:
        command = [*bench.ours("quantize"), "--dry-run", whole, target]
        plan = bench.measure(f"ingot-quantize --dry-run {target}", whole / "config.json", *command)
        bench.compare(f"{target} planning time, s", plan.seconds, high=2)
    shutil.rmtree(whole)

    save_deepseek_v3(layer, one_moe_layer=True)
    for target, out in [("AMXINT4", bench.folder), ("Q4_K_M", bench.out)]:
        command = [*bench.ours("quantize"), layer, out, target]
        timing = bench.measure(f"ingot-quantize {target}, one MoE layer", layer, *command, slow=True)
        bench.compare(f"{target} memory, MB", timing.megabytes, high=512)
    bench.out.replace(model)
    for label, path in [("FP8", layer), ("Q4_K_M", model)]:
        command = [*bench.ours("perplexity"), "-m", path, "-f", WIKI, "--chunks", 2]
        timing = bench.measure(f"ingot-perplexity {label}, 2 chunks", path, *command, slow=True)
        bench.compare(f"{label} perplexity memory, MB", timing.megabytes, high=2000)
    shutil.rmtree(layer)
    for name in bench.peers:
        command = [bench.peer(name, "perplexity"), "-m", model, "-f", WIKI, "--chunks", 2, "-t", bench.threads]
        bench.measure_peer(f"{name} perplexity Q4_K_M, 2 chunks", model, *command, slow=True)
    model.unlink()


def families(bench):
    """A few layers of each kind of mixer, at published sizes."""
    for name, (family, settings) in FAMILIES.items():
        print(f"{name}:")
        folder, model = bench.scratch / "family", bench.scratch / "family.gguf"
        save_family(folder, family, settings)
        run(*bench.ours("convert"), "--force", folder, model)
        quantize(bench, model, "Q4_K_M", [], judged=False)
        bench.measure(
            "ingot-quantize from the checkpoint", folder, *bench.ours("quantize"), folder, bench.out, "Q4_K_M"
        )
        bench.out.replace(model)
        perplexity(bench, model, "Q4_K_M", judged=False)
        shutil.rmtree(folder)


def depth(bench):
    """Memory must not grow with the number of layers."""
    print("standard, with 2 and with 6 layers:")
    peaks = []
    for layers in [2, 6]:
        folder, model = standard_case(layers), bench.scratch / "deep.gguf"
        quantize = bench.measure(
            f"ingot-quantize, {layers}", folder, *bench.ours("quantize"), folder, bench.out, "Q4_K_M"
        )
        bench.out.replace(model)
        command = [*bench.ours("perplexity"), "-m", model, "-f", WIKI, "--chunks", 8]
        peaks.append((quantize.megabytes, bench.measure(f"ingot-perplexity, {layers}", model, *command).megabytes))
    bench.compare("quantize memory at 6 layers over 2", peaks[1][0] / peaks[0][0], high=1.1)
    bench.compare("perplexity memory at 6 layers over 2", peaks[1][1] / peaks[0][1], high=1.1)
