"""The command line. Commands import the library only when they run, so `--help` is quick."""

from typing import Annotated

import typer

from minrisk import __version__
from minrisk.cli.evaluate import evaluate
from minrisk.cli.fit import fit
from minrisk.cli.predict import predict

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (fit, predict, evaluate):
    app.command()(command)


@app.callback(invoke_without_command=True)
def _options(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Fit linear models and neural networks to tables."""
    if version:
        print(f"minrisk {__version__}")
        raise typer.Exit


def main() -> None:
    app(prog_name="minrisk")
