"""Shows where a step's time goes: into each kernel, into no kernel at all, and into the actors' threads."""

import argparse
import collections
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from cases import CASES, REAL_CASES, Inputs, write_case
from runs import WARM_UP_STEPS, job_flags, troupe_train
from tables import describe_machine, print_table


def actor_seconds(pid: int) -> float:
    """The processor time of a rank's threads that run actors or deliver their messages."""
    tasks = [
        task for task in Path(f"/proc/{pid}/task").iterdir() if (task / "comm").read_text().startswith("caf.")
    ]
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def actor_seconds_in_a_step(command: list[str], steps: int) -> float:
    """Runs the job, and reads rank 0's threads while it is between warm-up and its last step."""
    readings = []
    output = ""
    with subprocess.Popen([*command, "--log_level", "debug"], stderr=subprocess.PIPE, text=True) as job:
        for line in job.stderr or []:
            output += line
            if re.match(rf"step +({WARM_UP_STEPS}|{steps - 3})\b", line):
                readings.append(actor_seconds(int(re.findall(r"rank 0 is process (\d+)", output)[0])))
    if job.returncode != 0 or len(readings) != 2:
        sys.exit(output)
    return (readings[1] - readings[0]) / (steps - 3 - WARM_UP_STEPS)


def profile(troupe: Path, inputs: Inputs, folder: Path) -> dict[str, str]:
    steps = inputs.case.steps + 2
    trace = folder / "trace.json"
    command = troupe_train(troupe) + job_flags(inputs, steps, str(folder / "out")) + ["--trace", str(trace)]
    actors = actor_seconds_in_a_step(command, steps)

    events = json.loads(trace.read_text())["traceEvents"]
    spans = sorted(
        (e["ts"], e["ts"] + e["dur"], e["name"]) for e in events if e["ph"] == "X" and e["pid"] == 1
    )
    marks = [begin for begin, _, name in spans if name == "prepare update"][WARM_UP_STEPS - 1 :]
    # Where streams overlap, the kernel that began first has the time.
    times: dict[str, float] = collections.defaultdict(float)
    reached = marks[0]
    for begin, end, name in spans:
        if marks[0] <= begin < marks[-1]:
            times["no kernel"] += max(begin - reached, 0)
            times[name] += max(end - max(begin, reached), 0)
            reached = max(reached, end)
    total = sum(times.values())
    step = total / 1e6 / (len(marks) - 1)
    shares = [
        f"{name} {time / total:.1%}"
        for name, time in sorted(times.items(), key=lambda item: -item[1])
        if time > total / 200
    ]
    return {
        "Case": inputs.case.name,
        "Step, ms": f"{step * 1e3:.0f}",
        "No kernel": f"{times['no kernel'] / total:.2%}",
        "Actors": f"{actors / step:.2%}",
        "Kernels": ", ".join(shares),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, default=Path("build/troupe"), help="the program to measure")
    parser.add_argument("--data", type=Path, help="JSON Lines with question and answer, for the real cases")
    parser.add_argument(
        "--cases", nargs="+", choices=[*CASES, *REAL_CASES], default=["135m", "small", "long"]
    )
    options = parser.parse_args()
    rows = []
    for name in options.cases:
        with tempfile.TemporaryDirectory(prefix="troupe-bench-") as scratch:
            folder = Path(scratch, name)
            inputs = write_case(name, options.data, folder)
            rows.append(profile(options.troupe, inputs, folder))
    print_table(describe_machine(), rows)


if __name__ == "__main__":
    main()
