"""`minrisk predict`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from minrisk.cli.messages import check_output, plain_errors
from minrisk.cli.options import Encoding, ModelFile, TableFile


def predict(
    model_file: ModelFile,
    file: TableFile,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FILE", help="The default is standard output."),
    ] = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Write a CSV row of predictions for each row of a table, in order."""
    import minrisk as mr
    from minrisk.cli.predictions import prediction_table, to_csv
    from minrisk.io.atomic import write_atomically

    with plain_errors():
        if output is not None:
            check_output(output, file, model_file)
        model = mr.load(model_file)
        table = mr.read_table(file, like=model, encoding=encoding)
    with plain_errors(file):
        content = to_csv(prediction_table(model, table))
        if output is None:
            sys.stdout.buffer.write(content)
            sys.stdout.buffer.flush()
        else:
            write_atomically(output, content)
