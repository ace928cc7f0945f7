"""Kills the step service and its ranks under load, and compares each client with its solo run."""

import os
import random
import signal
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from resident import Resident, resident
from served import FIXTURES, PATIENCE, eventually
from troupe_client import Datum, Model, Refused, Session
from troupe_client.steps import Loss

LOSSES: tuple[Loss, ...] = ("cross_entropy", "importance_sampling", "ppo", "cispo")
VOCABULARY = 61
# The device has room for few of the clients and the host for few more, so adapters are always on the move.
BASE = (
    f"--base_model={FIXTURES / 'qwen2'}",
    "--num_processes=2",
    "--max_lora_rank=16",
    "--resident_lora_ranks=48",
    "--adapter_host_memory=256KiB",
    "--max_restarts=1000",
)

Results = dict[tuple[int, str], Any]  # By step and by call.


@dataclass(frozen=True)
class Script:
    """What one client does. A step's calls follow from the two numbers alone, so it can be repeated."""

    client: int

    def create(self, session: Session) -> Model:
        parts = {"mlp": self.client % 3 != 1, "head": self.client % 5 != 2}
        return session.create_model(rank=1 + self.client * 7 % 16, seed=self.client, **parts)

    def rows(self, step: int, part: int) -> list[Datum]:
        draw = random.Random(f"{self.client} {step} {part}")
        data = []
        for _ in range(draw.randint(1, 3)):
            ids = draw.choices(range(VOCABULARY), k=draw.randint(2, 40))
            values = [draw.uniform(-1, 1) for _ in ids[1:]]
            if self.loss == "cross_entropy":
                data.append(Datum(ids[:-1], ids[1:], weights=values))
            else:
                earlier = [draw.uniform(-4.5, -3.7) for _ in values]
                data.append(Datum(ids[:-1], ids[1:], advantages=values, logprobs=earlier))
        return data

    @property
    def loss(self) -> Loss:
        return LOSSES[self.client % len(LOSSES)]

    def train(self, model: Model, step: int) -> dict[str, Future[Any]]:
        """Half of the steps hold a gradient between two requests."""
        futures: dict[str, Future[Any]] = {
            f"scores {part}": model.forward_backward(self.rows(step, part), self.loss)
            for part in range(1 + (self.client + step) % 2)
        }
        futures["update"] = model.optim_step(learning_rate=2e-3, weight_decay=0.01, max_norm=self.client % 2)
        return futures

    def saves(self, step: int) -> bool:
        return (self.client + step) % 3 == 0

    def samples(self, step: int) -> bool:
        return (self.client + step) % 4 == 0

    def sample(self, model: Model, step: int) -> Any:
        prompt = self.rows(step, 0)[0].tokens
        sampler = model.sampler().result(PATIENCE)
        return sampler.sample(prompt, samples=2, max_tokens=6, seed=step, top_k=20).result(PATIENCE)


def adapter_of(session: Session, model: Model) -> bytes:
    with tempfile.TemporaryDirectory() as folder:
        files = session.download_adapter(model.save_adapter("end").result(PATIENCE), Path(folder, "adapter"))
        return (files / "adapter_model.safetensors").read_bytes()


@dataclass
class Trainee:
    """A client that goes on from its last acknowledged save whenever it loses its model."""

    script: Script
    results: list[tuple[int, str, Any]] = field(default_factory=list)  # Repeated steps have all of theirs.
    saves: list[tuple[int, str]] = field(default_factory=list)  # The steps done, and the path.
    faults: list[str] = field(default_factory=list)
    steps_run: int = 0
    last_step: int = 0
    setbacks: int = 0

    def run(self, service: Resident, kills: Callable[[], int], enough: threading.Event) -> None:
        """`kills` counts those that have begun."""
        while not self.faults:
            try:
                with service.client() as client, client.steps() as session:
                    return self.go_on(session, enough)
            except Refused as error:
                self.setbacks += 1
                self.judge(error)
                if self.setbacks > kills():
                    self.faults.append(f"had {self.setbacks} setbacks from {kills()} kills: {error}")

    def judge(self, error: Refused) -> None:
        """A killed service forgets its sessions. A killed rank may cost a model, but names its last save."""
        if error.code not in ("gone", "not_found", "failed"):
            self.faults.append(f"was refused: {error}")
        elif error.code == "failed" and self.saves and self.saves[-1][1] not in error.message:
            self.faults.append(f"was not told of its last save, {self.saves[-1][1]}: {error}")

    def go_on(self, session: Session, enough: threading.Event) -> None:
        step, path = self.saves[-1] if self.saves else (0, None)
        model = session.load_model(path) if path else self.script.create(session)
        while not enough.is_set():
            futures = self.script.train(model, step)
            saved = model.save_state(f"step-{step}") if self.script.saves(step) else None
            for call, future in futures.items():
                self.results.append((step, call, future.result(PATIENCE)))
            if saved:
                self.saves.append((step + 1, saved.result(PATIENCE)))
            if self.script.samples(step):
                self.results.append((step, "samples", self.script.sample(model, step)))
            step += 1
            self.steps_run += 1
        self.last_step = step
        self.results.append((step, "adapter", adapter_of(session, model)))

    def solo_run(self, session: Session) -> Results:
        """It goes two steps beyond all that the client has seen, for `check_saves`."""
        model = self.script.create(session)
        results: Results = {}
        for step in range(max((result[0] for result in self.results), default=0) + 3):
            if step == self.last_step:
                results[step, "adapter"] = adapter_of(session, model)
            for call, future in self.script.train(model, step).items():
                results[step, call] = future.result(PATIENCE)
            if self.script.samples(step):
                results[step, "samples"] = self.script.sample(model, step)
        return results

    def check_saves(self, service: Resident, solo: Results) -> None:
        """The first step after a save shows its weights, and the second its moments."""
        with service.client() as client:
            for start, path in self.saves:
                try:
                    with client.steps() as session:
                        model = session.load_model(path)
                        steps = {step: self.script.train(model, step) for step in (start, start + 1)}
                        for step, futures in steps.items():
                            if any(futures[call].result(PATIENCE) != solo[step, call] for call in futures):
                                self.faults.append(f"goes on from {path} unlike its solo run, at step {step}")
                except Refused as error:
                    self.faults.append(f"cannot go on from {path}: {error}")


@dataclass(frozen=True)
class Findings:
    steps: int
    results: int
    saves: int
    setbacks: int  # The times that a client went back to a save.
    shared_passes: int
    faults: list[str]


def kill_under_load(service: Resident, trainees: list[Trainee], kills: int, seed: int) -> int:
    """Half of the kills hit a rank. Returns the shared passes that it saw."""
    draw = random.Random(seed)
    victims = ["service", "rank"] * (kills // 2) + ["service"] * (kills % 2)
    draw.shuffle(victims)
    begun = restarts = shared_passes = 0
    enough = threading.Event()

    def await_steps(count: int) -> None:
        goal = sum(each.steps_run for each in trainees) + count
        eventually(lambda: sum(each.steps_run for each in trainees) >= goal or any(r.done() for r in runs))

    with ThreadPoolExecutor(len(trainees)) as pool:
        runs = [pool.submit(each.run, service, lambda: begun, enough) for each in trainees]
        try:
            for victim in victims:
                # Some kills come while the clients are still recovering from the one before.
                if begun == 0 or draw.random() > 0.2:
                    await_steps(draw.randint(2 * len(trainees), 5 * len(trainees)))
                time.sleep(draw.uniform(0, 0.05))
                begun += 1
                if victim == "rank":
                    os.kill(draw.choice(service.ready_ranks(restarts).processes), signal.SIGKILL)
                    restarts += 1
                else:
                    shared_passes += service.ranks().shared_passes
                    time.sleep(draw.uniform(0, 0.01))
                    service.kill()
                    service.start()
                    restarts = 0
            shared_passes += service.ready_ranks(restarts).shared_passes
            await_steps(3 * len(trainees))
        finally:
            enough.set()
        for run in runs:
            run.result()
    return shared_passes


def survive_kills(program: Path, folder: Path, *flags: str, clients: int, kills: int, seed: int) -> Findings:
    """`flags` add to the base's layout."""
    trainees = [Trainee(Script(client)) for client in range(clients)]
    with resident(program, folder / "killed", *BASE, *flags) as service:
        shared_passes = kill_under_load(service, trainees, kills, seed)
        with resident(program, folder / "solo", *BASE, *flags) as quiet, quiet.client() as client:
            solos = []
            for trainee in trainees:
                with client.steps() as session:
                    solos.append(trainee.solo_run(session))
        for trainee, solo in zip(trainees, solos, strict=True):
            wrong = [(step, call) for step, call, result in trainee.results if result != solo[step, call]]
            if wrong:
                trainee.faults.append(f"has {len(wrong)} results unlike its solo run's, first {wrong[0]}")
            trainee.check_saves(service, solo)
    return Findings(
        steps=sum(each.steps_run for each in trainees),
        results=sum(len(each.results) for each in trainees),
        saves=sum(len(each.saves) for each in trainees),
        setbacks=sum(each.setbacks for each in trainees),
        shared_passes=shared_passes,
        faults=[f"client {each.script.client} {fault}" for each in trainees for fault in each.faults],
    )
