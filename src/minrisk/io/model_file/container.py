"""Writes and reads the file itself: its version, its checksum, its document and its tensors."""

import hashlib
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Integral
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from minrisk.io.atomic import atomic_write
from minrisk.io.model_file import migrations
from minrisk.io.model_file.codec import decode, encode
from minrisk.io.model_file.own_code import require_complete, without_code
from minrisk.model import Fitted, Learner, Model, as_model
from minrisk.model.deferred import for_storage
from minrisk.runtime.arrays import Array
from minrisk.version import __version__

FORMAT_VERSION = 3
MIGRATIONS = {1: migrations.from_format_1, 2: migrations.from_format_2}
# safetensors allows a header of 100 MB, in which the document's quotes and backslashes count twice.
MAX_DOCUMENT_IN_HEADER = 40_000_000
DOCUMENT_TENSOR = "document"


def save(model: Fitted, path: str | os.PathLike[str]) -> None:
    """Write a fitted model, with its encoder, to one file. A failure leaves the old file whole.

    Parameters
    ----------
    model : Regressor, Classifier or Model
        A fitted one. Your own activations, layers and hypotheses are kept as graphs of
        operations. Of other code, such as a loss, only the name is kept.
    path : str or path
        The file to write.

    Examples
    --------
    >>> save(model, "penguins.minrisk")  # doctest: +SKIP
    """
    tensors: dict[str, Array] = {}
    document = json.dumps(encode(_to_store(model), "model", tensors), allow_nan=False)
    metadata = {
        "format": "minrisk",
        "format_version": str(FORMAT_VERSION),
        "written_by": __version__,
        "sha256": digest(document, tensors),
    }
    if len(document) <= MAX_DOCUMENT_IN_HEADER:
        metadata["model"] = document
    else:
        tensors[DOCUMENT_TENSOR] = np.frombuffer(document.encode(), np.uint8)
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(tensors, metadata))


def read_model(path: str | os.PathLike[str]) -> Model:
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
    text = metadata.get("model", "")
    if not text and DOCUMENT_TENSOR in tensors:
        text = tensors.pop(DOCUMENT_TENSOR).tobytes().decode(errors="replace")
    if digest(text, tensors) != metadata.get("sha256"):
        raise ValueError(f"{path} has been damaged or altered: its checksum does not match.")
    try:
        document = json.loads(text)
        for older in range(int(version), FORMAT_VERSION):
            document = MIGRATIONS[older](document, tensors)
        if isinstance(model := decode(migrations.with_vocabularies(document), tensors), Model):
            require_complete(model)
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
        raise ValueError(f"{path} describes a model that cannot be built: {error}.") from None
    if not isinstance(model, Model):
        raise ValueError(f"{path} holds no model.")
    return model


def fingerprint(path: Path) -> str:
    """The same for two files of one model, whose bytes may list the metadata in another order."""
    content = path.read_bytes()
    length = int.from_bytes(content[:8], "little")
    with suppress(ValueError):
        header = json.dumps(json.loads(content[8 : 8 + length]), sort_keys=True)
        content = header.encode() + content[8 + length :]
    return hashlib.sha256(content).hexdigest()


def digest(document: str, tensors: Mapping[str, Array]) -> str:
    found = hashlib.sha256(document.encode())
    for name, tensor in sorted(tensors.items()):
        found.update(f"{name}{tensor.dtype.name}{tensor.shape}".encode())
        found.update(np.ascontiguousarray(tensor, tensor.dtype.newbyteorder("<")).data)
    return found.hexdigest()


def _to_store(fitted: Fitted) -> Model:
    """With an estimator's present arguments, but for those that only steered the run."""
    model = as_model(fitted)
    spec = fitted.to_spec() if isinstance(fitted, Learner) else model.spec
    spec = replace(
        spec,
        verbose=not callable(spec.verbose) and spec.verbose,
        random_state=spec.random_state if isinstance(spec.random_state, Integral) else None,
        cv=None if spec.has_own_splits else spec.cv,
    )
    intervals = model.calibration and for_storage(model.calibration)
    profile = model.seen and for_storage(model.seen)
    return without_code(replace(model, spec=spec, calibration=intervals, seen=profile))
