"""Real models, and llama.cpp's own files made from them."""

import os
from pathlib import Path

import pytest
from harness import CACHE, CALIBRATION, ORACLE, REAL_MODELS, download, ingot, run

# The pinned llama.cpp is built without AVX2. A native build, if one is given, does the same work far sooner.
NATIVE = os.environ.get("INGOT_LLAMA_CPP")
PEER = Path(NATIVE) / "build/bin" if NATIVE else ORACLE
THREADS = len(os.sched_getaffinity(0))


class RealModel:
    def __init__(self, name, scratch):
        self.name, self.folder, self.scratch = name, download(name), scratch
        self.floats = scratch / "floats.gguf"
        ingot("convert", self.folder, self.floats)

    def peer(self, program, *arguments):
        done = run(PEER / f"llama-{program}", *arguments)
        return (done.stdout + done.stderr).decode(errors="replace")

    def kept(self, suffix, make):
        """The peer's files take most of the time and do not depend on our quantizer, so they are made once."""
        path = CACHE / "acceptance" / f"{self.name}-{suffix}.gguf"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            make(path.with_suffix(".new.gguf"))
            path.with_suffix(".new.gguf").rename(path)
        return path

    def imatrix_options(self, wanted):
        options = ["-m", self.floats, "-f", CALIBRATION, "--chunks", 32, "--no-ppl", "-t", THREADS]
        return (
            ["--imatrix", self.kept("imatrix", lambda out: self.peer("imatrix", *options, "-o", out))] if wanted else []
        )

    def quantized_by_peer(self, mix, with_imatrix):
        options = self.imatrix_options(with_imatrix)
        return self.kept(
            mix + "-im" * with_imatrix, lambda out: self.peer("quantize", *options, self.floats, out, mix, THREADS)
        )

    def quantized(self, mix, with_imatrix=False):
        path = self.scratch / f"{mix}{'-im' * with_imatrix}.gguf"
        ingot("quantize", "--force", *self.imatrix_options(with_imatrix), self.folder, path, mix)
        return path


@pytest.fixture(scope="session", params=REAL_MODELS)
def model(request, tmp_path_factory):
    real = RealModel(request.param, tmp_path_factory.mktemp(request.param))
    yield real
    for file in real.scratch.iterdir():
        file.unlink()
