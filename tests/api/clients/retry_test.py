"""Both clients against a scripted service, for the faults that a real one does not show on demand."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgpack
import pytest
import zmq
from served import Workplace, flags, tiny_job
from troupe_client import Client, Event, NoAnswer, Refused

Message = dict[str, Any]
BUSY = {"ok": False, "error": {"code": "busy", "message": "the queue is full"}}
SUBMIT = ["submit", *flags(tiny_job("out"))]


@contextmanager
def scripted(place: Workplace, *replies: Message | None) -> Iterator[list[Message]]:
    """Gives the replies in turn, and then the last one for ever. None is silence. Yields the requests."""
    requests: list[Message] = []
    done = threading.Event()

    def answer() -> None:
        while not done.is_set():
            if socket.poll(10):
                *envelope, frame = socket.recv_multipart()
                reply = replies[min(len(requests), len(replies) - 1)]
                requests.append(msgpack.unpackb(frame))
                if reply is not None:
                    tag = {"tag": requests[-1]["tag"]} if "tag" in requests[-1] else {}
                    socket.send_multipart([*envelope, msgpack.packb(reply | tag)])

    (place.folder / "state").mkdir(exist_ok=True)
    with zmq.Context() as context, context.socket(zmq.ROUTER) as socket:
        socket.linger = 0
        socket.bind(f"ipc://{place.folder}/state/troupe.sock")
        thread = threading.Thread(target=answer)
        thread.start()
        try:
            yield requests
        finally:
            done.set()
            thread.join()


@pytest.mark.parametrize("through", ["command", "package"])
def test_every_try_of_a_submission_is_the_same_request(place: Workplace, through: str) -> None:
    with scripted(place, BUSY, None, {"ok": True, "job_id": 7, "created": False}) as requests:
        if through == "command":
            assert place.run(*SUBMIT, "--timeout=3").stdout == "7\n"
        else:
            with Client("state", timeout=3) as client:
                assert client.submit(tiny_job("out")) == 7
    assert requests[0]["request_id"] and requests == [requests[0]] * 3


def test_silence_ends_with_the_request_id_to_use_again(place: Workplace) -> None:
    with scripted(place, None) as requests:
        message = place.run(*SUBMIT, "--timeout=0.9", status=1).stderr
        with Client("state", timeout=0.9) as client, pytest.raises(NoAnswer) as silence:
            client.submit(tiny_job("out"))
    assert f"--request_id {requests[0]['request_id']}" in message
    assert requests[-1]["request_id"] in str(silence.value)


def test_a_service_that_stays_busy_is_given_up(place: Workplace) -> None:
    with scripted(place, BUSY):
        assert "the queue is full" in place.run("cancel", 1, "--timeout=2", status=1).stderr
        with Client("state", timeout=2) as client, pytest.raises(Refused, match="busy"):
            client.cancel(1)


def test_later_pages_and_what_a_newer_service_adds(place: Workplace) -> None:
    novel = {"seq": 1, "time": 0.0, "job_id": 1, "kind": "novel", "extra": 1}
    line = {**novel, "seq": 2, "kind": "log", "level": "warning", "text": "one\ntwo"}
    pages = [
        {"ok": True, "events": [novel], "cursor": 1, "more": True, "state": "succeeded"},
        {"ok": True, "events": [line], "cursor": 2, "more": False, "state": "succeeded"},
    ]
    with scripted(place, *pages * 3) as requests, Client("state") as client:
        assert place.run("logs", 1).stdout[10:] == "warning: one\n          two\n"
        assert list(map(json.loads, place.run("logs", 1, "--json").stdout.splitlines())) == [novel, line]
        first, second = client.events(1)
    assert first == Event(1, 0.0, 1, "novel") and second.seq == 2
    assert [request.get("after") for request in requests] == [None, 1] * 3
