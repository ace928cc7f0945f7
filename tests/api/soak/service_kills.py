"""Kills and resizes `troupe serve` again and again while it runs many short jobs, some of them elastic."""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[3]
sys.path.append(str(ROOT / "api/python"))

from troupe_client import Client, Job, StateEvent  # noqa: E402

FIXTURES = ROOT / "tests/fixtures/models"
MOST_SLOTS = 3
JOBS_PER_KILL = 5
PATIENCE = 300

# Rounding may change a step by this much, and such errors at worst add up.
FP32_TOLERANCE = 2e-5

COMMON = {
    "model_name_or_path": str(FIXTURES / "llama"),
    "dataset_name": str(FIXTURES / "rows.jsonl"),
    "use_cpu": True,
    "cpu_threads": 1,
    "logging_steps": 1,
    "optim": "sgd",
    "learning_rate": 0.003,
    "global_batch_size": 4,
}
SHORT = COMMON | {"max_steps": 4, "save_steps": 2}
ELASTIC = COMMON | {
    "max_steps": 120,
    "save_steps": 25,
    "num_processes": MOST_SLOTS,
    "min_processes": 1,
    "zero_stage": 3,
}


def is_rank(process: int) -> bool:
    """A process that has ended has no command line."""
    try:
        return Path(f"/proc/{process}/cmdline").read_bytes().split(b"\0")[1:2] == [b"rank"]
    except OSError:
        return False


def ranks_of(parent: int) -> list[int]:
    children = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        with suppress(OSError):
            if int(Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()[1]) == parent:
                children.append(int(name))
    return list(filter(is_rank, children))


def losses_in(output_dir: Path) -> list[float]:
    log = json.loads((output_dir / "trainer_state.json").read_text())["log_history"]
    return [entry["loss"] for entry in log if "loss" in entry]


class Soak:
    def __init__(self, troupe: str, folder: Path, seed: int) -> None:
        self.troupe = troupe
        self.folder = folder
        self.generator = random.Random(seed)
        self.submitted: dict[int, dict[str, Any]] = {}
        self.earlier_ranks: list[int] = []
        self.models: dict[Path, int] = {}  # When each was written.
        self.counts: Counter[str] = Counter()
        self.problems: list[str] = []
        self.start()

    def start(self) -> None:
        self.slots = self.generator.randint(1, MOST_SLOTS)
        command = [self.troupe, "serve", f"--state_dir={self.folder}/state", f"--slots={self.slots}"]
        # What a killed service leaves in its temporary folder goes with ours.
        environment = os.environ | {"TMPDIR": str(self.folder)}
        with (self.folder / "service.log").open("w") as log:
            self.service = subprocess.Popen([*command, "--use_cpu"], stderr=log, env=environment)
        self.client = Client(self.folder / "state")

    def kill(self) -> None:
        if self.service.poll() is not None:
            self.problems.append(f"the service ended by itself: {(self.folder / 'service.log').read_text()}")
        self.earlier_ranks += ranks_of(self.service.pid)
        self.service.kill()
        self.service.wait()
        self.client.close()

    def submit(self, settings: dict[str, Any]) -> int:
        return self.client.submit(settings, request_id=settings["output_dir"], directory=self.folder)

    def live(self, is_last: bool) -> None:
        """Takes a share of the jobs, and returns right after the acknowledgements or during the last few."""
        for _ in range(JOBS_PER_KILL):
            recipe = ELASTIC if self.generator.random() < 0.25 else SHORT
            settings = recipe | {"output_dir": str(self.folder / f"runs/{len(self.submitted)}")}
            self.submitted[self.submit(settings)] = settings
        unfinished = 0 if is_last else self.generator.choice([3 * JOBS_PER_KILL, 3, 2, 2, 1, 1])
        deadline = time.monotonic() + PATIENCE
        while len(jobs := list(self.client.jobs("queued", "running"))) > unfinished:
            if time.monotonic() > deadline:
                raise TimeoutError(f"these jobs never end: {jobs}")
            self.look_at_ranks()
            if any(job.min_slots and job.ranks for job in jobs) and self.generator.random() < 0.06:
                self.resize()
            time.sleep(0.02)
        if not is_last and self.generator.random() < 0.3:
            time.sleep(self.generator.uniform(0, 0.4))
            self.resize()
            self.counts["kills just after a resize"] += 1
        time.sleep(self.generator.uniform(0, 0.1))

    def resize(self) -> None:
        self.slots = self.generator.choice([n for n in range(1, MOST_SLOTS + 1) if n != self.slots])
        self.client.resize(self.slots)
        self.counts["resizes"] += 1

    def look_at_ranks(self) -> None:
        ranks = ranks_of(self.service.pid)
        self.earlier_ranks = list(filter(is_rank, self.earlier_ranks))
        if ranks and self.earlier_ranks:
            self.problems.append("ranks of two services lived at once")
        if sum(map(is_rank, ranks)) > MOST_SLOTS:
            self.problems.append("there were more ranks than slots")

    def look_at_models(self) -> None:
        """A job that ran again after its end would write its model again."""
        for model in self.folder.glob("runs/*/model.safetensors"):
            written = model.stat().st_mtime_ns
            if self.models.setdefault(model, written) != written:
                self.problems.append(f"{model} was written twice")

    def run(self, kills: int) -> None:
        for _ in range(kills):
            self.live(is_last=False)
            running = list(self.client.jobs("running"))
            self.kill()
            self.counts["kills"] += 1
            self.counts["kills with a job running"] += bool(running)
            self.counts["kills with an elastic job running"] += any(job.min_slots for job in running)
            self.look_at_models()
            self.start()
        self.live(is_last=True)
        self.look_at_models()

    def check(self) -> None:
        jobs = list(self.client.jobs())
        ids = sorted(job.job_id for job in jobs)
        if not ids == list(self.submitted) == [self.submit(each) for each in self.submitted.values()]:
            self.problems.append("the stored jobs are not those that were acknowledged")
        short, elastic = self.unbroken_run("short", SHORT), self.unbroken_run("elastic", ELASTIC)
        for job in jobs:
            if problem := self.problem_of(job, elastic if job.min_slots else short):
                log = "\n".join(line.text for line in self.client.logs(job.job_id))
                self.problems.append(f"job {job.job_id} {problem}\n{log}")
            self.counts["jobs"] += 1
            self.counts["jobs that were elastic"] += bool(job.min_slots)
            self.counts["jobs that were started more than once"] += job.runs > 1

    def unbroken_run(self, name: str, settings: dict[str, Any]) -> Path:
        flags = [f"--{key}={value}" for key, value in settings.items()]
        output = self.folder / name
        subprocess.run(
            [self.troupe, "train", *flags, f"--output_dir={output}", "--log_level=error"], check=True
        )
        return output

    def problem_of(self, job: Job, unbroken: Path) -> str | None:
        if job.state != "succeeded":
            return f"is {job.state}: {job.error}"
        events = self.client.events(job.job_id, kinds=["state"])
        changes = itertools.groupby(event.state for event in events if isinstance(event, StateEvent))
        states = [state for state, _ in changes]
        # Each run must be over before the next begins, and the last one alone succeeds.
        if states != ["queued", "running"] * job.runs + ["succeeded"]:
            return f"had {job.runs} runs, and the states {states}"
        output = Path(job.output_dir)
        losses, expected = losses_in(output), losses_in(unbroken)
        if len(losses) != len(expected):
            return f"logged {len(losses)} steps of {len(expected)}"
        bound = FP32_TOLERANCE * len(expected) ** 0.5 if job.min_slots else 0
        if not all(abs(loss - other) <= bound * other for loss, other in zip(losses, expected, strict=True)):
            return f"has the losses {losses}, and the unbroken run {expected}"
        model, other_model = ((folder / "model.safetensors").read_bytes() for folder in (output, unbroken))
        return None if job.min_slots or model == other_model else "has other weights than the unbroken run"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", default="build/troupe")
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        soak = Soak(options.troupe, Path(folder).resolve(), options.seed)
        try:
            soak.run(options.kills)
            soak.check()
        finally:
            soak.kill()
    for name, count in sorted(soak.counts.items()):
        print(f"{count:>5} {name}")
    if soak.problems:
        sys.exit("\n".join(dict.fromkeys(soak.problems)))
    print("No job was lost or run twice")


if __name__ == "__main__":
    main()
