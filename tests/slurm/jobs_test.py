"""What clients and Slurm's operators do to a job."""

import json
import urllib.request

from on_slurm import Site, endless_job
from served import eventually, tiny_job
from troupe_client import Client


def test_a_job_is_shown_as_a_local_one_is(site: Site) -> None:
    site.serve("--slurm_partition=spare", "--slurm_minutes=30", "--slurm_arg=--comment=$(false)")
    name = "%j $(touch made) `touch made`\n#SBATCH --hold"
    job = site.client.submit(endless_job("o%j; 'ut", run_name=name, num_processes=2, zero_stage=3))
    status = site.until_training(job, ranks=2)
    assert (status["state"], status["name"], status["waiting"]) == ("running", name, None)
    assert all(rank["host"] for rank in status["ranks"])
    [slurm_job] = site.slurm_jobs()
    assert status["slurm_job_id"] == slurm_job
    asked = [
        site.cluster.show(slurm_job, field) for field in ("Partition", "TimeLimit", "Comment", "NumNodes")
    ]
    assert asked == ["spare", "30:00", "$(false)", "2"]

    assert site.service is not None
    page, _, token = site.service.addresses["dashboard"].partition("?")
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
        f"{page}api/jobs/{job}?{token}"
    ) as reply:
        assert f'"slurm_job_id":{slurm_job}' in json.dumps(json.load(reply), separators=(",", ":"))

    losses = site.finish(job, "o%j; 'ut")
    assert site.client.metrics(job).steps[-1].loss == losses[len(losses)]
    assert site.log(job)[0] == f"Slurm job {slurm_job} runs on n[1-2]"
    assert not list(site.place.folder.rglob("made"))
    site.until_cleared()
    assert site.cluster.show(slurm_job, "State") == "COMPLETED"


def test_pause_resume_and_cancel(site: Site) -> None:
    site.serve("--slurm_ranks_per_node=2")
    job = site.client.submit(endless_job(num_processes=2))
    assert site.cluster.show(site.until_training(job, ranks=2)["slurm_job_id"], "NumNodes") == "1"
    site.client.pause(job)
    step = site.until(job, "paused").step
    assert (site.place.folder / f"out/checkpoint-{step}").is_dir()
    site.until_cleared()

    site.client.resume(job)
    site.until_training(job, ranks=2, past=step)
    assert any(line.endswith(f"after step {step}") for line in site.log(job))
    site.client.cancel(job)
    site.until(job, "cancelled")
    site.until_cleared()
    assert [path.name for path in site.place.folder.glob("out/checkpoint-*")] == [f"checkpoint-{step}"]


def test_a_pending_job_says_why_and_can_be_taken_back(site: Site) -> None:
    site.serve()
    other = site.occupy()
    first, second = (site.client.submit(tiny_job(name)) for name in ("first", "second"))
    for job in (first, second):
        eventually(lambda job=job: "PENDING (" in (site.client.status(job).waiting or ""))
        assert site.client.status(job).state == "queued"
    site.client.cancel(first)
    site.client.pause(second)
    site.until(first, "cancelled")
    site.until(second, "paused")
    site.until_cleared()
    site.cluster.run("scancel", other)
    site.client.resume(second)
    site.until(second, "succeeded")
    assert not (site.place.folder / "first").exists()


def test_an_urgent_job_shrinks_an_elastic_one_and_then_preempts_it(site: Site) -> None:
    site.serve("--slots=2", "--slurm_regrow_seconds=2")
    job = site.client.submit(endless_job(num_processes=2, min_processes=1))
    site.until_training(job, ranks=2)
    small = site.client.submit(endless_job("small"), priority=5)
    site.until_training(small, ranks=1)
    site.until_training(job, ranks=1)
    site.client.cancel(small)
    site.until_training(job, ranks=2)
    site.until(site.client.submit(tiny_job("large", num_processes=2), priority=5), "succeeded")
    assert "pre-empted" in site.reasons(job)
    site.until_training(job, ranks=2)
    site.finish(job)


def test_slurm_preempts_and_requeues_a_job_while_no_service_runs(site: Site) -> None:
    site.serve()
    job = site.client.submit(endless_job(num_processes=2))
    slurm_job = site.until_training(job, ranks=2)["slurm_job_id"]
    site.kill()
    urgent = site.occupy("urgent")
    eventually(lambda: site.cluster.show(urgent, "State") == "RUNNING")
    [checkpoint] = site.place.folder.glob("out/checkpoint-*")
    site.cluster.run("scancel", urgent)
    eventually(lambda: site.cluster.show(slurm_job, "State") == "RUNNING")
    site.serve()
    step = int(checkpoint.name.removeprefix("checkpoint-"))
    site.until_training(job, ranks=2, past=step + 3)
    site.finish(job)
    assert site.slurm_jobs() == [slurm_job]
    assert any(line.endswith(f"after step {step}") for line in site.log(job))


def test_a_requeued_job_waits_and_goes_on(site: Site) -> None:
    site.serve()
    job = site.client.submit(endless_job())
    slurm_job = site.until_training(job, ranks=1)["slurm_job_id"]
    site.cluster.run("scontrol", "requeuehold", slurm_job)
    waiting = site.until(job, "queued")
    assert f"Slurm job {slurm_job} is PENDING" in waiting.waiting and not waiting.ranks
    site.cluster.run("scontrol", "release", slurm_job)
    site.until_training(job, ranks=1, past=waiting.step)
    site.finish(job)
    assert site.slurm_jobs() == [slurm_job]
    assert any(line.endswith(f"after step {waiting.step}") for line in site.log(job))


def test_a_job_that_preemption_cancels_is_submitted_again(site: Site) -> None:
    site.serve("--slurm_partition=spare")
    job = site.client.submit(endless_job(num_processes=2))
    slurm_job = site.until_training(job, ranks=2)["slurm_job_id"]
    urgent = site.occupy("urgent")
    eventually(lambda: len(site.slurm_jobs()) == 2)
    assert list(site.place.folder.glob("out/checkpoint-*"))
    site.cluster.run("scancel", urgent)
    site.until_training(job, ranks=2, not_in=slurm_job)
    site.finish(job)


def test_scancel_ends_a_job_with_a_checkpoint(site: Site) -> None:
    site.serve()
    job = site.client.submit(endless_job(num_processes=2))
    site.cluster.run("scancel", site.until_training(job, ranks=2)["slurm_job_id"])
    failed = site.until(job, "failed")
    assert "was cancelled in Slurm" in failed.error
    assert (site.place.folder / f"out/checkpoint-{failed.step}").is_dir()
    assert len(site.slurm_jobs()) == 1
    again = site.client.retry(job)
    site.until_training(again, ranks=2, past=failed.step)
    assert any(line.endswith(f"after step {failed.step}") for line in site.log(again))


def test_a_job_outlasts_its_time_limit(site: Site) -> None:
    site.serve("--slurm_minutes=2", "--slurm_save_seconds=75")
    job = site.client.submit(endless_job(num_processes=2, logging_steps=20))
    slurm_job = site.until_training(job, ranks=2)["slurm_job_id"]
    site.until_training(job, ranks=2, not_in=slurm_job)
    assert "time limit" in site.reasons(job)
    assert site.cluster.show(slurm_job, "State") == "COMPLETED"
    assert any(line.startswith("Resuming from") for line in site.log(job))


def test_refusals_reach_the_client(site: Site) -> None:
    site.serve("--slurm_partition=absent")
    assert "nvalid partition" in site.until(site.client.submit(tiny_job("out")), "failed").error
    site.kill()
    site.serve("--slurm_partition=main")
    (site.place.folder / "bad.jsonl").write_text("{\n")
    job = site.client.submit(tiny_job("out", dataset_name="bad.jsonl", num_processes=2))
    assert "bad.jsonl" in site.until(job, "failed").error
    assert len(site.slurm_jobs()) == 1


def test_a_tcp_job_is_checked_again_on_its_node(site: Site) -> None:
    folder = site.place.folder
    for name in ("server", "alice"):
        site.place.run("keys", name)
    for name in ("admitted", "allowed", "public"):
        (folder / name).mkdir()
    (folder / "alice.key").rename(folder / "admitted/alice.key")
    (folder / "model").rename(folder / "public/model")
    rows = folder / "public/rows.jsonl"
    rows.write_text((folder / "rows.jsonl").read_text())
    site.serve(
        "--listen=tcp://127.0.0.1:0",
        f"--server_key={folder}/server.key_secret",
        f"--client_keys={folder}/admitted",
        f"--allow_dir={folder}/allowed",
        f"--allow_read_dir={folder}/public",
    )
    assert site.service is not None
    endpoint = site.service.addresses["tcp_endpoint"]
    inputs = {
        "model_name_or_path": str(folder / "public/model"),
        "dataset_name": str(rows),
        "num_processes": 2,
    }
    with Client(endpoint=endpoint, server_key="server.key", client_key="alice.key_secret") as alice:
        site.until(alice.submit(tiny_job("first", **inputs)), "succeeded")
        other = site.occupy()
        job = alice.submit(tiny_job("second", **inputs))
    eventually(lambda: site.slurm_jobs("pending"))
    rows.unlink()
    rows.symlink_to(folder / "rows.jsonl")
    site.cluster.run("scancel", other)
    assert "outside" in site.until(job, "failed").error
