"""Runs the command line in this process."""

import io
import shlex

import polars as pl
from typer.testing import CliRunner

from minrisk.cli import app


def run(command, status=0, stdin=None):
    result = CliRunner().invoke(app, shlex.split(command), stdin, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result


def predictions(command):
    return pl.read_csv(io.StringIO(run(command).stdout))
