"""Running text out of Debian's packages."""

import re
import subprocess
import tempfile
from html.parser import HTMLParser
from pathlib import Path


def unpack(package, folder):
    """Returns folder/package, downloading and unpacking the package on first use. Nothing is installed."""
    target = folder / package
    if not target.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as scratch:
            subprocess.run(["apt-get", "download", "-qq", package], cwd=scratch, check=True)
            subprocess.run(["dpkg-deb", "-x", next(Path(scratch).glob("*.deb")), "files"], cwd=scratch, check=True)
            Path(scratch, "files").rename(target)
    return target


class Paragraphs(HTMLParser):
    """Collects paragraphs and displayed formulas. Tables, listings and navigation are left out."""

    def __init__(self):
        super().__init__()
        self.found, self.open = [], []

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        classes = set((attributes.get("class") or "").split())
        if tag in ("table", "pre", "nav", "script", "style", "footer") or classes & {"toc", "footnote", "citation"}:
            self.open.append((tag, "skip"))
        elif tag == "p" or (tag == "div" and classes & {"para", "math"}):
            self.open.append((tag, "keep"))
            self.found.append("")
        elif tag == "img" and "/math/" in attributes.get("src", ""):
            self.handle_data(rf"\({attributes['alt']}\)")
        elif tag == "br":
            self.handle_data(" ")
        elif self.open and tag == self.open[-1][0]:
            self.open.append(self.open[-1])

    def handle_endtag(self, tag):
        if self.open and tag == self.open[-1][0]:
            self.open.pop()

    def handle_data(self, data):
        if self.open and all(action == "keep" for _, action in self.open):
            self.found[-1] += data


def html_paragraphs(path):
    parser = Paragraphs()
    parser.feed(path.read_text(encoding="utf-8"))
    lines = (" ".join(re.sub("[\u00ad\u200b\ufeff¶]", "", text).split()) for text in parser.found)
    return [line for line in lines if line]


def is_english(text):
    """Translations keep the paragraphs that nobody has translated yet."""
    return len(re.findall(r"\b(?:the|and|of|is|that|with|this|you|are|to|be|for|it)\b", text, re.IGNORECASE)) >= 2


def has_notice(text):
    """An address, or a piece of a licence or of a list of authors."""
    return re.search(r"(?i)[\w.+-]@[\w-]+\.\w|https?:|www\.|copyright|©|licen[cs]e|warrant(y|ies)|\bauthors?:", text)
