"""The model file: a safetensors file whose metadata describes the model in JSON."""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy
from sklearn.utils.validation import check_is_fitted

from minrisk import __version__
from minrisk.arrays import Array
from minrisk.estimators import Classifier, Regressor
from minrisk.io.atomic import replacing
from minrisk.io.model_codec import decode, encode

FORMAT_VERSION = 1
# safetensors allows a header of 100 MB, in which the document's quotes and backslashes count twice.
LONGEST_DOCUMENT_IN_HEADER = 40_000_000
DOCUMENT_TENSOR = "document"


def save(model: Regressor | Classifier, path: str | os.PathLike[str]) -> None:
    """Write a fitted model, with its encoder, to one file. A failure leaves the old file whole.

    >>> save(model, "penguins.minrisk")  # doctest: +SKIP
    """
    if not isinstance(model, Regressor | Classifier):
        raise TypeError(f"save takes a Regressor or a Classifier, not a {type(model).__name__}.")
    check_is_fitted(model)
    tensors: dict[str, Array] = {}
    document = json.dumps(encode(model, "model", tensors), allow_nan=False)
    metadata = {
        "format": "minrisk",
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "sha256": _digest(document, tensors),
    }
    if len(document) <= LONGEST_DOCUMENT_IN_HEADER:
        metadata["model"] = document
    else:
        tensors[DOCUMENT_TENSOR] = np.frombuffer(document.encode(), np.uint8)
    with replacing(path) as file:
        file.write(safetensors.numpy.save(tensors, metadata))


def load(path: str | os.PathLike[str]) -> Regressor | Classifier:
    """Read a model that `save` wrote. No code in the file is run.

    >>> load("penguins.minrisk").predict(table)  # doctest: +SKIP
    """
    Path(path).open("rb").close()  # raises the system's own error, with the file's name
    try:
        with safetensors.safe_open(os.fspath(path), framework="numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            ours = metadata.get("format") == "minrisk"
            tensors = {name: file.get_tensor(name) for name in names if ours}
    except (safetensors.SafetensorError, TypeError):
        raise ValueError(f"{path} is not a minrisk model file, or has been cut short.") from None
    if not ours:
        raise ValueError(f"{path} is not a minrisk model file.")
    if not (version := metadata.get("format_version", "")).isdecimal() or not int(version):
        raise ValueError(f"{path} has been damaged or altered: it has no format version.")
    if int(version) > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, from minrisk "
            f"{metadata.get('written_by')}. This minrisk reads up to {FORMAT_VERSION}: upgrade it."
        )
    document = metadata.get("model", "")
    if not document and DOCUMENT_TENSOR in tensors:
        document = tensors.pop(DOCUMENT_TENSOR).tobytes().decode(errors="replace")
    if _digest(document, tensors) != metadata.get("sha256"):
        raise ValueError(f"{path} has been damaged or altered: its checksum does not match.")
    try:
        model = decode(json.loads(document), tensors)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} describes a model that cannot be built: {error}.") from None
    if not isinstance(model, Regressor | Classifier):
        raise ValueError(f"{path} holds no model.")
    return model


def _digest(document: str, tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(document.encode())
    for name, tensor in sorted(tensors.items()):
        digest.update(f"{name}{tensor.dtype.name}{tensor.shape}".encode())
        digest.update(np.ascontiguousarray(tensor, tensor.dtype.newbyteorder("<")).data)
    return digest.hexdigest()
