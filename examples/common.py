"""The command line that the examples share."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt


def run(draw, *, table=None):
    """`draw` returns a figure. It takes a file's path if `table` describes one, and `quick`."""
    parser = argparse.ArgumentParser(description=draw.__globals__["__doc__"])
    if table:
        parser.add_argument("path", type=Path, help=table)
    parser.add_argument("--output", type=Path, help="save the figure, instead of showing it")
    parser.add_argument("--quick", action="store_true", help="use few rows and few steps")
    options = parser.parse_args()
    figure = draw(*([options.path] if table else []), quick=options.quick)
    if options.output:
        figure.savefig(options.output, dpi=110)
    else:
        plt.show()


def panels(count):
    return plt.subplots(1, count, figsize=(4.4 * count, 3.5), layout="constrained")
