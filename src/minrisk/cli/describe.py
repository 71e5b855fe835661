"""`minrisk describe`."""

import json

import minrisk as mr
from minrisk.cli.messages import plain_errors
from minrisk.cli.options import Json, ModelFile


def describe(model_file: ModelFile, as_json: Json = False) -> None:
    """Say what a saved model predicts, how it was fitted, and which columns it needs."""
    with plain_errors():
        description = mr.describe(model_file)
    print(json.dumps(description.summary(), indent=2) if as_json else description)
