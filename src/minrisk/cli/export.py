"""`minrisk export`."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument

from minrisk.cli.messages import check_outputs, plain_errors
from minrisk.cli.options import Json, ModelFile


def export(
    model_file: ModelFile,
    output: Annotated[Path, Argument(metavar="FILE.onnx", help="The file to write.")],
    as_json: Json = False,
) -> None:
    """Write a saved model, with its encoding of numbers and categories, as ONNX."""
    import minrisk as mr
    from minrisk.errors import listing
    from minrisk.io.atomic import replacing

    with plain_errors():
        check_outputs([output], [model_file])
        model = mr.load(model_file)
    with plain_errors(model_file):
        exported = mr.to_onnx(model)
        with replacing(output) as file:
            file.write(exported.SerializeToString())
    inputs, outputs = (
        [v.name for v in values] for values in (exported.graph.input, exported.graph.output)
    )
    if as_json:
        print(json.dumps({"model": str(output), "inputs": inputs, "outputs": outputs}, indent=2))
    else:
        print(f"Saved {output}. Inputs: {listing(inputs, 10)}. Outputs: {listing(outputs)}.")
