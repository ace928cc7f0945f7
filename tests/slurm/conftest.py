import signal
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from cluster import Cluster
from on_slurm import Site
from served import ROOT, Workplace


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--troupe", type=Path, default=ROOT / "build/troupe", help="the program to test")


@pytest.fixture(scope="session")
def cluster() -> Iterator[Cluster]:
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    with tempfile.TemporaryDirectory() as folder:
        started = Cluster(Path(folder))
        try:
            started.start()
            yield started
        finally:
            started.stop()


@pytest.fixture
def site(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch, cluster: Cluster) -> Iterator[Site]:
    program = request.config.invocation_params.dir / request.config.getoption("troupe")
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.chdir(folder)
        made = Site(Workplace(program, Path(folder).resolve()), cluster)
        try:
            yield made
        finally:
            made.close()
            cluster.restore()
