"""Carries a session's requests on one socket and thread, many at a time, and fetches their results."""

from __future__ import annotations

import itertools
import math
import os
import socket
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, TypeVar

import msgpack
import zmq

from .connection import TRIES, Connection
from .errors import NoAnswer, Refused, TroupeError

T = TypeVar("T")

LARGEST_REQUEST = 32 << 20
ENVELOPE_BYTES = 128
# Beyond these, a caller blocks until earlier calls are done.
MOST_CALLS = 4096
MOST_BYTES = 256 << 20
# Requests that are on the wire at once, and as many that wait for a result.
MOST_OPEN = 32
WAIT_SECONDS = 2.0
HEARTBEAT_SECONDS = 10.0
# An upload lengthens the timeout as if it went at this rate.
BYTES_PER_SECOND = 1 << 20
RECONNECT_SECONDS = 0.1


@dataclass(eq=False)
class Lane:
    """The calls of one model or sampler. Only the pipeline's thread touches it.

    A numbered lane has one request on the wire at a time, and counts only those that the service took. So
    whatever goes wrong before that leaves no gap.
    """

    is_numbered: bool = False
    number: int = 1
    unsent: deque[Call] = field(default_factory=deque)
    taken: deque[Call] = field(default_factory=deque)
    fault: str | None = None


@dataclass(eq=False)
class Call:
    lane: Lane
    op: str
    entries: int
    body: bytes
    read: Callable[[dict[str, Any]], Any]
    future: Future[Any] = field(default_factory=Future)
    size: int = 0
    future_id: str | None = None
    is_open: bool = False
    due: float = 0
    pause: float = 0.01


def plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"cannot send {value!r} to the service")


def packed_entries(fields: Mapping[str, object]) -> bytes:
    return b"".join(msgpack.packb(part, default=plain) for entry in fields.items() for part in entry)


def refusal_in(reply: Mapping[str, Any]) -> Refused:
    return Refused(reply["error"]["code"], reply["error"]["message"])


class Pipeline:
    """Any thread may call its public methods."""

    def __init__(self, connection: Connection) -> None:
        self.session: str | None = None
        self._connection = connection
        self._process = os.getpid()
        self._changed = threading.Condition()
        self._inbox: list[Call] = []
        self._pending: set[Call] = set()
        self._pending_bytes = 0
        self._is_closed = False
        self._bell, self._ear = socket.socketpair()

        self._lanes: dict[Lane, None] = {}
        self._heartbeats = Lane()
        self._open: dict[int, Call] = {}
        self._tags = itertools.count()
        self._heard = self._connected = self._beaten = time.monotonic()
        self._thread = threading.Thread(target=self._run, name="troupe-steps", daemon=True)
        self._thread.start()

    def send(
        self, lane: Lane, op: str, fields: Mapping[str, object], read: Callable[[dict[str, Any]], T]
    ) -> Future[T]:
        """`read` takes the reply, or the result of the future that it names."""
        if os.getpid() != self._process:
            raise TroupeError("a session does not survive a fork; open one in this process")
        body = packed_entries(fields)
        if (size := len(body) + ENVELOPE_BYTES) > LARGEST_REQUEST:
            raise Refused(
                "too_large",
                f"the request has {size} bytes, and {LARGEST_REQUEST} is the most; split its data",
            )
        call = Call(lane, op, len(fields), body, read, size=size)
        call.future.set_running_or_notify_cancel()
        with self._changed:
            if threading.current_thread() is not self._thread:
                self._changed.wait_for(
                    lambda: len(self._pending) < MOST_CALLS and self._pending_bytes + size <= MOST_BYTES
                )
            if self._is_closed:
                raise TroupeError("the session is closed")
            if not self._inbox:
                self._bell.send(b"!")
            self._inbox.append(call)
            self._pending.add(call)
            self._pending_bytes += size
        return call.future

    def drain(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._pending)

    def close(self) -> None:
        with self._changed:
            if not self._is_closed:
                self._is_closed = True
                self._bell.send(b"!")
        self._thread.join()

    def _run(self) -> None:
        error = TroupeError("the session was closed before this call was done")
        try:
            while not self._is_closed:
                self._use_one_socket()
        except Exception as cause:
            error = TroupeError(f"the session with {self._connection.endpoint} has failed: {cause!r}")
        finally:
            with self._changed:
                self._is_closed = True
                left = list(self._pending)
            for call in left:
                self._settle(call, error)
            self._bell.close()
            self._ear.close()

    def _use_one_socket(self) -> None:
        """Returns when requests may have been lost. The next socket sends them again, with their numbers."""
        with self._connection.open_socket(zmq.DEALER) as wire:
            monitor = wire.get_monitor_socket(zmq.EVENT_DISCONNECTED, f"inproc://troupe-{uuid.uuid4()}")
            try:
                wire.connect(self._connection.endpoint)
                self._connected = time.monotonic()
                poller = zmq.Poller()
                for source in (wire, monitor, self._ear.fileno()):
                    poller.register(source, zmq.POLLIN)
                while not self._is_closed and self._is_patient():
                    ready = dict(poller.poll(math.ceil(1000 * self._send_due(wire))))
                    if self._ear.fileno() in ready:
                        self._take_inbox()
                    while wire.poll(0):
                        self._receive(msgpack.unpackb(wire.recv()))
                    if monitor in ready:
                        time.sleep(RECONNECT_SECONDS)
                        break
            finally:
                wire.disable_monitor()
                monitor.close(linger=0)
        for call in self._open.values():
            call.is_open = False
        self._open.clear()

    def _is_patient(self) -> bool:
        now = time.monotonic()
        lanes = self._lanes
        if not lanes:
            self._heard = now
            return True
        uploads = sum(len(lane.unsent[0].body) for lane in lanes if lane.unsent)
        grace = WAIT_SECONDS + min(uploads, LARGEST_REQUEST) / BYTES_PER_SECOND
        if now - self._heard <= self._connection.timeout + grace:
            return now - max(self._heard, self._connected) <= self._connection.timeout / TRIES + grace
        silence = self._connection.silence()
        self._lanes = {}
        for lane in lanes:
            if lane.is_numbered:
                lane.fault = (
                    f"this model is of no more use, as its last requests may not have arrived: {silence}"
                )
            for calls in (lane.taken, lane.unsent):
                while calls:
                    self._settle(calls.popleft(), NoAnswer(str(silence)))
        return False

    def _take_inbox(self) -> None:
        with self._changed:
            self._ear.recv(64)
            calls, self._inbox = self._inbox, []
        for call in calls:
            if call.lane.fault:
                self._settle(call, NoAnswer(call.lane.fault))
            else:
                self._queue(call)

    def _queue(self, call: Call) -> None:
        if not self._lanes:
            self._heard = time.monotonic()
        call.lane.unsent.append(call)
        self._lanes[call.lane] = None

    def _send_due(self, wire: zmq.Socket[bytes]) -> float:
        """Returns the seconds until it should be called again."""
        now = time.monotonic()
        if self.session and now - self._beaten > HEARTBEAT_SECONDS and not self._heartbeats.unsent:
            self._beaten = now
            self._queue(
                Call(self._heartbeats, "heartbeat", 1, packed_entries({"session": self.session}), dict)
            )
        fronts: list[tuple[int, Call]] = []
        for lane in self._lanes:
            fronts += enumerate(itertools.islice(lane.unsent, 1 if lane.is_numbered else 16))
            fronts += enumerate(itertools.islice(lane.taken, 4))
        # The first of each lane goes ahead, and among those the one that was sent longest ago.
        fronts.sort(key=lambda front: (front[0], front[1].due))
        waits = sum(call.future_id is not None for call in self._open.values())
        uploads = sum(len(call.body) for call in self._open.values())
        rest = 0.5
        for _, call in fronts:
            if call.is_open:
                continue
            if call.due > now:
                rest = min(rest, call.due - now)
            elif call.future_id is not None:
                if waits < MOST_OPEN:
                    waits += 1
                    self._send(wire, call, now)
            elif call.lane is self._heartbeats or (
                len(self._open) - waits < MOST_OPEN and uploads < LARGEST_REQUEST
            ):
                uploads += len(call.body)
                self._send(wire, call, now)
        return rest

    def _send(self, wire: zmq.Socket[bytes], call: Call, now: float) -> None:
        tag = next(self._tags)
        head: dict[str, object] = {"version": 1, "op": call.op, "tag": tag}
        if call.future_id is not None:
            head |= {"op": "await", "future": call.future_id, "wait": WAIT_SECONDS, "binary": True}
        elif call.lane.is_numbered:
            head["number"] = call.lane.number
        count = msgpack.Packer().pack_map_header(len(head) + call.entries)
        wire.send(count + packed_entries(head) + call.body, zmq.DONTWAIT)
        self._open[tag] = call
        call.is_open, call.due = True, now

    def _receive(self, reply: dict[str, Any]) -> None:
        self._heard = time.monotonic()
        if (call := self._open.pop(reply.get("tag", -1), None)) is None:
            return
        call.is_open = False
        lane = call.lane
        if not reply["ok"] and reply["error"]["code"] == "busy":
            call.due, call.pause = self._heard + call.pause, min(2 * call.pause, 0.5)
            return
        if reply.get("done") is False:
            return
        (lane.unsent if call.future_id is None else lane.taken).remove(call)
        if "future" in reply:
            call.future_id, call.body, call.entries, call.pause = reply["future"], b"", 0, 0.01
            lane.number += 1
            lane.taken.append(call)
            return
        if not lane.unsent and not lane.taken:
            del self._lanes[lane]
        self._settle(call, refusal_in(reply) if "error" in reply else reply.get("result", reply))

    def _settle(self, call: Call, outcome: dict[str, Any] | Exception) -> None:
        if isinstance(outcome, Exception):
            call.future.set_exception(outcome)
        else:
            call.future.set_result(call.read(outcome))
        with self._changed:
            self._pending.discard(call)
            self._pending_bytes -= call.size
            self._changed.notify_all()
