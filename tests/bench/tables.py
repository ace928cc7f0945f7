"""Prints the benchmarks' figures."""

import os
import platform
import re
from importlib.metadata import version
from pathlib import Path

MIB = 2**20


def print_table(title: str, rows: list[dict[str, str]]) -> None:
    """As Markdown, to be pasted into the docs."""
    widths = {name: max(len(name), *(len(row[name]) for row in rows)) for name in rows[0]}
    heading = {name: name for name in widths}
    rule = {name: "-" * width for name, width in widths.items()}
    print(f"\n{title}\n")
    for row in (heading, rule, *rows):
        print("|", " | ".join(row[name].rjust(width) for name, width in widths.items()), "|", flush=True)


def describe_machine() -> str:
    name = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return (
        f"{name[1] if name else platform.machine()}, {len(os.sched_getaffinity(0))} cores, fp32; "
        f"PyTorch {version('torch')}, transformers {version('transformers')}"
    )
