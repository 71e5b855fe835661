"""Public names and flags are documented, and what has been released keeps working.

public_surface.txt pins them. After an addition, run this file to write it again.
"""

import inspect
import re
from dataclasses import is_dataclass
from pathlib import Path

import pytest
import typer.main

import minrisk as mr
from manual import PAGES, text_of
from minrisk.cli import app

PINNED = Path(__file__).with_name("public_surface.txt")
NAMES = {
    f"{module.__name__}.{name}": getattr(module, name)
    for module in (mr, mr.autodiff, mr.layers, mr.plots)
    for name in module.__all__
    if not inspect.ismodule(getattr(module, name))
}
METHODS = r"(partial_)?fit\w*|predict\w*|decision_function|score|calibrate|transform\w*|describe"
COMMANDS = typer.main.get_command(app).commands


def surface():
    """One fact a line, so that an addition leaves all the earlier lines true."""
    callables = dict(NAMES)
    for kind in (mr.Regressor, mr.Classifier, mr.TableEncoder):
        for name in filter(re.compile(METHODS).fullmatch, dir(kind)):
            callables[f"minrisk.{kind.__name__}.{name}"] = getattr(kind, name)
    for name, function in callables.items():
        yield name
        if inspect.isclass(function) and issubclass(function, Exception):
            continue
        for place, argument in enumerate(inspect.signature(function).parameters.values()):
            bare = argument.replace(annotation=argument.empty)
            yield f"{name} {bare}" + (f" at {place}" if bare.kind < bare.VAR_POSITIONAL else "")
    for name, command in COMMANDS.items():
        yield from (f"minrisk {name} {flag}" for option in command.params for flag in option.opts)


def test_nothing_pinned_has_changed():
    assert set(PINNED.read_text().splitlines()) - set(surface()) == set()


def test_every_addition_is_pinned():
    assert set(surface()) - set(PINNED.read_text().splitlines()) == set()


def test_every_name_has_a_docstring_with_an_example():
    assert [name for name, item in NAMES.items() if ">>>" not in (item.__doc__ or "")] == []


@pytest.mark.parametrize(("module", "page"), [(mr, "api.md"), (mr.plots, "report.md")])
def test_the_manual_lists_every_name(module, page):
    assert [name for name in module.__all__ if f"`{name}`" not in text_of(page)] == []


def test_the_manual_has_every_flag():
    flags = {flag for c in COMMANDS.values() for option in c.params for flag in option.opts}
    documented = re.findall(r"--[a-z-]+", "".join(map(text_of, PAGES)))
    assert {flag for flag in flags if flag.startswith("--")} - set(documented) == set()


@pytest.mark.parametrize("name", NAMES)
def test_a_docstring_describes_each_argument_and_the_result(name):
    item = NAMES[name]
    _, *parts = re.split(r"^(\w+)\n-+\n", inspect.getdoc(item), flags=re.MULTILINE)
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert ">>>" in sections.get("Examples", "")
    if inspect.isclass(item) and issubclass(item, Exception):
        return
    listed = sections.get("Parameters", sections.get("Attributes") if is_dataclass(item) else "")
    # Only *args and **kwargs may go without a type.
    heads = re.findall(r"^(\w[\w, ]*(?= : \S)|\*+\w+)", listed or "", flags=re.MULTILINE)
    signature = inspect.signature(item)
    assert set(signature.parameters) - set(re.findall(r"\w+", " ".join(heads))) == set()
    if inspect.isfunction(item) and signature.return_annotation not in (None, "None"):
        assert "Returns" in sections


if __name__ == "__main__":
    PINNED.write_text("".join(f"{line}\n" for line in surface()))
