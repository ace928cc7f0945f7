"""Runs a command, and measures the peak resident memory of it and its descendants."""

import contextlib
import itertools
import re
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

POLL_SECONDS = 0.025
# Listing descendants reads all of /proc, which would take time from the command if it were done at each poll.
POLLS_PER_LISTING = 8


def high_water_mark(pid: int) -> int | None:
    """In bytes, or None once the process has ended."""
    try:
        match = re.search(r"^VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    except OSError:
        return None
    return int(match[1]) * 1024 if match else None


def run_for_peak_bytes(command: list[str]) -> int:
    """The sum of each process's own peak. Exits, showing the command's output, if it fails."""
    with tempfile.TemporaryFile("w+") as output:
        with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output) as process:
            peaks = {process.pid: 0}
            for poll in itertools.count():
                if process.poll() is not None:
                    break
                if poll % POLLS_PER_LISTING == 0:
                    with contextlib.suppress(psutil.NoSuchProcess):
                        for child in psutil.Process(process.pid).children(recursive=True):
                            peaks.setdefault(child.pid, 0)
                # The latest reading, not the largest: before its exec a child shows its parent's memory.
                peaks = {pid: high_water_mark(pid) or peak for pid, peak in peaks.items()}
                time.sleep(POLL_SECONDS)
        if process.returncode != 0:
            output.seek(0)
            sys.exit(f"{output.read()}\n{shlex.join(command)} ended with status {process.returncode}")
    return sum(peaks.values())
