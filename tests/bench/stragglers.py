"""Slows one rank of a real job from outside, and checks the log. Further flags go to `troupe train`."""

import argparse
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

SECONDS_SLOW = 35
SECONDS_AFTER = 25
TENSOR_RANKS = ["--num_processes", "2", "--tensor_parallel_size", "2"]  # The model has 3 key/value heads.
DATA_RANKS = ["--num_processes", "2", "--per_device_train_batch_size", "16"]


def leave_alone(_pid: int) -> None:
    time.sleep(SECONDS_SLOW)


def stop_for(pid: int, seconds: float) -> None:
    os.kill(pid, signal.SIGSTOP)
    time.sleep(seconds)
    os.kill(pid, signal.SIGCONT)


def stop_once(pid: int) -> None:
    stop_for(pid, 8)


def stop_a_third_of_the_time(pid: int) -> None:
    end = time.monotonic() + SECONDS_SLOW
    while time.monotonic() < end:
        stop_for(pid, 0.05)
        time.sleep(0.1)


def pin(pid: int, cores: set[int]) -> None:
    for thread in Path(f"/proc/{pid}/task").iterdir():
        os.sched_setaffinity(int(thread.name), cores)


def share_a_core(pid: int) -> None:
    cores = os.sched_getaffinity(0)
    busy = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(2)]
    try:
        for each in (pid, *(process.pid for process in busy)):
            pin(each, {max(cores)})
        time.sleep(SECONDS_SLOW)
    finally:
        for process in busy:
            process.kill()
            process.wait()
    pin(pid, cores)


# The job's flags, what is done to rank 1, and whether it must then be named.
CASES: dict[str, tuple[list[str], Callable[[int], None], bool]] = {
    "stopped": (DATA_RANKS, stop_a_third_of_the_time, True),
    "shared-core": (DATA_RANKS, share_a_core, True),
    "hiccup": (DATA_RANKS, stop_once, False),
    "uneven-heads": (TENSOR_RANKS, leave_alone, False),
    "uneven-batch": (["--num_processes", "3", "--global_batch_size", "4"], leave_alone, False),
}


def process_of_rank_1(supervisor: int) -> int:
    for children in Path(f"/proc/{supervisor}/task").glob("*/children"):
        for child in children.read_text().split():
            if Path(f"/proc/{child}/cmdline").read_text().split("\0")[1:3] == ["rank", "1"]:
                return int(child)
    raise SystemExit("the job has no rank 1")


def lines_on_pace(command: list[str], disturb: Callable[[int], None], log: Path) -> list[str]:
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as job:
        try:
            while "Memory: rank 0" not in log.read_text() and job.poll() is None:
                time.sleep(0.2)
            if job.poll() is None:
                disturb(process_of_rank_1(job.pid))
                time.sleep(SECONDS_AFTER)
            if job.poll() is not None:
                raise SystemExit(f"the job ended early:\n{log.read_text()}")
        finally:
            job.kill()
    return [line for line in log.read_text().splitlines() if "straggler" in line or "recovered" in line]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, required=True)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments, further_flags = parser.parse_known_args()
    draw = random.Random(1)
    rows = [{"input_ids": draw.choices(range(8, 61), k=draw.randint(16, 64))} for _ in range(256)]
    failed = []
    for name in arguments.cases:
        flags, disturb, is_straggler = CASES[name]
        with tempfile.TemporaryDirectory(prefix="troupe-bench-") as folder:
            Path(folder, "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
            command = [
                *(str(arguments.troupe), "train", "--use_cpu", "--save_strategy", "no"),
                *("--model_name_or_path", str(Path(__file__).parents[1] / "fixtures/models/llama")),
                *("--dataset_name", f"{folder}/rows.jsonl", "--output_dir", f"{folder}/out"),
                *("--max_steps", "1000000", "--logging_steps", "1000", *flags, *further_flags),
            ]
            lines = lines_on_pace(command, disturb, Path(folder, "log"))
        print(f"{name}:", *(lines or ["no rank was named"]), sep="\n  ", flush=True)
        expected = ["is a straggler", "has recovered"] if is_straggler else []
        if len(lines) != len(expected) or not all(
            "rank 1 " in line and words in line for line, words in zip(lines, expected, strict=True)
        ):
            failed.append(name)
    if failed:
        raise SystemExit(f"the log was wrong in: {', '.join(failed)}")


if __name__ == "__main__":
    main()
