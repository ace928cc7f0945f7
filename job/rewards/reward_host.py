"""The side process of reward_funcs. It calls them on what python_rewards.cpp sends over a socket.

It is compiled into the program and runs under the user's Python, so it keeps to ASCII and to Python 3.8.
"""

from __future__ import annotations

import asyncio
import contextlib
import faulthandler
import functools
import hashlib
import importlib
import inspect
import itertools
import json
import math
import os
import random
import reprlib
import signal
import socket
import sys
import traceback
import types
from collections.abc import Awaitable, Iterable, Iterator, Mapping
from typing import Any

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class RewardError(Exception):
    """Its text is the job's error."""


@contextlib.contextmanager
def blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except (RewardError, GeneratorExit):
        raise
    except BaseException as error:
        lines = traceback.format_exception(type(error), error, error.__traceback__)
        text = "".join(
            line for line in lines if not line.startswith(('  File "<troupe>"', '  File "<frozen '))
        )
        summary = traceback.format_exception_only(type(error), error)[-1].strip()
        raise RewardError(f"{subject} raised {summary[:600]}\n{text[-8000:].rstrip()}") from None


def seed_generators(*key: Any) -> None:
    seed = int.from_bytes(hashlib.sha256(json.dumps(key).encode()).digest()[:4], "little")
    random.seed(seed)
    if "numpy" in sys.modules:
        sys.modules["numpy"].random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(seed)


def as_number(value: Any) -> float | None:
    """None for what is no real number. A tensor with one element is one."""
    if isinstance(value, (str, bytes, complex)) or not hasattr(value, "__float__"):
        return None
    try:
        return float(value.detach() if hasattr(value, "detach") else value)
    except OverflowError:
        return math.inf
    except (TypeError, ValueError, RuntimeError):
        return None


def as_json(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): as_json(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [as_json(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or (isinstance(value, int) and abs(value) < 2**63) else str(value)


def where_it_waits(awaitable: Any) -> str:
    frames = []
    while getattr(awaitable, "cr_frame", None):
        frames.append((awaitable.cr_frame, awaitable.cr_frame.f_lineno))
        awaitable = awaitable.cr_await
    return "".join(traceback.StackSummary.extract(iter(frames)).format()).rstrip()


class Call:
    """One function's work on one generation."""

    def __init__(self, path: str, count: int) -> None:
        self.subject = f"the reward function {path}"
        self.count = count
        self.result: Any = None
        self.rewards: list[float | None] = []
        self.metrics: list[tuple[str, float]] = []
        self.extras: dict[str, list[Any]] = {}

    def log_metric(self, name: str, value: Any) -> None:
        number = as_number(value)
        if number is None:
            raise TypeError(f"log_metric takes a number, not {reprlib.repr(value)}")
        if math.isfinite(number):
            self.metrics.append((str(name), number))

    def log_extra(self, column: str, values: Any) -> None:
        self.extras.setdefault(str(column), []).extend(as_json(value) for value in values)

    def refuse(self, what: str) -> RewardError:
        way_out = f"return a list with a finite number or None for each of the {self.count} completions"
        return RewardError(f"{self.subject} returned {what}; {way_out}")

    def take(self, result: Any) -> None:
        is_sequence = isinstance(result, Iterable) and not isinstance(result, (str, bytes, Mapping, set))
        if not is_sequence or getattr(result, "ndim", 1) == 0:
            raise self.refuse(reprlib.repr(result))
        values = list(result if hasattr(result, "__len__") else itertools.islice(result, self.count + 1))
        if len(values) != self.count:
            raise self.refuse(f"{len(values)} rewards")
        for index, value in enumerate(values):
            number = math.nan if value is None else as_number(value)
            if number is None or math.isinf(number):
                raise self.refuse(f"{reprlib.repr(value)} at index {index}")
            self.rewards.append(None if math.isnan(number) else number)

    async def take_later(self, result: Awaitable[Any]) -> None:
        with blaming(self.subject):
            self.take(await result)


def keywords_of(query: Any) -> dict[str, Any]:
    completions = query.pop("completions")
    rows = [json.loads(completion["row"]) for completion in completions]
    columns = dict.fromkeys(key for row in rows for key in row if key not in ("prompt", "completion"))
    return {
        **{key: [row.get(key) for row in rows] for key in columns},
        "prompts": [row["prompt"] for row in rows],
        "completions": [
            [{"role": "assistant", "content": each["text"]}]
            if isinstance(row["prompt"], list)
            else each["text"]
            for row, each in zip(rows, completions)  # noqa: B905
        ],
        "completion_ids": [completion["ids"] for completion in completions],
        "trainer_state": types.SimpleNamespace(**query),
    }


class Host:
    def __init__(self, channel: socket.socket) -> None:
        self.channel = channel
        # One loop serves the whole job, since a function may keep a client that is bound to it.
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)

    def send(self, **message: Any) -> None:
        self.channel.sendall(json.dumps(message, ensure_ascii=False).encode(errors="replace") + b"\n")

    def start(self, job: Any) -> None:
        self.job = job
        faulthandler.enable(job["stacks"])
        faulthandler.register(job["stack_signal"], job["stacks"], chain=True)
        self.built_ins = types.ModuleType("troupe_rewards")
        exec(compile(job["built_ins"], "<built-in rewards>", "exec"), vars(self.built_ins))
        sys.path.insert(0, os.getcwd())
        seed_generators(job["seed"])
        self.functions = [self.find(path) for path in job["paths"]]
        names = []
        for function in self.functions:
            while isinstance(function, functools.partial):
                function = function.func  # noqa: PLW2901
            names.append(str(getattr(function, "__name__", type(function).__name__)))
        self.send(names=names)

    def find(self, path: str) -> Any:
        subject = f"the import of {path}"
        self.send(running=subject, grace=0)
        known = self.built_ins.by_name(*self.job["overlong"])
        if path in known:
            with blaming(subject):
                if "accuracy" in path and not self.built_ins.has_math_verify():
                    way_out = "run `pip install math-verify`, or activate an environment that has it"
                    raise RewardError(
                        f"{path} needs the math_verify package, which {sys.executable} lacks; {way_out}"
                    )
            return known[path]
        module_name, _, name = path.rpartition(".")
        with blaming(subject):
            try:
                module = importlib.import_module(module_name)
            except ModuleNotFoundError as error:
                if not f"{module_name}.".startswith(f"{error.name}."):
                    raise
                raise RewardError(
                    f"{path} needs the module {module_name}, which is neither in {os.getcwd()} nor installed "
                    f"for {sys.executable}; name its folder in reward_funcs_dir"
                ) from None
            function = getattr(module, name, None)
        if not callable(function):
            place = getattr(module, "__file__", None) or module_name
            raise RewardError(f"{path}: {place} has no function named {name}; check its spelling")
        return function

    def score(self, query: Any) -> None:
        keywords = keywords_of(query)
        key = hashlib.sha256(
            json.dumps([query["global_step"], keywords["completion_ids"]]).encode()
        ).hexdigest()
        calls = [Call(path, len(keywords["prompts"])) for path in self.job["paths"]]
        for index, call in enumerate(calls):
            self.send(running=call.subject, grace=0)
            with blaming(call.subject):
                seed_generators(self.job["seed"], key, index)
                logs = {"log_extra": call.log_extra, "log_metric": call.log_metric}
                call.result = self.functions[index](**{**keywords, **logs})
                if not inspect.isawaitable(call.result):
                    call.take(call.result)
        self.finish_together([call for call in calls if inspect.isawaitable(call.result)])
        self.send(
            rewards=[call.rewards for call in calls], metrics=means_of(calls), extras=self.extras_of(calls)
        )

    def finish_together(self, calls: list[Call]) -> None:
        if not calls:
            return
        # Only the loop knows where a coroutine waits, so it gets time to say so before the job steps in.
        self.send(running=" or ".join(call.subject for call in calls), grace=2)
        tasks = {self.loop.create_task(call.take_later(call.result)): call for call in calls}
        waiting = asyncio.wait(tasks, timeout=self.job["timeout"], return_when=asyncio.FIRST_EXCEPTION)
        with blaming(" or ".join(call.subject for call in calls)):
            self.loop.run_until_complete(waiting)
        for task in tasks:
            if task.done():
                task.result()
        for task, call in tasks.items():
            if not task.done():
                raise RewardError(
                    f"{call.subject} took more than {self.job['timeout']} seconds; mend it, or raise "
                    f"reward_timeout\nIt waits here:\n{where_it_waits(call.result)}"
                )

    def extras_of(self, calls: list[Call]) -> list[dict[str, Any]]:
        columns = {}
        for call in calls:
            for column, values in call.extras.items():
                if len(values) == call.count:
                    columns[column] = values
                else:
                    counts = f"{len(values)} values for {call.count} completions"
                    self.send(warning=f"{call.subject} gave log_extra {counts}, so '{column}' is left out")
        count = calls[0].count if columns else 0
        return [{column: values[index] for column, values in columns.items()} for index in range(count)]


def means_of(calls: list[Call]) -> dict[str, float]:
    numbers: dict[str, list[float]] = {}
    for call in calls:
        for name, number in call.metrics:
            numbers.setdefault(name, []).append(number)
    return {name: sum(value / len(values) for value in values) for name, values in numbers.items()}


def set_stop_signals(handler: Any) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, handler)


def main() -> None:
    # A scheduler signals every process of a job, which may still have a step to finish. The functions' own
    # children must stay open to terminate(), and would inherit SIG_IGN.
    set_stop_signals(lambda *_: None)
    os.register_at_fork(after_in_child=lambda: set_stop_signals(signal.SIG_DFL))
    streams: Any = (sys.stdout, sys.stderr)
    for stream in streams:
        stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    channel = socket.socket(fileno=int(sys.argv[2]))
    channel.set_inheritable(False)
    del sys.argv[1:]
    host = Host(channel)
    for index, line in enumerate(channel.makefile("rb")):
        try:
            (host.score if index else host.start)(json.loads(line))
        except RewardError as error:
            host.send(error=str(error))


if __name__ == "__main__":
    main()
