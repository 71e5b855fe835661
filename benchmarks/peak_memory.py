"""Runs the command line in a process of its own, and measures it. Linux only."""

import subprocess
import sys
import time

# A child's own figure would include the memory of the process that started it.
REPORT_PEAK = """
import atexit, re
from pathlib import Path
status = Path("/proc/self/status").read_text
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", status())[1]))
"""
COMMAND_LINE = "from minrisk.cli import main; main()"


def measured(*arguments, code=COMMAND_LINE):
    """The seconds, the peak resident megabytes, and the standard output."""
    start = time.perf_counter()
    command = [sys.executable, "-c", REPORT_PEAK + code, *map(str, arguments)]
    *lines, peak = subprocess.check_output(command, text=True).splitlines()
    return time.perf_counter() - start, int(peak) * 1024 / 1e6, "\n".join(lines)
