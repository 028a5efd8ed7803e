"""Evaluation texts from packages that the built-in calibration text does not draw on."""

import re
import tempfile
from pathlib import Path

from debian_text import has_notice, html_paragraphs, is_english, unpack
from harness import CACHE

SIZE = 100_000
BLOCK = 5_000

# Packages, and the files to take from each.
SOURCES = {
    "code": {"zlib1g-dev": "usr/share/doc/*/examples/*.c", "python3-click": "usr/lib/**/click/*.py"},
    "italian": {
        "lilypond-doc-html-it": "usr/share/doc/**/learning-big-page.it.html",
        "debian-faq-it": "usr/share/doc/debian/FAQ/it/*.it.html",
    },
}


def _paragraphs(path):
    if path.suffix == ".html":
        found = [text for text in html_paragraphs(path) if len(text) > 150 and not is_english(text)]
    else:
        found = re.split(r"\n\n+", path.read_text(encoding="utf-8").strip())
    return [text for text in found if not has_notice(text)]


def _blocks(paths):
    block = ""
    for path in paths:
        for text in _paragraphs(path):
            block += text + "\n\n"
            if len(block) >= BLOCK:
                yield block
                block = ""


def _make(sources, folder):
    """The sources take turns, so that a few chunks already have all of them."""
    streams = [_blocks(sorted(unpack(package, folder).glob(pattern))) for package, pattern in sources.items()]
    text = ""
    while len(text) < SIZE:
        text += "".join(next(stream) for stream in streams)
    return text


def unseen_texts():
    """Returns {"code": path, "italian": path}, about 100 KB each, made on first use."""
    folder = CACHE / "unseen-texts"
    folder.mkdir(parents=True, exist_ok=True)
    paths = {name: folder / f"{name}.txt" for name in SOURCES}
    for name, path in paths.items():
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                draft = Path(scratch, path.name)
                draft.write_text(_make(SOURCES[name], Path(scratch)), encoding="utf-8")
                draft.rename(path)
    return paths
