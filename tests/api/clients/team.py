"""A service that alice and bob share over TCP. Its allow_dir, `pool`, holds the model and the rows."""

import contextlib
import hashlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgpack
import zmq
from served import PATIENCE, Service, Workplace
from troupe_client import Client
from troupe_client.connection import Connection, Keys


def make_keys_and_pool(place: Workplace) -> Path:
    for folder in ("admitted", "pool"):
        (place.folder / folder).mkdir()
    for name in ("server", "admitted/alice", "admitted/bob"):
        place.run("keys", name)
    for name in ("model", "rows.jsonl"):
        (place.folder / name).rename(place.folder / "pool" / name)
    return place.folder / "pool"


class Team:
    def __init__(self, place: Workplace, *options: str) -> None:
        self.place = place
        self.pool = place.folder / "pool" if (place.folder / "pool").exists() else make_keys_and_pool(place)
        self.options = [
            "--no_dashboard",
            "--listen=tcp://127.0.0.1:0",
            f"--server_key={place.folder}/server.key_secret",
            f"--client_keys={place.folder}/admitted",
            f"--allow_dir={self.pool}",
            *options,
        ]
        self.service = Service(place, *self.options)
        self.endpoint = self.service.addresses["tcp_endpoint"]
        self.alice, self.bob = (
            Client(
                endpoint=self.endpoint, server_key="server.key", client_key=self.key(name), timeout=PATIENCE
            )
            for name in ("alice", "bob")
        )

    def key(self, name: str) -> str:
        return f"{self.place.folder}/admitted/{name}.key_secret"

    def home(self, name: str) -> Path:
        return self.pool / "troupe-clients" / name

    def flags(self, name: str) -> list[str]:
        return [f"--endpoint={self.endpoint}", "--server_key=server.key", f"--client_key={self.key(name)}"]

    @contextlib.contextmanager
    def wire(self, name: str) -> Iterator["Wire"]:
        connection = Connection(self.endpoint, Keys.read("server.key", self.key(name)), PATIENCE)
        connection.close()
        with connection.open_socket(zmq.REQ) as socket:
            socket.rcvtimeo = PATIENCE * 1000
            socket.connect(self.endpoint)
            yield Wire(socket)


class Wire:
    """Sends requests as they are, and returns refusals like any reply."""

    def __init__(self, socket: "zmq.Socket[bytes]") -> None:
        self.socket = socket

    def __call__(self, op: str, **fields: Any) -> dict[str, Any]:
        self.socket.send(msgpack.packb({"version": 1, "op": op, **fields}))
        reply: dict[str, Any] = msgpack.unpackb(self.socket.recv())
        return reply

    def outcome(self, op: str, **fields: Any) -> dict[str, Any]:
        """The reply, or that of its future."""
        reply = self(op, **fields)
        future = reply.get("future")
        while future is not None and not reply.get("done") and "error" not in reply:
            reply = self("await", future=future, wait=10)
        return reply


def code_in(reply: dict[str, Any]) -> str:
    return str(reply["error"]["code"]) if "error" in reply else "ok"


def whole(data: bytes) -> dict[str, Any]:
    """The fields of an upload in one piece."""
    return {"size": len(data), "sha256": hashlib.sha256(data).hexdigest(), "data": data}


def contents(folder: Path) -> dict[str, bytes]:
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@contextlib.contextmanager
def team(place: Workplace, *options: str) -> Iterator[Team]:
    started = Team(place, *options)
    try:
        yield started
    finally:
        started.alice.close()
        started.bob.close()
        started.service.stop()
