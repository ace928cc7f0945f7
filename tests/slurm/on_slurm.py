"""A service that submits to the test cluster, as its operator and its clients see it."""

import json
import random
import shutil
from pathlib import Path
from typing import Any

from cluster import Cluster
from served import ENDLESS, Service, Workplace, eventually, flags, tiny_job
from troupe_client import Client, State


def endless_job(output_dir: str = "out", **more: Any) -> dict[str, Any]:
    """Its losses do not depend on where it is stopped."""
    steady = {
        "lr_scheduler_type": "constant",
        "learning_rate": 1e-4,
        "global_batch_size": 48,
        "dataset_name": "many.jsonl",
    }
    return tiny_job(output_dir, **ENDLESS | steady | more)


def write_many_rows(folder: Path) -> None:
    """Enough for every rank to have rows in each step. Each counts upwards, which a model can learn."""
    chance = random.Random(1)
    with (folder / "many.jsonl").open("w") as file:
        for _ in range(480):
            first = chance.randrange(1, 30)
            file.write(json.dumps({"input_ids": list(range(first, first + chance.randrange(8, 30)))}) + "\n")


def losses_in(output_dir: Path) -> dict[int, float]:
    log = json.loads((output_dir / "trainer_state.json").read_text())["log_history"]
    return {entry["step"]: entry["loss"] for entry in log if "loss" in entry}


class Site:
    def __init__(self, place: Workplace, cluster: Cluster) -> None:
        self.place = place
        self.cluster = cluster
        self.shared = place.folder / "shared; $(false) 'folder'"
        self.service: Service | None = None
        self.client = Client(place.folder / "state")
        write_many_rows(place.folder)
        self.earlier_jobs = set(cluster.jobs())
        place.environment = cluster.environment | {"TROUPE_STATE_DIR": str(place.folder / "state")}

    def serve(self, *options: str) -> None:
        """Without options, it repeats the last ones."""
        if options or self.service is None:
            self.options = ["--executor=slurm", f"--slurm_dir={self.shared}", "--slurm_poll_seconds=0.5"]
            self.options += options
            self.options += [] if any(word.startswith("--slots") for word in options) else ["--slots=0"]
        self.service = Service(self.place, *self.options)

    def kill(self) -> None:
        assert self.service is not None
        self.service.kill()

    def close(self) -> None:
        self.client.close()
        if self.service is not None:
            self.service.stop()

    def wrap_sbatch(self, script: str) -> None:
        """The service's next sbatch is this script, in which $sbatch is the real one."""
        wrapper = self.place.folder / "bin/sbatch"
        wrapper.parent.mkdir()
        wrapper.write_text(f'#!/bin/sh\nsbatch={shutil.which("sbatch")}\nrm "$0"\n{script}\n')
        wrapper.chmod(0o755)
        self.place.environment["PATH"] = f"{wrapper.parent}:{self.place.environment['PATH']}"

    def slurm_jobs(self, states: str = "all") -> list[int]:
        """The service's, oldest first."""
        jobs = self.cluster.jobs(states)
        return sorted(job for job in jobs.keys() - self.earlier_jobs if jobs[job].startswith("troupe-"))

    def occupy(self, partition: str = "main") -> int:
        """Takes every node with a job that is not troupe's."""
        words = ["--parsable", f"--partition={partition}", "--nodes=3", "--exclusive", "--wrap=sleep 600"]
        return int(self.cluster.run("sbatch", *words))

    def status(self, job: int) -> Any:
        return self.place.ask("status", job)

    def log(self, job: int) -> list[str]:
        return [event.text for event in self.client.logs(job)]

    def reasons(self, job: int) -> str:
        return "\n".join(getattr(event, "reason", "") for event in self.client.events(job, kinds=["state"]))

    def until(self, job: int, state: State) -> Any:
        found = self.client.wait(job, state, timeout=180)
        assert found.state == state, (found.error, self.reasons(job), self.log(job))
        return found

    def until_training(self, job: int, ranks: int, past: int = 0, not_in: int | None = None) -> Any:
        """Returns the status once so many ranks have made some steps, in any Slurm job but `not_in`."""
        steps: list[int] = []

        def has_trained() -> Any:
            found = self.client.status(job)
            assert not found.is_final, (found.error, self.reasons(job), self.log(job))
            if [rank.state for rank in found.ranks] != ["training"] * ranks:
                steps.clear()
                return None
            steps.append(found.step)
            if found.step < max(steps[0] + 3, past):
                return None
            status = self.status(job)
            return status if status["slurm_job_id"] not in (None, not_in) else steps.clear()

        return eventually(has_trained)

    def finish(self, job: int, output_dir: str = "out") -> dict[int, float]:
        """Stops the job, and checks that the service has had each of its steps once."""
        self.client.stop(job)
        self.until(job, "succeeded")
        return self.checked_losses(job, output_dir)

    def checked_losses(self, job: int, output_dir: str = "out") -> dict[int, float]:
        losses = losses_in(self.place.folder / output_dir)
        steps: list[Any] = list(self.client.events(job, kinds=["step"]))
        assert [(event.step, event.loss) for event in steps] == list(losses.items())
        assert list(losses) == list(range(1, len(losses) + 1))
        return losses

    def on_one_rank(self, steps: int) -> dict[int, float]:
        self.place.run("train", "--use_cpu", *flags(endless_job("reference", max_steps=steps)))
        return losses_in(self.place.folder / "reference")

    def until_cleared(self) -> None:
        eventually(lambda: not self.slurm_jobs("pending,running,completing"))
        eventually(lambda: not list(self.shared.glob("*/*")))
