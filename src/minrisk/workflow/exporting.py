"""From a model to a file in the ONNX format."""

import os
from pathlib import Path
from typing import Any

from minrisk.io.atomic import replacing
from minrisk.io.export import to_onnx
from minrisk.io.model_file import read_model
from minrisk.io.writing import check_outputs
from minrisk.workflow.naming import about


def export_file(model: str | os.PathLike[str], output: str | os.PathLike[str]) -> Any:
    """Write a saved model as ONNX, as `minrisk export` does.

    Parameters
    ----------
    model : str or path
        The model's file.
    output : str or path
        The file to write. A failure leaves an older one whole.

    Returns
    -------
    onnx.ModelProto
        What was written, as `to_onnx` gives it.

    Examples
    --------
    >>> export_file("penguins.minrisk", "penguins.onnx")  # doctest: +SKIP
    """
    check_outputs([Path(output)], [Path(model)])
    fitted = read_model(model)
    with about(model):
        exported = to_onnx(fitted)
    with replacing(output) as file:
        file.write(exported.SerializeToString())
    return exported
