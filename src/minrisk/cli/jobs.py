"""Applies `--jobs` to all of a command's threads, those that read files included."""

import os

import typer

# OpenMP's limit is also minrisk's default. The libraries read theirs when they are imported.
LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "POLARS_MAX_THREADS")


def limit_threads(context: typer.Context, jobs: int | None) -> int | None:
    before = {name: os.environ[name] for name in LIMITS if name in os.environ}

    def restore() -> None:
        for name in LIMITS:
            os.environ.pop(name, None)
        os.environ.update(before)

    if jobs is not None:
        os.environ.update(dict.fromkeys(LIMITS, str(jobs)))
        # The command's own context is not closed if a later option is refused.
        context.find_root().call_on_close(restore)
    return jobs
