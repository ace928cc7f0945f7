"""The Python package, against a real service."""

import dataclasses
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from served import ENDLESS, ROOT, Service, Workplace, eventually, tiny_job
from troupe_client import Client, NoAnswer, Refused, StateEvent, StepEvent

OFFLINE = ["--no-deps", "--no-index", "--no-cache-dir", "--disable-pip-version-check"]


def test_a_job_from_start_to_end(place: Workplace, client: Client) -> None:
    settings = tiny_job(
        "out", dataset_name=Path("rows.jsonl"), eval_split=0.25, seed=None, report_to=["none"]
    )
    settings |= {"lr_scheduler_type": "cosine", "lr_scheduler_kwargs": {"num_cycles": 0.25}, "packing": False}
    job_id = client.submit(settings, request_id="one")
    assert client.submit(settings, request_id="one") == job_id
    events = list(client.events(job_id, follow=True))
    assert [event.state for event in events if isinstance(event, StateEvent)] == [
        "queued",
        "running",
        "succeeded",
    ]

    job = client.wait(job_id)
    assert job.result is not None and job.result.steps == job.step == 4
    # So the records have every field of the protocol.
    status = place.run("status", job_id, "--json").stdout.replace('"eval_rewards/', '"eval_rewards_')
    assert dataclasses.asdict(job) == json.loads(status)
    history = json.loads(Path("out/trainer_state.json").read_text())["log_history"]
    steps = [event for event in events if isinstance(event, StepEvent)]
    assert [event.loss for event in steps] == [entry["loss"] for entry in history if "loss" in entry]

    metrics = client.metrics(job_id)
    assert metrics.steps == steps and metrics.evaluations[-1].eval_loss == job.eval_loss
    assert list(client.events(job_id, after=events[2].seq)) == events[3:]
    assert list(client.events(tail=2)) == events[-2:]
    assert list(client.logs(job_id)) == [event for event in events if event.kind == "log"] != []
    assert client.info().jobs["succeeded"] == 1


def test_steering_and_paging(client: Client) -> None:
    long = client.submit(tiny_job("long", **ENDLESS, num_processes=2, logging_steps=100))
    waiting = [client.submit(tiny_job(f"short-{index}")) for index in range(3)]
    assert [job.job_id for job in client.jobs(page_size=2)] == [*reversed(waiting), long]
    assert [client.pause(waiting[0]), client.resume(waiting[0])] == ["paused", "queued"]
    assert [client.cancel(job_id) for job_id in waiting] == ["cancelled"] * 3
    assert [job.job_id for job in client.jobs("running", "paused")] == [long]
    again = client.retry(waiting[0])
    client.set_priority(again, -7)
    assert (client.status(again).priority, client.cancel(again)) == (-7, "cancelled")

    eventually(lambda: client.status(long).step)
    assert [(rank.rank, rank.device) for rank in client.status(long).ranks] == [(0, "cpu"), (1, "cpu")]
    with pytest.raises(TimeoutError, match="still running"):
        client.wait(long, timeout=0.05)
    client.pause(long)
    assert Path(f"long/checkpoint-{client.wait(long, 'paused').step}").is_dir()
    assert client.stop(long) == "queued" and client.wait(long).state == "succeeded"


def test_a_job_file_and_a_sweep(client: Client, caplog: pytest.LogCaptureFixture) -> None:
    Path("job.yaml").write_text(json.dumps(tiny_job("out", eval_split=0.25, lora_r=4)))
    single = client.wait(client.submit("job.yaml"))
    assert "no effect, from" in caplog.text and "job.yaml: lora_r" in caplog.text
    ids = client.sweep(Path("job.yaml"), {"learning_rate": [1e-2, 1e-3]})
    assert [client.wait(job_id).name for job_id in ids] == ["out-1", "out-2"]
    assert client.find("out-2") == ids[1]
    jobs = list(client.jobs())
    assert [job.settings.get("learning_rate") for job in jobs] == ["0.001", "0.01", None]
    (ranking,) = client.compare([single.job_id, *ids])
    losses = sorted((job.result.eval_loss, job.job_id) for job in jobs if job.result)
    assert [(job.eval_loss, job.job_id) for job in ranking.jobs] == losses and ranking.best == losses[0][1]
    assert {job.settings["learning_rate"] for job in ranking.jobs} == {"0.001", "0.01", "5e-05"}


def test_refusals(client: Client) -> None:
    for settings, code, words in [
        (tiny_job("out", learning_rte=1), "invalid_job", "learning_rate"),
        (tiny_job("out", run_name="x" * 300_000), "too_large", ""),
        (tiny_job("out", run_name="x" * 5_000_000), "too_large", "256 KiB"),
    ]:
        with pytest.raises(Refused) as refusal:
            client.submit(settings)
        assert refusal.value.code == code and words in str(refusal.value)
    with pytest.raises(Refused, match="not_found"):
        client.status(5)
    with pytest.raises(TypeError, match="cannot send"):
        client.submit(tiny_job("out", seed={1}))
    assert list(client.jobs()) == []


def test_tcp(tcp_service: Service) -> None:
    endpoint = tcp_service.addresses["tcp_endpoint"]
    with Client(endpoint=endpoint, server_key="server.key", client_key="alice.key_secret") as alice:
        assert alice.status(alice.submit(tiny_job("out"))).owner == "alice"
        with pytest.raises(Refused, match="forbidden"):
            alice.submit(tiny_job("../escaped"))
    stranger = Client(
        endpoint=endpoint, server_key="server.key", client_key="stranger.key_secret", timeout=0.3
    )
    with stranger, pytest.raises(NoAnswer, match="lists yours"):
        stranger.info()
    with pytest.raises(ValueError, match="needs server_key"):
        Client(endpoint=endpoint)
    with pytest.raises(ValueError, match="no secret key"):
        Client(endpoint=endpoint, server_key="server.key", client_key="admitted/alice.key")


def python(*words: str, cwd: str = ".") -> str:
    return subprocess.run(
        [sys.executable, *words], cwd=cwd, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def copy_package(folder: str) -> None:
    """A build writes into its source folder, and would take up what an earlier one left there."""
    leftovers = shutil.ignore_patterns("build", "*.egg-info", "__pycache__", ".*")
    shutil.copytree(ROOT / "api/python", folder, ignore=leftovers)


def test_its_wheel_installs_and_works(place: Workplace, service: Service) -> None:
    copy_package("source")
    python("-m", "pip", "wheel", *OFFLINE, "--no-build-isolation", "./source")
    (wheel,) = Path().glob("*.whl")
    python("-m", "pip", "install", *OFFLINE, "--target=site", str(wheel))
    assert Path("site/troupe_client/py.typed").exists()
    script = "import troupe_client as t; print(t.__file__, t.Client('../state').info().version)"
    file, version = python("-c", script, cwd="site").split()
    assert Path(file).is_relative_to(place.folder / "site")
    assert wheel.name == f"troupe_client-{version}-py3-none-any.whl"


@pytest.mark.skipif(shutil.which("git") is None, reason="git is not installed")
def test_it_installs_from_a_git_url(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.chdir(tmp_path)
    # Under a git hook, such variables name the caller's own repository.
    for name in [name for name in os.environ if name.startswith("GIT_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", os.devnull)
    monkeypatch.setenv("GIT_CONFIG_NOSYSTEM", "1")
    copy_package("repository/api/python")
    git = ["git", "-C", "repository", "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message=Add the client"]):
        subprocess.run([*git, *words], check=True)

    url = f"git+{(tmp_path / 'repository').as_uri()}#subdirectory=api/python"
    python("-m", "pip", "install", *OFFLINE, "--no-build-isolation", "--target=site", url)
    assert Path("site/troupe_client/py.typed").exists()
    file = python("-c", "import troupe_client; print(troupe_client.__file__)", cwd="site").strip()
    assert Path(file).samefile("site/troupe_client/__init__.py")
