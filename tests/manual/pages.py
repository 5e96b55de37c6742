"""The manual's Markdown, taken apart."""

import re
from pathlib import Path
from typing import NamedTuple

import yaml

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
QUICK_START = ROOT / "docs/quickstart.md"

_FENCE = re.compile(r"^(<!-- Not run: .+ -->\n)?```(\w*)\n((?s:.*?))^```$", re.MULTILINE)


class Command(NamedTuple):
    text: str
    output: list[str]
    """The lines that the page shows under it."""
    runs: bool


def commands(page):
    found = []
    for excuse, language, body in _FENCE.findall(page.read_text()):
        for line in body.replace("\\\n", "").splitlines():
            if (language == "sh" and line) or (language == "console" and line.startswith("$ ")):
                text = re.sub(r"\s+# .*", "", line.removeprefix("$ "))
                found.append(Command(text, [], runs=not excuse))
            elif language == "console":
                found[-1].output.append(line)
    return found


def manifests(page):
    """The whole objects in its YAML blocks."""
    blocks = [body for _, language, body in _FENCE.findall(page.read_text()) if language == "yaml"]
    return [each for body in blocks for each in yaml.safe_load_all(body) if "kind" in each]


def prose(page):
    return _FENCE.sub("", page.read_text())


def anchors(page):
    titles = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}
