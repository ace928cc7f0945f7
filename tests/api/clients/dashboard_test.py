"""The dashboard's server: who gets in, and what it tells. browser_test.py has the page."""

import http.client
import json
import re
import select
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

from served import ENDLESS, Service, Workplace, eventually, tiny_job
from troupe_client import Client


class Site:
    def __init__(self, service: Service) -> None:
        url = urlsplit(service.addresses["dashboard"])
        assert url.hostname == "127.0.0.1" and url.port is not None
        self.port = url.port
        self.token = url.query.removeprefix("token=")

    def request(self, path: str, method: str = "GET", **headers: str) -> tuple[int, str]:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        connection.request(method, path, headers=headers)
        with connection.getresponse() as response:
            assert "default-src 'none'" in response.headers["Content-Security-Policy"]
            return response.status, response.read().decode()

    def read(self, path: str) -> str:
        status, text = self.request(path, Authorization=f"Bearer {self.token}")
        assert status == 200, text
        return text


def test_everything_needs_the_token(service: Service) -> None:
    site = Site(service)
    assets = re.findall(r'(?:src|href)="([^"?]*)', site.read("/"))
    assert len(assets) > 2 and all(re.fullmatch(r"\w+\.\w+", name) for name in assets)
    almost = site.token[:-1] + ("1" if site.token.endswith("0") else "0")
    for path in ["/", "/metrics", "/api/overview", *(f"/{name}" for name in assets)]:
        assert site.request(f"{path}?token={site.token}")[0] == 200
        for wrong in ("", almost, site.token[:-1], site.token + "0"):
            assert site.request(f"{path}?token={wrong}")[0] == 401
            assert site.request(path, Authorization=f"Bearer {wrong}")[0] == 401


def test_only_loopback_names_and_reading_are_allowed(service: Service) -> None:
    site = Site(service)
    page = f"/?token={site.token}"
    for host in ("localhost", "localhost:8080", "[::1]:1", f"127.0.0.1:{site.port}"):
        assert site.request(page, Host=host)[0] == 200
    for host in ("", "site.invalid", f"localhost.invalid:{site.port}", "127.0.0.1.invalid", "localhost:1:1"):
        assert site.request(page, Host=host)[0] == 403
    for method in ("POST", "PUT", "DELETE"):
        assert site.request(page, method)[0] == 405
    for path in (
        "/../state/dashboard.token",
        "/api/jobs/1",
        "/api/jobs/",
        "/api/jobs/-1",
        "/api/jobs/1" + "0" * 30,
    ):
        assert site.request(f"{path}?token={site.token}")[0] == 404
    listeners = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
    ours = [row[1] for row in listeners if row[1].endswith(f":{site.port:04X}") and row[3] == "0A"]
    assert ours == [f"0100007F:{site.port:04X}"]


def test_it_goes_on_after_malformed_requests(service: Service) -> None:
    site = Site(service)
    start = f"GET /?token={site.token} HTTP/1.1\r\nHost: localhost\r\n".encode()
    for request, status in [
        (b"\x00\xff nonsense\r\n\r\n", b"400"),
        (start.replace(b"/?", b"/" + b"a" * 9000 + b"?") + b"\r\n", b"404"),
        (start + b"A: b\r\n" * 1000 + b"\r\n", b"200"),
        (start + b"A: b\r\n" * 6000, b"431"),
        (b"GET /" + b"a" * 40_000, b"431"),
        (start, b"408"),
        (start + b"Range: bytes=900000-\r\n\r\n", b"200"),
        (start.replace(b"GET", b"POST") + b"Content-Length: 99999999999\r\n\r\n", b"405"),
    ]:
        with socket.create_connection(("127.0.0.1", site.port), timeout=60) as connection:
            connection.sendall(request)
            assert connection.recv(100).split()[1] == status
    assert json.loads(site.read("/api/overview"))["running"] == []


def test_connections_are_limited_and_silent_ones_are_dropped(service: Service) -> None:
    site = Site(service)
    silent: list[socket.socket] = []
    answers: set[bytes] = set()
    deadline = time.monotonic() + 60
    while not any(answer.startswith(b"HTTP/1.1 503") for answer in answers):
        assert time.monotonic() < deadline
        silent.append(socket.create_connection(("127.0.0.1", site.port), timeout=60))
        # The pause keeps the listener's short backlog from overflowing.
        for connection in select.select(silent, [], [], 0.005)[0]:
            answers.add(connection.recv(100))
            silent.remove(connection)
            connection.close()
    for connection in silent:
        with connection:
            assert connection.recv(12) in (b"", b"HTTP/1.1 503")
    site.read("/")


def test_the_token_outlasts_a_restart_and_the_port_is_not_shared(place: Workplace, service: Service) -> None:
    site = Site(service)
    file = service.state_dir / "dashboard.token"
    assert (file.read_text(), file.stat().st_mode & 0o777) == (site.token, 0o600)
    port = f"--dashboard_port={site.port}"
    assert "dashboard_port" in place.run("serve", "--state_dir=other", "--use_cpu", port, status=2).stderr
    site.read("/")
    service.kill()
    service.start(port)
    site.read("/")
    service.kill()
    file.write_text("short")
    assert "delete it" in place.run("serve", "--state_dir=state", "--use_cpu", status=2).stderr
    file.unlink()
    service.start()
    assert Site(service).token != site.token


def test_the_queue_and_the_metrics(service: Service, client: Client) -> None:
    site = Site(service)
    running = client.submit(tiny_job("a", **ENDLESS, num_processes=2, run_name='say "a\\b"\n'), priority=9)
    late, urgent, later = (
        client.submit(tiny_job(name), priority=priority)
        for name, priority in zip("bcd", (0, 5, 0), strict=True)
    )
    eventually(lambda: client.metrics(running).steps)
    assert [job["job_id"] for job in json.loads(site.read("/api/overview"))["queued"]] == [
        urgent,
        late,
        later,
    ]
    assert (
        json.loads(site.read(f"/api/jobs/{running}"))["steps"][0]["loss"]
        == client.metrics(running).steps[0].loss
    )

    samples = {}
    for line in site.read("/metrics").splitlines():
        if line.startswith("# TYPE"):
            metric = line.split()[2]
        elif not line.startswith("# HELP"):
            assert re.fullmatch(metric + r'(\{(\w+="([^"\\]|\\[\\"n])*",?)+\})? \S+', line)
            name, _, value = line.rpartition(" ")
            samples[name] = float(value)
    job = rf'job_id="{running}",name="say \"a\\b\"\n"'
    assert samples["troupe_slots_used"] == 2 and samples['troupe_jobs{state="queued"}'] == 3
    assert samples[f"troupe_job_steps{{{job}}}"] == 10**6 and samples[f"troupe_job_loss{{{job}}}"] > 0
    assert samples[f'troupe_rank_state{{{job},rank="1",state="training"}}'] == 1
    assert f"troupe_job_eval_loss{{{job}}}" not in samples
