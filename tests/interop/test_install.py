"""`make install`, as pkg-config, a C compiler, man and bash see it."""

import re
import shlex

import pytest
from harness import BUILD, ROOT, SAMPLE, TINY, run

COMMANDS = [f"ingot-{name}" for name in ["convert", "quantize", "imatrix", "perplexity", "inspect"]]


def make(target, stage):
    run("make", "-C", ROOT, f"BUILD={BUILD.relative_to(ROOT)}", target, f"DESTDIR={stage}", "PREFIX=/opt/ingot")
    return stage / "opt/ingot"


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    return make("install", tmp_path_factory.mktemp("stage"))


def test_the_example_builds_with_pkg_config_and_prints_only_its_own_line(prefix, tmp_path):
    flags = run("pkg-config", "--define-prefix", "--cflags", "--libs", prefix / "lib/pkgconfig/ingot.pc").stdout
    source, program = prefix / "share/doc/ingot/docs/example.c", tmp_path / "example"
    run("cc", "-std=c99", "-Wall", "-Werror", "-pedantic", source, *shlex.split(flags.decode()), "-o", program)
    done = run("env", f"LD_LIBRARY_PATH={prefix}/lib", program, TINY, tmp_path / "q.gguf", "Q4_K_M", SAMPLE)
    assert 0 < float(re.fullmatch(rb"perplexity \S+, KL divergence (\S+)\n", done.stdout)[1]) < 0.05
    assert not done.stderr


def test_the_library_exports_only_its_header(prefix):
    exported = run("nm", "--dynamic", "--defined-only", "--just-symbols", prefix / "lib/libingot.so").stdout.decode()
    assert set(exported.split()) == set(re.findall(r"(ingot_\w+)\(", (prefix / "include/ingot.h").read_text()))


def completions(prefix, command, word):
    script = f'. "$0"; _{command} {command} "$1"; echo "${{COMPREPLY[@]}}"'
    return (
        run("bash", "-c", script, prefix / "share/bash-completion/completions" / command, word).stdout.decode().split()
    )


@pytest.mark.parametrize("command", COMMANDS)
def test_man_and_bash_have_the_options_of_help(prefix, command):
    listed = run(prefix / "bin" / command, "--help").stdout.decode().split("Options:\n")[1].split("\n\n")[0]
    options = {name for names in re.findall(r"^  (-[\w-]+(?:, -[\w-]+)*)", listed, re.M) for name in names.split(", ")}
    page = run("env", "MANWIDTH=200", "man", "--warnings", "-M", prefix / "share/man", command)
    assert not page.stderr
    assert "--threads" in options
    assert options <= set(re.findall(r"-[\w-]+", page.stdout.decode()))
    assert set(completions(prefix, command, "-")) == options
    assert completions(prefix, command, "--js") == ["--json"]
    assert completions(prefix, command, "model") == []


def test_uninstall_leaves_no_file(tmp_path):
    assert (make("install", tmp_path) / "bin/ingot-quantize").exists()
    assert [path for path in make("uninstall", tmp_path).rglob("*") if not path.is_dir()] == []
