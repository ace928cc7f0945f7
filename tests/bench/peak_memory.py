"""Runs commands, and measures their and their descendants' peak memory, and the time of each line."""

import contextlib
import itertools
import math
import os
import re
import shlex
import subprocess
import threading
import time
from dataclasses import dataclass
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


@dataclass(frozen=True)
class Measured:
    peak_bytes: int  # The sum of each process's own peak.
    lines: list[tuple[float, str]]  # The output, with the seconds at which each line came.
    seconds: float


class CommandError(Exception):
    pass


def measure(*commands: list[str], limit: float = math.inf) -> Measured:
    """Runs the commands at the same time, for at most `limit` seconds.

    Raises CommandError, with their output, if one fails.
    """
    reading, writing = os.pipe()
    start = time.perf_counter()
    processes = [
        subprocess.Popen(each, stdin=subprocess.DEVNULL, stdout=writing, stderr=writing) for each in commands
    ]
    os.close(writing)
    lines: list[tuple[float, str]] = []

    def read() -> None:
        with open(reading, errors="replace") as output:
            lines.extend((time.perf_counter() - start, line) for line in output)

    reader = threading.Thread(target=read)
    reader.start()
    peaks = {process.pid: 0 for process in processes}
    for poll in itertools.count():
        statuses = [process.poll() for process in processes]
        if any(statuses) or None not in statuses or time.perf_counter() - start > limit:
            break
        for process in processes if poll % POLLS_PER_LISTING == 0 else []:
            with contextlib.suppress(psutil.NoSuchProcess):
                peaks = {
                    child.pid: 0 for child in psutil.Process(process.pid).children(recursive=True)
                } | peaks
        # The latest reading, not the largest: before its exec a child shows its parent's memory.
        peaks = {pid: high_water_mark(pid) or peak for pid, peak in peaks.items()}
        time.sleep(POLL_SECONDS)
    seconds = time.perf_counter() - start
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            for child in (
                psutil.Process(process.pid).children(recursive=True) if process.poll() is None else []
            ):
                child.kill()
        process.kill()
        process.wait()
    reader.join()
    if any(statuses):
        output = "".join(line for _, line in lines)
        raise CommandError(f"{output}\n{shlex.join(commands[0])} ended with status {statuses}")
    return Measured(sum(peaks.values()), lines, seconds)
