"""A client of `troupe serve`, and `train`, which runs one job without a service.

with Client("/var/lib/troupe") as client:
    job_id = client.submit({"model_name_or_path": "smol", "dataset_name": "rows.jsonl"})
    print(client.wait(job_id).state)
"""

from .client import Client, Setting
from .errors import JobFailed, NoAnswer, Refused, TroupeError
from .local import train
from .records import (
    EvaluationEvent,
    Event,
    FileInfo,
    Folder,
    Job,
    LogEvent,
    Metrics,
    Rank,
    RankedJob,
    Ranking,
    ResidentBase,
    Result,
    ServiceInfo,
    State,
    StateEvent,
    StepEvent,
)
from .step_records import (
    AdapterShape,
    Base,
    ClientInfo,
    Datum,
    ModelInfo,
    Overview,
    RanksInfo,
    SampledSequence,
    Samples,
    SaveInfo,
    Scores,
    Updated,
)
from .steps import Model, Sampler, Session

__all__ = [
    "AdapterShape",
    "Base",
    "Client",
    "ClientInfo",
    "Datum",
    "EvaluationEvent",
    "Event",
    "FileInfo",
    "Folder",
    "Job",
    "JobFailed",
    "LogEvent",
    "Metrics",
    "Model",
    "ModelInfo",
    "NoAnswer",
    "Overview",
    "Rank",
    "RankedJob",
    "Ranking",
    "RanksInfo",
    "Refused",
    "ResidentBase",
    "Result",
    "SampledSequence",
    "Sampler",
    "Samples",
    "SaveInfo",
    "Scores",
    "ServiceInfo",
    "Session",
    "Setting",
    "State",
    "StateEvent",
    "StepEvent",
    "TroupeError",
    "Updated",
    "train",
]
