"""Measures a resize and the snapshots of a fully sharded job, by the times of its events in the service."""

import argparse
import bisect
import itertools
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from cases import CASES, Inputs, write_inputs
from service import SLOTS, Message, Service, serving

Rows = list[dict[str, str]]

WARM_UP_STEPS = 2


class FollowedJob:
    """It has a rank in each slot, so no core is free to hide a cost. It trains until the service ends."""

    def __init__(self, service: Service, inputs: Inputs, **settings: Any) -> None:
        self.service = service
        self.events: list[Message] = []
        submission = service.submission(
            "job",
            model_name_or_path=str(inputs.model),
            dataset_name=str(inputs.dataset),
            per_device_train_batch_size=inputs.case.rows // SLOTS,
            num_processes=SLOTS,
            zero_stage=3,
            max_steps=10**6,
            logging_steps=1,
            save_strategy="no",
            log_level="debug",
            **settings,
        )
        self.job_id = service.ask("submit", **submission)["job_id"]

    def follow_until(self, is_enough: Callable[[], bool]) -> None:
        while not is_enough():
            after = self.events[-1]["seq"] if self.events else 0
            reply = self.service.ask("events", job_id=self.job_id, after=after, wait=10)
            self.events += reply["events"]
            if reply["state"] not in ("queued", "running"):
                raise SystemExit(self.service.ask("status", job_id=self.job_id)["job"]["error"])

    def steps(self, after: int = 0) -> list[Message]:
        return [event for event in self.events if event["kind"] == "step" and event["seq"] > after]

    def lines(self, text: str) -> list[Message]:
        return [event for event in self.events if event["kind"] == "log" and text in event["text"]]


def time_resize(job: FollowedJob, ranks: int, tokens: int) -> dict[str, str]:
    earlier = len(job.lines("Going on with"))
    job.service.ask("resize", slots=ranks)
    job.follow_until(lambda: len(job.lines("Going on with")) > earlier)
    change = job.lines("Going on with")[earlier]["seq"]
    job.follow_until(lambda: len(job.steps(change)) >= WARM_UP_STEPS)
    last = [step for step in job.steps() if step["seq"] < change][-1]
    first, second = job.steps(change)[:2]
    # A step starts once every rank is ready, and no earlier than its own duration before its end.
    start = max(job.lines("Memory: rank")[-1]["time"], first["time"] - tokens / first["tokens_per_second"])
    return {
        "To ranks": str(ranks),
        "Resize s": f"{start - last['time']:.2f}",
        "First step s": f"{first['time'] - start:.2f}",
        "Second step s": f"{second['time'] - first['time']:.2f}",
        "Steps lost": str(last["step"] + 1 - first["step"]),
    }


def measure_resize(options: argparse.Namespace, folder: Path) -> Rows:
    inputs = write_inputs(CASES[options.case], folder)
    with serving(options.troupe) as service:
        job = FollowedJob(service, inputs, min_processes=1)
        job.follow_until(lambda: len(job.steps()) >= WARM_UP_STEPS)
        return [time_resize(job, ranks, inputs.case.rows * inputs.case.length) for ranks in (1, SLOTS) * 2]


def excess(seconds: dict[int, float], window: range, undisturbed: list[int]) -> float:
    """The time of these steps beyond that of the nearest undisturbed ones, as many on each side."""
    before, after = bisect.bisect_left(undisturbed, window[0]), bisect.bisect_right(undisturbed, window[-1])
    near = undisturbed[max(0, before - len(window)) : before] + undisturbed[after : after + len(window)]
    return sum(seconds[step] for step in window) - len(window) * statistics.mean(
        seconds[step] for step in near
    )


def measure_snapshots(options: argparse.Namespace, folder: Path) -> Rows:
    """Two runs differ by more than snapshots cost, so a snapshot's steps are held against their neighbours.

    The same measure, taken where there was no snapshot, gives the noise. Short steps keep that low, and
    leave a snapshot less to hide behind.
    """
    inputs = write_inputs(replace(CASES[options.case], length=64, steps=1000), folder)
    with serving(options.troupe) as service:
        job = FollowedJob(service, inputs)
        end = time.monotonic() + options.seconds
        job.follow_until(lambda: time.monotonic() > end and len(job.lines("Took a snapshot")) >= 4)
    ends = {step["step"]: step["time"] for step in job.steps()}
    seconds = {step: ends[step] - ends[step - 1] for step in ends if step > WARM_UP_STEPS}
    found = (re.search(r"step (\d+) in ([\d.]+) s", line["text"]) for line in job.lines("Took a snapshot"))
    taken = {int(match[1]): float(match[2]) for match in found if match}

    def window(step: int) -> range:
        return range(step, step + 3)

    undisturbed = sorted(set(seconds).difference(*map(window, taken)))
    # Each snapshot is charged to the time until the next.
    periods = [pair for pair in itertools.pairwise(taken) if set(window(pair[0])) <= set(seconds)]
    blanks = [window(step) for step in undisturbed if set(window(step)) <= set(undisturbed)]
    if len(blanks) < 10:
        raise SystemExit(f"{len(taken)} snapshots leave too few of {len(ends)} steps undisturbed")
    lost = sum(excess(seconds, window(step), undisturbed) for step, _ in periods)
    whole = sum(ends[later] - ends[step] for step, later in periods)
    noise = statistics.stdev(excess(seconds, blank, undisturbed) for blank in blanks) * len(periods) ** 0.5
    return [
        {
            "Step s": f"{statistics.median(seconds.values()):.2f}",
            "Snapshots": str(len(periods)),
            "Apart s": f"{whole / len(periods):.1f}",
            "Each takes s": f"{statistics.mean(taken[step] for step, _ in periods):.3f}",
            "Each costs s": f"{lost / len(periods):.3f}",
            "Speed lost %": f"{100 * lost / whole:.2f}",
            "Standard error": f"{100 * noise / whole:.2f}",
        }
    ]
