import tempfile
from collections.abc import Iterator
from pathlib import Path

import pytest
from served import ROOT, Service, Workplace
from troupe_client import Client


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--troupe", type=Path, default=ROOT / "build/troupe", help="the program to test")
    parser.addoption("--screenshots", type=Path, help="a folder for the browser test's pictures")


@pytest.fixture
def place(request: pytest.FixtureRequest, monkeypatch: pytest.MonkeyPatch) -> Iterator[Workplace]:
    """It is also the test's working folder. Its path is short, since a socket's is limited."""
    program = request.config.invocation_params.dir / request.config.getoption("troupe")
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.chdir(folder)
        yield Workplace(program, Path(folder).resolve())


@pytest.fixture
def service(place: Workplace) -> Iterator[Service]:
    started = Service(place)
    yield started
    started.stop()


@pytest.fixture
def tcp_service(place: Workplace) -> Iterator[Service]:
    """Its key is server.key. It admits alice.key_secret, and not stranger.key_secret."""
    for name in ("server", "alice", "stranger"):
        place.run("keys", name)
    (place.folder / "admitted").mkdir()
    (place.folder / "alice.key").rename(place.folder / "admitted/alice.key")
    (place.folder / "allowed").mkdir()
    for name in ("model", "rows.jsonl"):
        (place.folder / name).rename(place.folder / "allowed" / name)
    started = Service(
        place,
        "--listen=tcp://127.0.0.1:0",
        f"--server_key={place.folder}/server.key_secret",
        f"--client_keys={place.folder}/admitted",
        f"--allow_dir={place.folder}/allowed",
    )
    yield started
    started.stop()


@pytest.fixture
def client(service: Service) -> Iterator[Client]:
    with Client(service.state_dir) as connected:
        yield connected
