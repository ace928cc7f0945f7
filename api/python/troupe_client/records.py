"""What the service reports. Times are seconds since 1970, and a metric that is not finite is None."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Optional, TypeVar

State = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]
Stopping = Literal["cancel", "pause", "preempt", "shutdown", "stop"]
Metric = Literal[
    "eval_loss",
    "eval_accuracy",
    "eval_f1",
    "eval_f1_micro",
    "eval_mse",
    "eval_mae",
    "eval_pearson",
    "eval_rewards/accuracies",
    "eval_rewards/margins",
    "eval_reward",
]
NamedMetrics = dict[str, Optional[float]]
FINAL_STATES = ("succeeded", "failed", "cancelled")

R = TypeVar("R", bound="Record")


@dataclass(frozen=True)
class Record:
    @classmethod
    def from_reply(cls: type[R], reply: Mapping[str, Any]) -> R:
        """Leaves out the fields that a newer service may add. A slash in a name becomes an underscore."""
        known: dict[str, Any] = {"metrics": {}, "eval_metrics": {}}
        known |= {name.replace("/", "_"): reply[name] for name in reply}
        return cls(**{field.name: known.get(field.name) for field in fields(cls)})


@dataclass(frozen=True)
class Rank(Record):
    rank: int
    state: Literal["starting", "training", "stopping", "finished", "failed", "silent"]
    pid: int
    device: str
    memory_bytes: int
    activity: str
    host: str | None = None
    slowdown: float | None = None


@dataclass(frozen=True)
class Result(Record):
    """The eval_ figures are those of the saved model, which has the weights of `model_step`."""

    steps: int
    num_tokens: int
    train_runtime: float
    train_loss: float | None
    model_step: int | None
    eval_loss: float | None
    eval_accuracy: float | None
    eval_f1: float | None
    eval_f1_micro: float | None
    eval_mse: float | None
    eval_mae: float | None
    eval_pearson: float | None
    eval_rewards_accuracies: float | None
    eval_rewards_margins: float | None
    eval_reward: float | None
    eval_metrics: NamedMetrics
    f1_class: str | None
    dtype: str | None
    slow_calls: int | None


@dataclass(frozen=True)
class Job(Record):
    """The eval_ figures are the latest, and once the job has succeeded those of its saved model."""

    job_id: int
    request_id: str | None
    priority: int
    name: str
    owner: str | None
    state: State
    stopping: Stopping | None
    slots: int
    step: int
    steps: int | None
    loss: float | None
    grad_norm: float | None
    learning_rate: float | None
    tokens_per_second: float | None
    eval_loss: float | None
    eval_accuracy: float | None
    eval_f1: float | None
    eval_f1_micro: float | None
    eval_mse: float | None
    eval_mae: float | None
    eval_pearson: float | None
    eval_rewards_accuracies: float | None
    eval_rewards_margins: float | None
    eval_reward: float | None
    eval_metrics: NamedMetrics
    metrics: NamedMetrics
    eval_step: int | None
    held_out: str | None
    metric: Metric
    greater_is_better: bool
    sweep: int | None
    stop_step: int | None
    waiting: str | None
    runs: int
    submitted_at: float
    started_at: float | None
    finished_at: float | None
    output_dir: str
    error: str | None
    ranks: list[Rank]
    settings: dict[str, str]
    result: Result | None
    min_slots: int | None = None
    slots_held: int | None = None
    slurm_job_id: int | None = None

    @property
    def is_final(self) -> bool:
        return self.state in FINAL_STATES


@dataclass(frozen=True)
class RankedJob(Record):
    """`settings` has those that differ within the ranking."""

    job_id: int
    name: str
    owner: str | None
    state: State
    stopping: Stopping | None
    output_dir: str
    eval_step: int
    eval_loss: float | None
    eval_accuracy: float | None
    eval_f1: float | None
    eval_f1_micro: float | None
    eval_mse: float | None
    eval_mae: float | None
    eval_pearson: float | None
    eval_rewards_accuracies: float | None
    eval_rewards_margins: float | None
    eval_reward: float | None
    settings: dict[str, str | None]


@dataclass(frozen=True)
class Ranking(Record):
    """Jobs with one metric on the same held-out rows, best first. `best` is the first that has succeeded."""

    held_out: str
    metric: Metric
    greater_is_better: bool
    best: int | None
    jobs: list[RankedJob]


@dataclass(frozen=True)
class ResidentBase(Record):
    """What the step service's base model takes of the service."""

    model: str
    slots: int
    ranks: int
    threads: int


@dataclass(frozen=True)
class ServiceInfo(Record):
    version: str
    started_at: float
    device: Literal["cpu", "gpu"]
    slots: int | None
    slots_used: int
    jobs: dict[State, int]
    requests: int
    refusals: int
    base: ResidentBase | None = None
    gpus_left_out: list[dict[str, str]] | None = None


@dataclass(frozen=True)
class FileInfo(Record):
    """A folder's `bytes` are those of all the files in it."""

    name: str
    kind: Literal["file", "folder", "other"]
    bytes: int
    time: float


@dataclass(frozen=True)
class Folder(Record):
    """`folder` is its path on the service's host. Only the key's own folder has the last two fields."""

    folder: str
    files: list[FileInfo]
    bytes_used: int | None
    max_bytes: int | None


@dataclass(frozen=True)
class Event(Record):
    """An event of a kind that this version does not know has only these fields."""

    seq: int
    time: float
    job_id: int
    kind: str


@dataclass(frozen=True)
class StateEvent(Event):
    state: State
    stopping: Stopping | None
    reason: str


@dataclass(frozen=True)
class StepEvent(Event):
    step: int
    loss: float | None
    grad_norm: float | None
    learning_rate: float | None
    tokens_per_second: float | None
    metrics: NamedMetrics


@dataclass(frozen=True)
class EvaluationEvent(Event):
    step: int
    eval_loss: float | None
    eval_accuracy: float | None
    eval_f1: float | None
    eval_f1_micro: float | None
    eval_mse: float | None
    eval_mae: float | None
    eval_pearson: float | None
    eval_rewards_accuracies: float | None
    eval_rewards_margins: float | None
    eval_reward: float | None
    eval_metrics: NamedMetrics


@dataclass(frozen=True)
class LogEvent(Event):
    level: Literal["debug", "info", "warning", "error"]
    text: str


@dataclass(frozen=True)
class Metrics:
    """A job's curves. The events after `cursor` continue them."""

    steps: list[StepEvent]
    evaluations: list[EvaluationEvent]
    cursor: int


EVENT_KINDS: dict[str, type[Event]] = {
    "state": StateEvent,
    "step": StepEvent,
    "evaluation": EvaluationEvent,
    "log": LogEvent,
}


def event_from(reply: Mapping[str, Any]) -> Event:
    return EVENT_KINDS.get(reply["kind"], Event).from_reply(reply)


def ranking_from(reply: Mapping[str, Any]) -> Ranking:
    return Ranking.from_reply({**reply, "jobs": [RankedJob.from_reply(job) for job in reply["jobs"]]})


def job_from(reply: Mapping[str, Any]) -> Job:
    ranks = [Rank.from_reply(rank) for rank in reply["ranks"]]
    result = Result.from_reply(reply["result"]) if reply.get("result") else None
    return Job.from_reply({**reply, "ranks": ranks, "result": result})
