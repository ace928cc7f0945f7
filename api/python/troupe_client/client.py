"""The service's operations."""

from __future__ import annotations

import logging
import math
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Union

from . import transfers
from .connection import Connection, FilePath, Keys
from .errors import NoAnswer
from .records import (
    FINAL_STATES,
    EvaluationEvent,
    Event,
    FileInfo,
    Folder,
    Job,
    LogEvent,
    Metrics,
    Ranking,
    ResidentBase,
    ServiceInfo,
    State,
    StepEvent,
    event_from,
    job_from,
    ranking_from,
)
from .step_records import Overview, overview_from
from .steps import Session

Setting = Union[
    bool, int, float, FilePath, list[str], list[float], tuple[Union[str, float], ...], Mapping[str, Any], None
]

# How long the service holds a request for events. One that a restart loses costs this much more.
WAIT_SECONDS = 5.0


class Client:
    """Talks to one service, from one thread at a time. Any call may raise Refused or NoAnswer."""

    def __init__(
        self,
        state_dir: FilePath | None = None,
        *,
        endpoint: str | None = None,
        server_key: FilePath | None = None,
        client_key: FilePath | None = None,
        timeout: float = 30,
    ) -> None:
        """Takes the folder of a service on this host, or else an endpoint, and does not wait for it.

        A tcp:// endpoint needs the service's .key file and the client's .key_secret file. `timeout` is in
        seconds, for all tries of one request.
        """
        if state_dir is not None and endpoint is None:
            endpoint = f"ipc://{os.path.join(os.getcwd(), state_dir, 'troupe.sock')}"
        elif state_dir is not None or endpoint is None:
            raise ValueError("name one service, with either state_dir or endpoint")
        if not 0 < timeout <= 86400:
            raise ValueError(f"timeout is {timeout}; it takes seconds above 0, up to 86400")
        keys = None
        if endpoint.startswith("tcp://"):
            if server_key is None or client_key is None:
                raise ValueError(
                    f"{endpoint} needs server_key and client_key; `troupe keys NAME` makes a pair"
                )
            keys = Keys.read(server_key, client_key)
        elif server_key is not None or client_key is not None:
            raise ValueError(f"server_key and client_key are for a tcp:// endpoint, not for {endpoint}")
        self._connection = Connection(endpoint, keys, timeout)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def submit(
        self,
        settings: Mapping[str, Setting] | FilePath,
        *,
        priority: int = 0,
        request_id: str | None = None,
        directory: FilePath | None = None,
    ) -> int:
        """Returns the job's id once the job is on the service's disk.

        The settings are those of `troupe train`, or a job file on the service's host. Relative paths start
        from `directory`, by default the working folder, or over TCP the key's folder in the service.
        The same `request_id` gives the same job.
        """
        return int(self._submit(settings, request_id, directory, priority=priority)["job_id"])

    def sweep(
        self,
        settings: Mapping[str, Setting] | FilePath,
        grid: Mapping[str, Sequence[Setting]],
        *,
        priority: int = 0,
        request_id: str | None = None,
        directory: FilePath | None = None,
    ) -> list[int]:
        """Submits a job for each combination of the grid's values, or none if one is refused.

        Returns their ids, with the grid's last setting varying fastest. The rest is as for `submit`.
        """
        return list(
            self._submit(settings, request_id, directory, priority=priority, grid=dict(grid))["job_ids"]
        )

    def find(self, name: str) -> int:
        """The id of the unfinished job of this name, or else of the newest."""
        return int(self._ask("find", name=name)["job_id"])

    def compare(self, job_ids: Iterable[int]) -> list[Ranking]:
        """Ranks up to 1,000 jobs and the rest of their sweeps, apart for each metric and held-out set."""
        return [ranking_from(each) for each in self._ask("compare", job_ids=list(job_ids))["rankings"]]

    def status(self, job_id: int) -> Job:
        return job_from(self._ask("status", job_id=job_id)["job"])

    def jobs(self, *states: State, page_size: int = 100) -> Iterator[Job]:
        """Newest first: all jobs, or those in the given states. Pages are fetched as they are needed."""
        before = None
        while True:
            page = self._ask("list", states=states or None, before=before, limit=page_size, details=True)
            yield from map(job_from, page["jobs"])
            if (before := page["next"]) is None:
                return

    def stop(self, job_id: int) -> State:
        """Ends a job now, and saves its model. Returns its state; `wait` tells when it has succeeded."""
        return self._steer("stop", job_id)

    def cancel(self, job_id: int) -> State:
        """Ends a job without saving. Returns its state, which stays running until its ranks are gone."""
        return self._steer("cancel", job_id)

    def pause(self, job_id: int) -> State:
        """Stops a job at a checkpoint. Returns its state, which stays running until that is saved."""
        return self._steer("pause", job_id)

    def resume(self, job_id: int) -> State:
        """Puts a paused job back in the queue, and returns its state."""
        return self._steer("resume", job_id)

    def set_priority(self, job_id: int, priority: int) -> None:
        self._ask("priority", job_id=job_id, priority=priority)

    def retry(self, job_id: int) -> int:
        """Returns the id of a new job, which goes on from the checkpoints of a failed or cancelled one."""
        return int(self._ask("retry", job_id=job_id)["job_id"])

    def wait(self, job_id: int, *states: State, timeout: float | None = None) -> Job:
        """Returns the job once it has ended, however it did, or is found in one of the given states.

        Raises TimeoutError after `timeout` seconds, and leaves the job as it is.
        """
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        changes = {"job_id": job_id, "kinds": ["state"]}
        cursor = self._ask("events", **changes, tail=0)["cursor"]
        while not (job := self.status(job_id)).is_final and job.state not in states:
            if (left := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"job {job_id} is still {job.state} after {timeout} s")
            cursor = self._ask("events", **changes, after=cursor, wait=min(left, WAIT_SECONDS))["cursor"]
        return job

    def events(
        self,
        job_id: int | None = None,
        *,
        kinds: Sequence[str] | None = None,
        after: int | None = None,
        tail: int | None = None,
        follow: bool = False,
    ) -> Iterator[Event]:
        """Oldest first, of one job or of all: from the start, after a `seq`, or the last `tail` of them.

        With `follow` it goes on until the job ends, or without a job for ever.
        """
        position: dict[str, Any] = {"after": after, "tail": tail}
        while True:
            reply = self._ask("events", job_id=job_id, kinds=kinds, **position)
            yield from map(event_from, reply["events"])
            if not reply["more"] and (not follow or reply["state"] in FINAL_STATES):
                return
            position = {"after": reply["cursor"], "wait": WAIT_SECONDS if follow else 0}

    def logs(self, job_id: int, *, tail: int | None = None, follow: bool = False) -> Iterator[LogEvent]:
        """The text is the job's own, and may hold control characters."""
        events = self.events(job_id, kinds=["log"], tail=tail, follow=follow)
        return (event for event in events if isinstance(event, LogEvent))

    def metrics(self, job_id: int, *, max_points: int = 1000) -> Metrics:
        reply = self._ask("metrics", job_id=job_id, max_points=max_points)
        steps = [StepEvent.from_reply(event) for event in reply["steps"]]
        evaluations = [EvaluationEvent.from_reply(event) for event in reply["evaluations"]]
        return Metrics(steps, evaluations, reply["cursor"])

    def info(self) -> ServiceInfo:
        service = self._ask("info")["service"]
        base = ResidentBase.from_reply(service["base"]) if service.get("base") else None
        return ServiceInfo.from_reply({**service, "base": base})

    def resize(self, slots: int) -> None:
        """Changes the service's slots until it restarts. Only the local socket may ask."""
        self._ask("resize", slots=slots)

    def upload(self, path: FilePath, name: str | None = None, *, overwrite: bool = False) -> str:
        """Copies a file or a folder into this key's folder, and returns the name by which jobs find it."""
        name = os.path.basename(os.path.abspath(path)) if name is None else name
        files = list(transfers.files_under(Path(path), name))
        if not files:
            raise ValueError(f"{path} has no files to upload, apart from hidden ones")
        for file, inner_name in files:
            transfers.upload_file(self._connection, file, inner_name, overwrite)
        return name

    def files(self, path: str | None = None) -> Folder:
        """Lists this key's folder, or one within it."""
        reply = transfers.listing(self._connection, {"path": path})
        return Folder.from_reply({**reply, "files": [FileInfo.from_reply(file) for file in reply["files"]]})

    def remove(self, path: str) -> bool:
        """Removes a file, or a folder with all in it. Returns whether there was one."""
        return bool(self._ask("remove", path=path)["removed"])

    def download(self, job_id: int, folder: FilePath) -> Path:
        """Copies the model of a job that has succeeded into a new or empty folder, whole or not at all."""
        return transfers.download(self._connection, {"job_id": job_id}, folder)

    def download_path(self, path: str, folder: FilePath) -> Path:
        """Like `download`, for a file or a folder of this key's, such as a checkpoint."""
        return transfers.download(self._connection, {"path": path}, folder)

    def steps(self) -> Session:
        """Opens a session with the service's base model. It has its own connection, and must be closed."""
        return Session(self._connection)

    def step_overview(self) -> Overview:
        """The base model's ranks and clients. Over TCP, only the clients with this key."""
        return overview_from(self._ask("steps"))

    def _submit(
        self,
        settings: Mapping[str, Setting] | FilePath,
        request_id: str | None,
        directory: FilePath | None,
        **fields: object,
    ) -> dict[str, Any]:
        request_id = uuid.uuid4().hex if request_id is None else request_id
        if not isinstance(settings, Mapping):
            settings = {"config": settings}
        job = {name: value for name, value in settings.items() if value is not None}
        if directory is not None:
            directory = os.path.join(os.getcwd(), directory)
        elif self._connection.endpoint.startswith("ipc://"):
            directory = os.getcwd()
        try:
            reply = self._ask("submit", job=job, request_id=request_id, directory=directory, **fields)
        except NoAnswer as error:
            advice = f"with request_id={request_id!r} it is safe to submit it again"
            raise NoAnswer(f"{error}. The job may have arrived: {advice}") from None
        for warning in reply.get("warnings", []):
            logging.getLogger("troupe_client").warning("%s", warning)
        return reply

    def _steer(self, op: str, job_id: int) -> State:
        state: State = self._ask(op, job_id=job_id)["state"]
        return state

    def _ask(self, op: str, **fields: object) -> dict[str, Any]:
        return self._connection.ask({"op": op, **fields})
