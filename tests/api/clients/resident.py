"""`troupe serve` with a base model, for the tests and the benchmark of the step service."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from served import PATIENCE, eventually
from troupe_client import Client, RanksInfo


class Resident:
    """Its state and its log, service.log, are in `folder`."""

    def __init__(self, program: Path, folder: Path, *flags: str) -> None:
        self.state_dir = folder / "state"
        self.log = folder / "service.log"
        self.command = [str(program), "serve", f"--state_dir={self.state_dir}", "--use_cpu", "--json", *flags]
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=subprocess.PIPE, stderr=log)
        assert self.process.stdout is not None
        with self.process.stdout as output:
            line = output.readline()
        if not line:
            raise RuntimeError(f"the service ended with {self.process.wait()}:\n{self.log.read_text()}")
        self.addresses: dict[str, str] = json.loads(line)

    def client(self) -> Client:
        return Client(self.state_dir, timeout=PATIENCE)

    def ranks(self) -> RanksInfo:
        with self.client() as client:
            return client.step_overview().ranks

    def ready_ranks(self, restarts: int = 0) -> RanksInfo:
        """Waits until they are ready, after at least so many restarts."""

        def probe() -> RanksInfo | None:
            if self.process.poll() is not None:
                raise RuntimeError(f"the base has failed:\n{self.log.read_text()}")
            ranks = self.ranks()
            return ranks if ranks.state == "ready" and ranks.restarts >= restarts else None

        return eventually(probe)

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()


@contextlib.contextmanager
def resident(program: Path, folder: Path, *flags: str) -> Iterator[Resident]:
    folder.mkdir(parents=True, exist_ok=True)
    service = Resident(program, folder, *flags)
    try:
        yield service
    finally:
        service.kill()
