"""The manual's commands and links. Its Python blocks are doctests."""

import re
import shlex
import shutil
from pathlib import Path

import polars as pl
import pytest

from commands import run
from manual import PAGES, ROOT, shell_lines, text_of
from stand_ins import stand_in

# test_extending.py runs that page's command, and test_dask.py those for a cluster.
COMMANDS = {
    page: [
        found[1]
        for line in shell_lines(page)
        if (found := re.search(r"(?:^|/)minrisk (.*)", line)) and "--scheduler" not in line
    ]
    for page in PAGES
    if page != "extending.md"
}


@pytest.mark.parametrize("page", [page for page in COMMANDS if COMMANDS[page]])
@pytest.mark.usefixtures("folder", "brief_training")
def test_a_pages_commands_run_and_write_their_files(page, rng):
    shutil.copytree(ROOT / "examples", "examples")
    for name in ("electricity", "spam", "vowels", "credit_data"):
        stand_in(name, rng).write_csv(f"{name}.csv")
    pl.LazyFrame(stand_in("sales", rng)).sink_parquet("sales/first.parquet", mkdir=True)
    for command in COMMANDS[page]:
        run(command)
        files = [word for word in shlex.split(command) if re.search(r"\.[a-z]+$", word)]
        assert all(Path(name).stat().st_size for name in files)
    assert list(Path().glob("*.minrisk"))


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text_of(page)):
        target = PAGES[page].parent / path if path else PAGES[page]
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", text_of(target.name), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_the_readme_lists_every_page():
    assert set(re.findall(r"\(docs/(.*?\.md)", text_of("README.md"))) == set(PAGES) - {"README.md"}


def test_each_method_names_the_file_that_defines_it():
    for section in text_of("methods.md").split("\n## ")[1:]:
        sources = re.findall(r"`(\w+)` in \[(.*?)\]\(\.\./src/minrisk/\2\)", section)
        assert sources, section.splitlines()[0]
        for name, path in sources:
            code = (ROOT / "src/minrisk" / path).read_text(encoding="utf-8")
            assert re.search(rf"^(class|def) {name}\b", code, re.MULTILINE), (name, path)
