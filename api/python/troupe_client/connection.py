"""Carries one request at a time to a service, and tries again until there is an answer."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Union

import msgpack
import zmq
from zmq.auth.certs import load_certificate

from .errors import NoAnswer, Refused

FilePath = Union[str, os.PathLike[str]]

TRIES = 3
# The service drops a larger request without a word.
LARGEST_ANSWERED_REQUEST = 4 << 20


@dataclass(frozen=True)
class Keys:
    server: bytes
    public: bytes
    secret: bytes = field(repr=False)

    @staticmethod
    def read(server_key: FilePath, client_key: FilePath) -> Keys:
        public, secret = load_certificate(os.fspath(client_key))
        if secret is None:
            raise ValueError(f"client_key {client_key} has no secret key; give the .key_secret file")
        return Keys(load_certificate(os.fspath(server_key))[0], public, secret)


def packable(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"cannot send {value!r}; give a boolean, number, text, path, list or dict")


class Connection:
    def __init__(self, endpoint: str, keys: Keys | None, timeout: float) -> None:
        self.endpoint = endpoint
        self._keys = keys
        self.timeout = timeout
        self._socket: zmq.Socket[bytes] | None = self._connect()

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None

    def ask(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """The request must be safe to repeat."""
        frame = msgpack.packb({"version": 1, **request}, default=packable)
        if len(frame) > LARGEST_ANSWERED_REQUEST:
            raise Refused("too_large", f"the request has {len(frame)} bytes, and the service takes 256 KiB")
        deadline = time.monotonic() + self.timeout
        pause = 0.05
        silences = 0
        while silences < TRIES:
            reply = self._exchange(frame, self.timeout / TRIES + request.get("wait", 0))
            if reply is None:
                silences += 1
                continue
            if reply["ok"]:
                return reply
            code = reply["error"]["code"]
            if code not in ("busy", "unavailable") or time.monotonic() + pause > deadline:
                raise Refused(code, reply["error"]["message"])
            time.sleep(pause)
            pause = min(2 * pause, 2)
        raise self.silence()

    def _exchange(self, frame: bytes, seconds: float) -> dict[str, Any] | None:
        # Only a socket that got its reply can send again, so silence or Ctrl-C leaves none behind.
        socket, self._socket = self._socket or self._connect(), None
        try:
            socket.sndtimeo = socket.rcvtimeo = math.ceil(seconds * 1000)
            socket.send(frame)
            reply: dict[str, Any] = msgpack.unpackb(socket.recv())
            self._socket = socket
            return reply
        except zmq.Again:
            return None
        finally:
            if self._socket is None:
                socket.close()

    def open_socket(self, kind: int) -> zmq.Socket[bytes]:
        """A new one, which is not connected yet."""
        socket: zmq.Socket[bytes] = zmq.Context.instance().socket(kind)
        socket.linger = 0
        socket.ipv6 = self.endpoint.startswith("tcp://[")
        if self._keys:
            socket.curve_serverkey = self._keys.server
            socket.curve_publickey = self._keys.public
            socket.curve_secretkey = self._keys.secret
        return socket

    def silence(self) -> NoAnswer:
        hint = ", that server_key is its key, and that it lists yours" if self._keys else ""
        return NoAnswer(
            f"{self.endpoint} did not answer within {self.timeout} s; check that the service runs{hint}"
        )

    def _connect(self) -> zmq.Socket[bytes]:
        socket = None
        try:
            socket = self.open_socket(zmq.REQ)
            socket.connect(self.endpoint)
        except zmq.ZMQError as error:
            if socket is not None:
                socket.close()
            raise ValueError(f"cannot connect to {self.endpoint}: {error}") from error
        return socket
