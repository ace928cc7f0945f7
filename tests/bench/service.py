"""Measures `troupe serve`: status replies under load, and its memory over many short jobs."""

import argparse
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgpack
import psutil
import zmq

FIXTURES = Path(__file__).resolve().parents[1] / "fixtures" / "models"
SLOTS = 2
MIB = 1 << 20

Message = dict[str, Any]


class Service:
    def __init__(self, troupe: str, folder: Path) -> None:
        self.folder = folder
        command = [troupe, "serve", "--state_dir", str(folder / "state"), "--slots", str(SLOTS)]
        command += ["--use_cpu", "--max_queued", "1000000"]
        # What a killed service leaves in its temporary folder goes with ours.
        environment = os.environ | {"TMPDIR": str(self.folder)}
        self.process = psutil.Popen(command, stderr=subprocess.DEVNULL, env=environment)
        self.socket = self.connect()

    def kill(self) -> None:
        self.socket.close()
        self.process.kill()
        self.process.wait()

    def connect(self) -> Any:
        socket = zmq.Context.instance().socket(zmq.REQ)
        socket.linger, socket.rcvtimeo, socket.reconnect_ivl = 0, 60_000, 10
        socket.connect(f"ipc://{self.folder}/state/troupe.sock")
        return socket

    def ask(self, op: str, **fields: Any) -> Message:
        self.socket.send(pack(op, **fields))
        return unpack(self.socket.recv())

    def submission(self, name: str, **settings: Any) -> Message:
        job = {
            "model_name_or_path": str(FIXTURES / "llama"),
            "dataset_name": str(FIXTURES / "rows.jsonl"),
            "output_dir": str(self.folder / "runs" / name),
            "per_device_train_batch_size": 2,
        }
        return {"request_id": name, "job": job | settings}

    def count(self, *states: str) -> int:
        jobs = self.ask("info")["service"]["jobs"]
        return sum(jobs[state] for state in states)


def pack(op: str, **fields: Any) -> bytes:
    return msgpack.packb({"version": 1, "op": op, **fields})


def unpack(frame: bytes) -> Message:
    reply = msgpack.unpackb(frame)
    if not reply["ok"]:
        raise RuntimeError(reply["error"]["message"])
    return reply


@contextmanager
def serving(troupe: str) -> Iterator[Service]:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        service = Service(troupe, Path(folder).resolve())
        try:
            yield service
        finally:
            service.kill()


def time_status(service: Service, job_ids: list[int], clients: int, seconds: float) -> list[float]:
    """Each client has a connection of its own, and asks again as soon as it has its reply."""
    generator = random.Random(0)
    poller = zmq.Poller()
    sent: dict[Any, float] = {}

    def send(socket: Any) -> None:
        frame = pack("status", job_id=generator.choice([job_ids[0], generator.choice(job_ids)]))
        sent[socket] = time.perf_counter()
        socket.send(frame)

    for _ in range(clients):
        socket = service.connect()
        socket.send(pack("info"))
        socket.recv()
        poller.register(socket, zmq.POLLIN)
    for socket, _ in poller.sockets:
        send(socket)
    times = []
    end = time.perf_counter() + seconds
    while sent:
        ready = poller.poll(60_000)
        if not ready:
            raise TimeoutError("the service stopped replying")
        for socket, _ in ready:
            frame = socket.recv()
            times.append(time.perf_counter() - sent.pop(socket))
            unpack(frame)
            if time.perf_counter() < end:
                send(socket)
            else:
                poller.unregister(socket)
                socket.close()
    return times


def measure_latency(options: argparse.Namespace) -> bool:
    with serving(options.troupe) as service:
        endless = service.submission("endless", max_steps=10**8, save_strategy="no", num_processes=SLOTS)
        job_ids = [service.ask("submit", **endless)["job_id"]]
        start = time.perf_counter()
        for index in range(options.stored):
            job_ids.append(service.ask("submit", **service.submission(f"stored-{index}"))["job_id"])
            if index % 2:
                service.ask("cancel", job_id=job_ids[-1])
        print(f"Stored {options.stored} jobs in {time.perf_counter() - start:.1f} s, and cancelled half")
        while (first := service.ask("status", job_id=job_ids[0])["job"])["step"] == 0 and not first["error"]:
            time.sleep(0.05)
        times = time_status(service, job_ids, options.clients, options.seconds)
        steps = service.ask("status", job_id=job_ids[0])["job"]["step"] - first["step"]
    marks = statistics.quantiles(times, n=100)
    print(
        f"status, {options.clients} clients: {len(times) / options.seconds:.0f} replies/s, median "
        f"{marks[49] * 1e3:.1f} ms, p99 {marks[98] * 1e3:.1f} ms, worst {max(times) * 1e3:.1f} ms, "
        f"while a job on {SLOTS} ranks made {steps} steps"
    )
    return marks[98] < 0.020 and steps > 0


def measure_growth(options: argparse.Namespace) -> bool:
    """A kill would hide a leak, so one service runs all of these jobs."""
    samples = []
    each = options.jobs // 5
    with serving(options.troupe) as service:
        for batch in range(5):
            for index in range(each):
                service.ask("submit", **service.submission(f"job-{batch}-{index}", max_steps=2))
            while service.count("queued", "running"):
                time.sleep(0.05)
            time.sleep(0.2)
            process = service.process
            samples.append((process.memory_info().rss / MIB, process.num_fds(), process.num_threads()))
            memory, descriptors, threads = samples[-1]
            jobs = (batch + 1) * each
            print(f"After {jobs} jobs: {memory:.1f} MiB, {descriptors} descriptors, {threads} threads")
        succeeded = service.count("succeeded")
    # SQLite's caches fill up to 2 MiB for each of three connections.
    return succeeded == 5 * each and samples[-1][0] < samples[0][0] + 8 and samples[-1][1:] == samples[0][1:]


def main() -> None:
    parts = {"latency": measure_latency, "growth": measure_growth}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", default="build/troupe")
    parser.add_argument("--parts", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--stored", type=int, default=10_000)
    parser.add_argument("--clients", type=int, default=50)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--jobs", type=int, default=500)
    options = parser.parse_args()
    missed = [name for name in options.parts if not parts[name](options)]
    sys.exit(f"Missed the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
