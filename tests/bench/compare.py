"""Compares troupe's speed and memory on the CPU with PyTorch's, and shows what ZeRO-3 leaves on a rank.

The two sides take turns, so that a change in the machine's load falls on both. A round's speed is that of its
median step after warm-up; the table has the median round's speed and the largest peak of memory.
"""

import argparse
import itertools
import json
import os
import platform
import re
import statistics
import sys
import tempfile
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cases import CASES, SMALL, Inputs, write_inputs
from peak_memory import run_for_peak_bytes

WARM_UP_STEPS = 2
ZERO_RANKS = (1, 2, 4)
MIB = 2**20


@dataclass(frozen=True)
class Run:
    state: dict[str, Any]  # trainer_state.json
    peak_bytes: int

    def tokens_per_second(self) -> float:
        steps = [entry for entry in self.state["log_history"] if "loss" in entry]
        return statistics.median(
            (after["num_tokens"] - before["num_tokens"])
            / (after["elapsed_seconds"] - before["elapsed_seconds"])
            for before, after in itertools.pairwise(steps[WARM_UP_STEPS - 1 :])
        )


def train(program: list[str], inputs: Inputs, steps: int) -> Run:
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as output:
        settings = {
            "model_name_or_path": inputs.model,
            "dataset_name": inputs.dataset,
            "output_dir": output,
            "max_length": inputs.case.length,
            "per_device_train_batch_size": inputs.case.rows,
            "max_steps": steps,
        }
        flags = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        peak_bytes = run_for_peak_bytes(program + flags)
        return Run(json.loads(Path(output, "trainer_state.json").read_text()), peak_bytes)


def compare(programs: dict[str, list[str]], inputs: Inputs, rounds: int) -> dict[str, str]:
    case = inputs.case
    runs: dict[str, list[Run]] = {side: [] for side in programs}
    for number, side in itertools.product(range(1, rounds + 1), programs):
        run = train(programs[side], inputs, case.steps)
        runs[side].append(run)
        print(f"{case.name}, round {number}, {side}: {run.tokens_per_second():.0f} tokens/s", file=sys.stderr)

    speeds = {side: statistics.median(run.tokens_per_second() for run in runs[side]) for side in runs}
    peaks = {side: max(run.peak_bytes for run in runs[side]) / MIB for side in runs}
    row = {"Case": case.name, "Batch": f"{case.rows} x {case.length}"}
    for quantity, unit, figures in (("Speed", "tokens/s", speeds), ("Memory", "peak MiB", peaks)):
        row |= {f"{side} {unit}": f"{figure:.0f}" for side, figure in figures.items()}
        if len(figures) == 2:
            row[f"{quantity} ratio"] = f"{figures['troupe'] / figures['PyTorch']:.2f}"
    return row


def measure_sharding(troupe: list[str], inputs: Inputs) -> list[dict[str, str]]:
    rows = []
    states = []
    for ranks in ZERO_RANKS:
        run = train([*troupe, "--zero_stage", "3", "--num_processes", str(ranks)], inputs, steps=2)
        memory = run.state["log_history"][-1]["rank_memory"]
        states.append(max(rank["weights"] + rank["gradients"] + rank["optimizer"] for rank in memory))
        rows.append(
            {
                "Ranks": str(ranks),
                "State MiB": f"{states[-1] / MIB:.1f}",
                "Share of one rank's": f"{states[-1] / states[0]:.2f}",
                "Slots MiB": f"{max(rank['slots'] for rank in memory) / MIB:.1f}",
            }
        )
    return rows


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


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, default=Path("build/troupe"), help="the program to measure")
    parser.add_argument("--cases", nargs="+", choices=list(CASES), default=list(CASES), help="default: all")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side on each case; default: 3")
    parser.add_argument("--only", choices=["troupe", "PyTorch"], help="measure one side alone")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if options.only != "PyTorch" and not options.troupe.is_file():
        parser.error(f"there is no {options.troupe}; run make first")
    return options


def main() -> None:
    options = parse_options()
    troupe = [
        str(options.troupe.resolve()),
        "train",
        "--overwrite_output_dir",
        "--use_cpu",
        "--save_strategy",
        "no",
        "--logging_steps",
        "1",
    ]
    programs = {
        "troupe": troupe,
        "PyTorch": [sys.executable, str(Path(__file__).with_name("pytorch_trainer.py"))],
    }
    if options.only:
        programs = {options.only: programs[options.only]}

    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as folder:
        inputs = {name: write_inputs(CASES[name], Path(folder, name)) for name in options.cases}
        print_table(describe_machine(), [compare(programs, each, options.rounds) for each in inputs.values()])
        if "troupe" in programs and SMALL.name in inputs:
            print_table(
                f"The fullest rank of {SMALL.name} under ZeRO-3. State is weights, gradients and optimizer.",
                measure_sharding(troupe, inputs[SMALL.name]),
            )


if __name__ == "__main__":
    main()
