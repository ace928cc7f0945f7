"""`troupe serve --base_model`: its flags, its slots, its ends, and what the dashboard tells of it."""

import contextlib
import http.client
import json
import os
import re
import signal
import socket
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
from dashboard_test import Site
from resident import resident
from served import ENDLESS, PATIENCE, Service, Workplace, eventually, finish, tiny_job
from step_kills import survive_kills
from troupe_client import Client, Datum, Refused, ResidentBase

SERVE = ("serve", "--state_dir=state", "--use_cpu", "True", "--no_dashboard")


@pytest.mark.parametrize(
    "flags, message",
    [
        ("--tinker_port 0", "--tinker_port concerns only the step service; add --base_model"),
        ("--bf16 False --max_models 2", "--max_models, --bf16 concern only"),
        ("--base_model model --learning_rate 1", "--learning_rate is not a setting of troupe serve"),
        ("--base_model model --tinker_host 127.0.0.1", "tinker_host needs --tinker_port"),
        ("--base_model model --tinker_port 0 --tinker_host here", "it takes an IP address"),
        ("--base_model model --tinker_port 65536", "tinker_port is 65536"),
        ("--base_model model --max_lora_rank 0", "max_lora_rank is 0"),
        ("--base_model model --resident_lora_ranks 8 --max_lora_rank 9", "no room for max_lora_rank 9"),
        ("--base_model model --adapter_host_memory lots", "adapter_host_memory is 'lots'"),
        ("--base_model model --zero-stage 4", "zero_stage"),
        ("--base_model model --fp16", "fp16"),
        ("--base_model model --tensor_parallel_size 3 --num_processes 4", "does not divide num_processes 4"),
        ("--base_model model --tensor_parallel_size 3 --slots 2", "3 ranks, which take a slot each"),
        ("--base_model rows.jsonl", "base_model rows.jsonl is a file"),
    ],
)
def test_bad_flags_are_refused_by_name(place: Workplace, flags: str, message: str) -> None:
    assert message in place.run(*SERVE, *flags.split(), status=2).stderr


def test_the_port_and_the_key_are_checked_before_the_model(place: Workplace) -> None:
    absent = (*SERVE, "--base_model=./absent")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        refusal = place.run(*absent, f"--tinker_port={taken.getsockname()[1]}", status=2).stderr
    assert "give another tinker_port" in refusal
    Path("state/tinker_api_key").write_text("not a key\n")
    assert "tinker_api_key" in place.run(*absent, "--tinker_port=0", status=2).stderr


def test_a_signal_ends_a_download(place: Workplace) -> None:
    with socket.create_server(("127.0.0.1", 0)) as broken_hub:
        broken_hub.settimeout(PATIENCE)
        place.environment = {"HF_ENDPOINT": f"http://127.0.0.1:{broken_hub.getsockname()[1]}"}
        place.environment["HF_HOME"] = str(place.folder / "hub")
        process = place.start(*SERVE, "--base_model=owner/model")
        try:
            with broken_hub.accept()[0]:
                process.terminate()
            assert "Stopped before the base" in finish(process, 0).stderr
        finally:
            process.kill()


def test_the_base_holds_its_slots_beside_jobs(place: Workplace) -> None:
    earlier = Service(place, "--slots=3")
    try:
        with Client(earlier.state_dir) as client:
            first = client.submit(tiny_job("first", **ENDLESS), priority=1)
            large = client.submit(tiny_job("large", num_processes=3))
    finally:
        earlier.kill()
    flags = ("--base_model=model", "--slots=3", "--cpu_threads=1", "--tinker_port=0")
    with resident(place.program, place.folder, *flags) as service, service.client() as client:
        key_file = Path(service.addresses["tinker_key_file"])
        url = urlsplit(service.addresses["tinker_url"])
        assert key_file == service.state_dir / "tinker_api_key" and url.hostname == "127.0.0.1"
        socket.create_connection(("127.0.0.1", url.port)).close()
        assert client.info().base == ResidentBase(model="model", slots=1, ranks=1, threads=1)
        with pytest.raises(Refused, match="the base model model holds 1 of this service's 3"):
            client.submit(tiny_job("refused", num_processes=3))
        assert client.wait(client.submit(tiny_job("behind"))).state == "succeeded"
        assert (
            client.status(large).waiting
            == "it needs 3 slots, and the base model model holds 1 of this service's 3"
        )
        assert client.status(first).state == "running" and client.info().slots_used == 2
        [rank] = service.ready_ranks().processes
        locks = [path for path in Path(f"/proc/{rank}/fd").iterdir() if path.resolve().name == "ranks.lock"]
        assert len(locks) == 1

        service.process.terminate()
        assert service.process.wait(PATIENCE) == 0 and not Path(f"/proc/{rank}").exists()
        log = service.log.read_text()
        assert url.geturl() in log and str(key_file) in log and key_file.read_text().strip() not in log


def test_a_base_that_never_gets_ready_ends_the_service_once_jobs_have_saved(place: Workplace) -> None:
    flags = ("--base_model=model", "--slots=2", "--max_restarts=0")
    with resident(place.program, place.folder, *flags) as service, service.client() as client:
        job_id = client.submit(tiny_job("beside", **ENDLESS))
        eventually(lambda: client.status(job_id).step)
        spared = str(client.status(job_id).ranks[0].pid)

        def kill_base() -> bool:
            with contextlib.suppress(OSError):
                for children in Path(f"/proc/{service.process.pid}/task").glob("*/children"):
                    for child in set(children.read_text().split()) - {spared}:
                        os.kill(int(child), signal.SIGKILL)
            return service.process.poll() is not None

        deadline = time.monotonic() + PATIENCE
        while not kill_base():
            assert time.monotonic() < deadline
    assert service.process.returncode == 1 and "did not get ready" in service.log.read_text()
    assert list(Path("beside").glob("checkpoint-*"))


def open_tinker_session(url: str, key: str) -> None:
    connection = http.client.HTTPConnection(urlsplit(url).netloc, timeout=PATIENCE)
    connection.request("POST", "/api/v1/create_session", "{}", {"X-API-Key": key})
    assert connection.getresponse().status == 200
    connection.close()


def test_the_dashboard_and_the_metrics_show_the_clients(place: Workplace) -> None:
    flags = ("--base_model=model", "--tinker_port=0")
    with resident(place.program, place.folder, *flags) as service, service.client() as client:
        site = Site(service)
        key = Path(service.addresses["tinker_key_file"]).read_text().strip()
        for _ in range(50):
            open_tinker_session(service.addresses["tinker_url"], key)
        with client.steps() as session:
            *_, model = (session.create_model(rank=2) for _ in range(12))
            scores = model.forward_backward([Datum([1, 2, 3, 4], [2, 3, 4, 5])]).result(PATIENCE)
            model.optim_step().result(PATIENCE)
            eventually(
                lambda: any(each.updates for one in client.step_overview().clients for each in one.models)
            )
            owners = {each.owner for each in client.step_overview().clients} - {"local"}
            overview, metrics = site.read("/api/overview"), site.read("/metrics")
        with pytest.raises(Refused, match="more --slots than the base has ranks"):
            client.submit(tiny_job("refused"))

    steps = json.loads(overview)["steps"]
    assert (steps["totals"]["clients"], len(steps["clients"])) == (51, 50)
    [shown] = [each for each in steps["clients"] if each["session"] == session.id]
    assert (shown["model_count"], len(shown["models"])) == (12, 10)
    assert len(owners) == 1 and all(secret not in overview + metrics for secret in (key, *owners))
    samples = {
        name: float(value) for name, value in re.findall(r"^(troupe_.*) (\S+)$", metrics, re.MULTILINE)
    }
    labels = f'session="{session.id}",owner="local"'
    assert samples['troupe_base_state{model="model",state="ready"}'] == 1
    assert samples["troupe_step_clients"] == 51 and samples["troupe_step_models"] == 12
    assert samples[f"troupe_client_trained_tokens_total{{{labels}}}"] == 4
    assert samples[f"troupe_client_tokens_per_second{{{labels}}}"] > 0
    assert samples[f'troupe_model_loss{{{labels},model="{model.id}"}}'] == pytest.approx(scores.loss / 4)


def test_clients_get_their_solo_results_through_kills(place: Workplace) -> None:
    found = survive_kills(place.program, place.folder, clients=4, kills=2, seed=0)
    assert found.faults == [] and found.saves > 0 and found.setbacks >= 4
