"""Measures what long rows and long runs cost on the CPU: memory, saves, snapshots and resizes."""

import argparse
import itertools
import json
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import psutil
from cases import CASES, SMALL, Case, Inputs, write_inputs
from elastic_costs import Rows, measure_resize, measure_snapshots
from runs import train
from tables import MIB, describe_machine, print_table

# Memory is sampled, so a job must last long enough for its ranks to be seen.
IDLE_STEPS = 1000


def train_command(troupe: str, *flags: object) -> list[str]:
    return [troupe, "train", "--use_cpu", "--logging_steps", "1", *map(str, flags)]


def plan(troupe: str, inputs: Inputs, flags: list[str]) -> dict[str, Any]:
    job = ["--model_name_or_path", inputs.model, "--dataset_name", inputs.dataset, "--use_cpu"]
    batch = ["--max_length", inputs.case.length, "--per_device_train_batch_size", inputs.case.rows]
    command = [troupe, "plan", "--json", *map(str, job + batch), *flags]
    memory: dict[str, Any] = json.loads(subprocess.check_output(command))["memory"]
    return memory


def measure_memory(options: argparse.Namespace, folder: Path) -> Rows:
    """`Beyond idle` leaves out what the same processes take with a model and rows of almost no size."""
    speck = write_inputs(Case("speck", 16, 1, 8, 4, 16, 16, rows=1, length=8, steps=1), folder / "speck")
    rows = []
    for tokens, ranks, recompute in [
        *((tokens, 1, True) for tokens in (4096, 10240, 20480, 40960)),
        *((20480, ranks, True) for ranks in (2, 4)),
        *((10240, ranks, False) for ranks in (1, 2, 4)),
    ]:
        inputs = write_inputs(replace(SMALL, rows=1, length=tokens, steps=1), folder / "long")
        flags = f"--num_processes {ranks} --sequence_parallel_size {ranks} --save_strategy no".split()
        flags += ["--gradient_checkpointing", str(recompute)]
        planned = plan(options.troupe, inputs, flags)
        command = [options.troupe, "train", "--use_cpu", *flags]
        peak = train(command, inputs, 1).peak_bytes
        idle = train(command, speck, IDLE_STEPS).peak_bytes
        rows.append(
            {
                "Tokens": str(tokens),
                "Sequence ranks": str(ranks),
                "Recomputation": "yes" if recompute else "no",
                "Activations": f"{planned['activations'] / MIB:.0f}",
                "Planned": f"{planned['device'] / MIB:.0f}",
                "Beyond idle": f"{(peak - idle) / ranks / MIB:.0f}",
                "All processes": f"{peak / MIB:.0f}",
            }
        )
    return rows


def measure_saving(options: argparse.Namespace, folder: Path) -> Rows:
    """A save's stall is the time that the two steps after it take beyond two median steps without saves."""
    interval, saves = 4, 3
    steps = interval * saves + 3
    inputs = write_inputs(replace(CASES[options.case], steps=steps), folder)

    def step_seconds(*flags: object) -> list[float]:
        log = train(train_command(options.troupe, *flags), inputs, steps).state["log_history"]
        ends = [0, *(entry["elapsed_seconds"] for entry in log if "loss" in entry)]
        return [after - before for before, after in itertools.pairwise(ends)]

    usual = statistics.median(step_seconds("--save_strategy", "no"))
    saving = step_seconds("--save_steps", interval, "--save_total_limit", 1)
    stalls = [sum(saving[step : step + 2]) - 2 * usual for step in range(interval, steps - 2, interval)]
    return [{"Step s": f"{usual:.2f}", "Stalls s": ", ".join(f"{stall:.2f}" for stall in stalls)}]


def measure_drift(options: argparse.Namespace, folder: Path) -> Rows:
    """The resident memory of each process, as checkpoints of a tiny model appear."""
    inputs = write_inputs(Case("tiny", 32, 2, 4, 2, 64, 64, rows=2, length=16, steps=50), folder / "tiny")
    output = folder / "drift"
    job = ["--model_name_or_path", inputs.model, "--dataset_name", inputs.dataset, "--output_dir", output]
    flags = ["--use_cpu", "--num_processes=2", "--zero_stage=3", "--max_steps=20500", "--log_level=error"]
    rows = []
    with psutil.Popen([options.troupe, "train", *map(str, job), *flags]) as supervisor:
        for step in (1000, 5000, 10000, 20000):
            while not (output / f"checkpoint-{step}").exists():
                if supervisor.poll() is not None:
                    raise SystemExit("the job ended early")
                time.sleep(0.01)
            processes = zip(
                ("Supervisor", "Rank 0", "Rank 1"), (supervisor, *supervisor.children()), strict=True
            )
            rows.append(
                {"Step": str(step)}
                | {name: f"{each.memory_info().rss / MIB:.1f}" for name, each in processes}
            )
    return rows


MEASURES: dict[str, tuple[str, Callable[[argparse.Namespace, Path], Rows]]] = {
    "memory": (
        "One row of the small model, in MiB; all but the last column are for one rank.",
        measure_memory,
    ),
    "saving": ("Saving the {case} model.", measure_saving),
    "snapshots": ("Snapshots of the {case} model at their default pace; the mark is 3%.", measure_snapshots),
    "resize": (
        "Resizes of the {case} model, from one step's end to the next's start; the mark is 10 s.",
        measure_resize,
    ),
    "drift": ("Resident MiB over a long run.", measure_drift),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", default="build/troupe", help="the program to measure")
    parser.add_argument("--only", nargs="+", choices=list(MEASURES), default=list(MEASURES))
    parser.add_argument("--case", choices=["135m", "small"], default="135m", help="to save and to resize")
    parser.add_argument("--seconds", type=float, default=300, help="the least time to measure snapshots")
    options = parser.parse_args()
    print(describe_machine())
    for name in options.only:
        title, measure = MEASURES[name]
        with tempfile.TemporaryDirectory(prefix="troupe-bench-") as folder:
            print_table(title.format(case=options.case), measure(options, Path(folder)))


if __name__ == "__main__":
    main()
