"""The command line and the layout that the examples share."""

import argparse
from pathlib import Path

import matplotlib.pyplot as plt

import minrisk as mr


def run(draw, *, data="simulated", table=None, simulate=None):
    """Show the figure that `draw` returns, and say where its data come from.

    If `table` describes a file, `draw` is given that file's rows, or else those of `simulate()`.
    """
    parser = argparse.ArgumentParser(description=draw.__globals__["__doc__"])
    if table:
        parser.add_argument("path", type=Path, nargs="?", help=f"{table} (default: simulated)")
    parser.add_argument("--output", type=Path, help="save the figure, instead of showing it")
    options, tables = parser.parse_args(), []
    if table and options.path:
        data, tables = options.path.name, [mr.read_table(options.path)]
    elif table:
        tables = [simulate()]

    print(f"Data: {data}")
    figure = draw(*tables)
    figure.supxlabel(f"Data: {data}", x=0.005, ha="left", fontsize="medium", parse_math=False)
    if options.output or not figure.canvas.required_interactive_framework:
        output = options.output or Path(parser.prog).with_suffix(".png")
        figure.savefig(output, dpi=110)
        print(f"The figure is in {output}")
    else:
        plt.show()


def panels(count, **options):
    size = (5.2 * count, 4.2)
    figure, axes = plt.subplots(1, count, figsize=size, layout="constrained", **options)
    for ax in figure.axes:
        ax.spines[["top", "right"]].set_visible(False)
    return figure, axes
