"""The package, a clone and a build for Arm, each in a copy of a clean Debian root. These need root."""

import filecmp
import json
import shutil

import pytest
from conftest import THREADS
from harness import BUILD, ROOT, SAMPLE, TINY, ingot, run

SUITE = "testing"  # its compiler is GCC 16
ARM_PACKAGES = ["libjansson", "libpcre2", "libxxhash", "libyaml", "zlib1g", "libssl", "libcmocka"]
ARM_TESTS = ["common", "layout", "solver", "backend", "feedback"]
MAIN_JOB = f"ingot-quantize {TINY.name} out.gguf Q4_K_M --verify sample.txt --max-kld 0.05"


@pytest.fixture(scope="module")
def pristine(tmp_path_factory):
    folder = tmp_path_factory.mktemp("debian")
    run("debootstrap", "--variant=minbase", SUITE, folder)
    folder.chmod(0o755)
    shutil.copy("/etc/hosts", folder / "etc")
    # A mirror may lag by more than the week for which this suite's index is valid. Signatures are still checked.
    (folder / "etc/apt/apt.conf.d/lagging").write_text('Acquire::Check-Valid-Until "false";\n')
    shutil.copytree(TINY, folder / "job" / TINY.name)
    shutil.copy(SAMPLE, folder / "job")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture
def root(pristine, tmp_path):
    run("cp", "-a", pristine, tmp_path / "root")
    yield tmp_path / "root"
    shutil.rmtree(tmp_path / "root")


def inside(root, script):
    environment = ["env", "-i", "PATH=/usr/local/bin:/usr/sbin:/usr/bin", "DEBIAN_FRONTEND=noninteractive"]
    return run("chroot", root, *environment, "sh", "-ec", f"cd /job; {script}").stdout.decode()


def install(root, *packages):
    inside(root, f"apt-get update; apt-get install -y --no-install-recommends {' '.join(packages)}")


def clone(root):
    run("git", "clone", "--bare", ROOT, root / "ingot.git")
    install(root, "git", "make")
    inside(root, "git clone file:///ingot.git /source")


def assert_same_file(root, name, *arguments):
    ingot("quantize", "--force", TINY, root / "ours.gguf", *arguments)
    assert filecmp.cmp(root / "ours.gguf", root / "job" / name, shallow=False)


def test_the_package_runs_the_main_job(root):
    shutil.copy(next(BUILD.glob("ingot_*.deb")), root / "ingot.deb")
    install(root, "/ingot.deb")
    inside(root, MAIN_JOB)
    assert_same_file(root, "out.gguf", "Q4_K_M")


def test_a_clone_installs_and_runs_the_main_job(root):
    clone(root)
    inside(root, f"make -C /source -j{THREADS} setup install; rm -r /source; {MAIN_JOB}")
    assert_same_file(root, "out.gguf", "Q4_K_M")


def test_neon_agrees_with_the_plain_kernels_and_with_this_machine(root):
    clone(root)
    inside(root, "dpkg --add-architecture arm64")
    libraries = [f"{name}-dev:arm64" for name in ["libc6", *ARM_PACKAGES]]
    install(root, "gcc-aarch64-linux-gnu", "binutils", "pkgconf", "qemu-user", "libgomp1:arm64", *libraries)
    programs = " ".join(f"build/tests/unit/{name}_test" for name in ARM_TESTS)
    inside(
        root,
        "cd /source; export PKG_CONFIG_LIBDIR=/usr/lib/aarch64-linux-gnu/pkgconfig; "
        f"make -j{THREADS} MACHINE=aarch64 CC=aarch64-linux-gnu-gcc CFLAGS='-O3 -Werror' all {programs}; "
        f"echo {programs} | xargs -n1 -P{THREADS} qemu-aarch64 >&2",
    )
    emulated = "qemu-aarch64 /source/build/bin/ingot"
    assert "(neon)" in inside(root, f"{emulated}-quantize --version")
    assert "(plain)" in inside(root, f"QEMU_CPU=cortex-a72 {emulated}-quantize --version")
    for mix in ["Q4_K_M", "IQ3_S", "IQ4_XS"]:
        inside(root, f"{emulated}-quantize --force {TINY.name} out.gguf {mix}")
        assert_same_file(root, "out.gguf", mix)
    scores = json.loads(inside(root, f"{emulated}-perplexity --json -m out.gguf -f sample.txt --chunks 4"))
    expected = ingot("perplexity", "-m", root / "ours.gguf", "-f", SAMPLE, "--chunks", 4)
    assert scores["ppl"] == pytest.approx(expected["ppl"], rel=3e-3)
