"""Options that several commands share."""

from pathlib import Path
from typing import Annotated

import typer

TableFile = Annotated[Path, typer.Argument(metavar="FILE", help="A CSV, TSV or Parquet table.")]
ModelFile = Annotated[Path, typer.Argument(metavar="MODEL", help="A file that fit saved.")]
Encoding = Annotated[str, typer.Option(metavar="NAME", help="The encoding of a text file.")]
Json = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]
