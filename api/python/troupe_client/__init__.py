"""A client of `troupe serve`.

with Client("/var/lib/troupe") as client:
    job_id = client.submit({"model_name_or_path": "smol", "dataset_name": "rows.jsonl"})
    print(client.wait(job_id).state)
"""

from .client import Client, Setting
from .errors import NoAnswer, Refused, TroupeError
from .records import (
    EvaluationEvent,
    Event,
    Job,
    LogEvent,
    Metrics,
    Rank,
    RankedJob,
    Ranking,
    Result,
    ServiceInfo,
    State,
    StateEvent,
    StepEvent,
)

__all__ = [
    "Client",
    "EvaluationEvent",
    "Event",
    "Job",
    "LogEvent",
    "Metrics",
    "NoAnswer",
    "Rank",
    "RankedJob",
    "Ranking",
    "Refused",
    "Result",
    "ServiceInfo",
    "Setting",
    "State",
    "StateEvent",
    "StepEvent",
    "TroupeError",
]
