"""`troupe submit` and the other client commands, against a real service."""

import json
import os
import re
import signal
import subprocess
from typing import Any

import pytest
from served import ENDLESS, Service, Workplace, eventually, finish, flags, tiny_job
from troupe_client import Client

STEERING = "\x1b[2J\x07\r\x9b31m\u202e"
CONTROLS = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]")


def submit(place: Workplace, output_dir: str, **more: Any) -> int:
    return int(place.run("submit", *flags(tiny_job(output_dir, **more))).stdout)


def test_a_followed_job_gives_what_train_gives(place: Workplace, service: Service) -> None:
    (place.folder / "job.yaml").write_text(json.dumps(tiny_job("served", max_steps=9, eval_split=0.25)))
    ended = place.run("submit", "--follow", "job.yaml", "--max-steps", 3, "--priority", -5, "--json")
    job = json.loads(ended.stdout)
    assert (job["state"], job["step"], job["priority"]) == ("succeeded", 3, -5)
    assert job["settings"]["dataset_name"] == str(place.folder / "rows.jsonl")
    assert re.findall(r"step (\d)  loss", ended.stderr) == ["1", "2", "3"]
    assert f"eval_loss {job['eval_loss']:.4f}" in ended.stderr

    place.run("train", "job.yaml", "--max_steps=3", "--output_dir=direct", "--use_cpu")
    served, direct = (place.folder / name / "model.safetensors" for name in ("served", "direct"))
    assert served.read_bytes() == direct.read_bytes()

    events = [json.loads(line) for line in place.run("logs", 1, "--json").stdout.splitlines()]
    assert [event["step"] for event in events if event["kind"] == "step"] == [1, 2, 3]
    assert place.run("logs", 1).stdout in ended.stderr
    assert place.ask("logs", 1, "--tail=1", "--follow") == events[-1]
    assert re.search(r"^step +3/3$", place.run("status", 1).stdout, re.MULTILINE)


def test_pause_resume_and_cancel(place: Workplace, client: Client) -> None:
    job_id = submit(place, "long", **ENDLESS, logging_steps=100)
    follower = place.start("logs", job_id, "--follow")
    eventually(lambda: client.status(job_id).step)
    assert re.search(r"^0 +training +\S+ +cpu +\d+ ", place.run("status", job_id).stdout, re.MULTILINE)
    assert place.ask("pause", job_id) == {"job_id": job_id, "state": "running", "stopping": "pause"}
    client.wait(job_id, "paused")
    assert place.ask("resume", job_id)["state"] in ("queued", "running")
    place.run("cancel", job_id)
    followed = finish(follower, 1)
    assert "running (pausing)" in followed.stdout
    assert f"job {job_id} was cancelled" in followed.stderr
    assert f"Job {job_id} is cancelled" in place.run("cancel", job_id).stderr
    assert "cancelled" in place.run("resume", job_id, status=2).stderr


def test_following_outlasts_a_restart_and_ending_it_spares_the_job(
    place: Workplace, service: Service, client: Client
) -> None:
    submitter = place.start("submit", "--follow", *flags(tiny_job("long", **ENDLESS, logging_steps=10**6)))
    assert submitter.stdout is not None
    job_id = int(submitter.stdout.readline())
    submitter.terminate()
    finish(submitter, -signal.SIGTERM)
    assert client.wait(job_id, "running").stopping is None

    follower = place.start("logs", job_id, "--follow", "--json", "--timeout=3")
    assert follower.stdout is not None
    lines = [follower.stdout.readline()]
    service.kill()
    service.start()
    client.cancel(job_id)
    lines += follower.stdout.readlines()
    finish(follower, 1)
    assert [json.loads(line)["seq"] for line in lines] == [event.seq for event in client.events(job_id)]


def test_request_ids_and_lists(place: Workplace, service: Service) -> None:
    assert place.ask("list") == {"jobs": [], "more": False}
    first = ["submit", *flags(tiny_job("first", **ENDLESS, num_processes=2)), "--request_id=once"]
    assert place.ask(*first) == {"job_id": 1, "created": True, "request_id": "once"}
    assert place.ask(*first) == {"job_id": 1, "created": False, "request_id": "once"}
    assert "once" in place.run(*first, "--seed=1", status=2).stderr
    assert [submit(place, name) for name in ("second", "third")] == [2, 3]

    rows = [line.split() for line in place.run("list").stdout.splitlines()[1:]]
    assert [(row[0], row[1], row[-1]) for row in rows] == [
        ("3", "queued", "third"),
        ("2", "queued", "second"),
        ("1", "running", "first"),
    ]
    page = place.ask("list", "--states=queued,paused", "--limit=1")
    assert ([job["job_id"] for job in page["jobs"]], page["more"]) == ([3], True)
    assert len(place.ask("list", "--limit=0")["jobs"]) == 3


def test_a_sweep_is_ranked_by_its_held_out_loss(place: Workplace, service: Service) -> None:
    (place.folder / "job.yaml").write_text(json.dumps(tiny_job("sweep", eval_split=0.25, learning_rate=1)))
    grid = ["--grid", "learning-rate=1e-2,1e-3", "--grid=seed=1,2"]
    ended = place.run("submit", *grid, "job.yaml", "--follow")
    assert ended.stdout == "1\n2\n3\n4\n"
    jobs = place.ask("list")["jobs"]
    assert (jobs[0]["name"], jobs[0]["output_dir"]) == (
        "sweep-4",
        str(place.folder / "sweep/4-learning_rate-1e-3_seed-2"),
    )
    losses = {job["job_id"]: job["eval_loss"] for job in jobs}
    # The seed chooses the held-out rows, so there are two rankings. The list may end within the sweep.
    tables = place.run("list", "--limit=1").stdout.split("\nRanked by eval_loss, lowest first")[1:]
    for table, ids in zip(tables, ([2, 4], [1, 3]), strict=True):
        heading, *rows, verdict = (line.split() for line in table.strip().splitlines()[1:])
        assert heading == ["PLACE", "JOB", "STATE", "EVAL_LOSS", "AT_STEP", "learning_rate", "NAME"]
        order = sorted(ids, key=losses.__getitem__)
        assert [(int(row[1]), row[3], row[5]) for row in rows] == [
            (job_id, f"{losses[job_id]:.4f}", "0.01" if job_id < 3 else "0.001") for job_id in order
        ]
        assert f"{order[0]}," in verdict and table in ended.stderr
    assert f"{losses[4]:.4f}  (the saved model, of step 4)" in place.run("status", "sweep-4").stdout


def test_several_jobs_by_id_or_name(place: Workplace, client: Client) -> None:
    submitted = place.run("submit", *flags(tiny_job("long", **ENDLESS, num_processes=2, lora_r=4)))
    assert "warning: no effect" in submitted.stderr and "lora_r" in submitted.stderr
    assert [submit(place, folder, run_name="twin") for folder in "ab"] == [2, 3]
    place.run("priority", 2, "--to", -3)
    assert "Job 2 waits: job 3 is ahead of it" in eventually(
        lambda: (client.status(2).waiting or "").startswith("job 3") and place.run("list").stderr
    )
    assert re.search("^waiting +it needs 1 slot", place.run("status", 3).stdout, re.MULTILINE)
    assert "give an id" in place.run("cancel", "twin", status=2).stderr
    assert "no job 9" in place.run("cancel", 2, 9, 3, status=2).stderr
    assert [client.status(job_id).state for job_id in (2, 3)] == ["cancelled"] * 2
    assert place.run("retry", "twin").stdout == "4\n"
    assert place.ask("stop", "long") == {"job_id": 1, "state": "running", "stopping": "stop"}
    assert [client.wait(job_id).state for job_id in (1, 4)] == ["succeeded"] * 2
    assert (place.folder / "long/model.safetensors").exists()

    reader, writer = os.pipe()
    os.close(reader)
    words = [str(place.program), "list", "--json"]
    unread = subprocess.run(words, env=place.environment, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert (unread.returncode, unread.stderr) == (-signal.SIGPIPE, b"")


def test_a_failed_job_cannot_steer_the_terminal(place: Workplace, service: Service) -> None:
    (place.folder / f"bad{STEERING}.jsonl").write_text('{"input_ids": [1, 999999]}\n')
    job = tiny_job(f"out{STEERING}", run_name=f"name{STEERING}\nforged", dataset_name=f"bad{STEERING}.jsonl")
    texts = [
        place.run("submit", "--follow", *flags(job), status=1).stderr,
        place.run("submit", *flags(tiny_job("other", dataset_name=f"missing{STEERING}")), status=2).stderr,
        *(
            place.run(*words, *form).stdout
            for words in (["status", 1], ["logs", 1], ["list"])
            for form in ([], ["--json"])
        ),
    ]
    for text in texts:
        assert "\\u001b[2j" in text.lower()
        assert not CONTROLS.search(text) and "\nforged" not in text
    assert "999999" in texts[0]
    assert place.ask("status", 1)["name"] == job["run_name"]


def test_what_the_service_refuses_ends_with_status_2(place: Workplace, service: Service) -> None:
    for command in ("status", "logs", "stop", "cancel", "pause", "resume", "retry"):
        assert "77" in place.run(command, 77, status=2).stderr
    assert "no job named 'seven'" in place.run("status", "seven", status=2).stderr
    assert "sleeping" in place.run("list", "--states=sleeping", status=2).stderr
    assert "slots" in place.run("submit", *flags(tiny_job("wide", num_processes=3)), status=2).stderr
    assert place.ask("list")["jobs"] == []


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        (["list", "--timeout=0.1"], 1, "start one with `troupe serve"),
        (["list", "--timeout=nan"], 2, "'nan' is not a number"),
        (["list", "--state_dir=a", "--endpoint=ipc://b"], 2, "name one service"),
        (["list", "--server_key=server.key"], 2, "are for a tcp:// endpoint"),
        (["list", "--limt=3"], 2, "the nearest is --limit"),
        (["status"], 2, "job_id is required"),
        (["priority", "1"], 2, "--to is required"),
        (["submit", "--grid", "seed"], 2, "as in learning_rate=1e-4,3e-4"),
        (["submit", "--grid", "seed=1,2", "--seed", "3"], 2, "both give seed"),
        (["submit", "--model_name_or_path=model", "--learning_rte=1"], 2, "learning_rate"),
        (["submit", "--model_name_or_path=model", "--max_length=x"], 2, "from the command line"),
        (["submit", "--model_name_or_path=model", "--output_dir=\udcff"], 2, "not UTF-8"),
    ],
)
def test_mistakes_need_no_service(place: Workplace, words: list[str], status: int, message: str) -> None:
    ended = place.run(*words, status=status)
    assert message in ended.stderr and ended.stdout == ""


def test_tcp(place: Workplace, tcp_service: Service) -> None:
    endpoint = f"--endpoint={tcp_service.addresses['tcp_endpoint']}"
    assert "--server_key" in place.run("list", endpoint, status=2).stderr
    place.environment["TROUPE_SERVER_KEY"] = "server.key"
    refused = place.run("list", endpoint, "--client_key=stranger.key_secret", "--timeout=0.3", status=1)
    assert "lists yours" in refused.stderr

    as_alice = ["submit", endpoint, "--client_key=alice.key_secret", *flags(tiny_job("out"))]
    place.run(*as_alice, "--output_dir=../escaped", status=2)
    job = place.ask(*as_alice, "--follow")
    assert (job["owner"], job["output_dir"]) == (
        "alice",
        str(place.folder / "allowed/troupe-clients/alice/out"),
    )
    heading, row = (line.split() for line in place.run("list").stdout.splitlines())
    assert (heading[-2], row[-2]) == ("OWNER", "alice")
