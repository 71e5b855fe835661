"""The manual's pages, and the code blocks in them that are no doctests."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}


def text_of(page):
    return PAGES[page].read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```$", text_of(page), re.MULTILINE | re.DOTALL)


def shell_lines(page):
    return "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
