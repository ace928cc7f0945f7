"""Bob tries every operation on what is alice's. The checker's two_keys_test.cpp tries every setting."""

import json
import os
import re
import shutil
from pathlib import Path
from typing import Any

import pytest
from served import ENDLESS, Workplace, eventually, grpo_job, tiny_job
from team import code_in, contents, make_keys_and_pool, team, whole
from troupe_client import Client, Datum, Refused


def test_every_operation_on_the_others_things_is_refused(place: Workplace) -> None:
    shutil.copytree("model", "base")
    with (
        team(place, f"--base_model={place.folder}/base") as two,
        two.wire("alice") as alice,
        two.wire("bob") as bob,
    ):
        two.alice.upload(two.pool / "rows.jsonl", "private/rows.jsonl")
        ended = two.alice.wait(two.alice.submit(tiny_job("out", max_steps=1))).job_id
        paused = two.alice.submit(tiny_job("later", **ENDLESS))
        two.alice.pause(paused)
        two.alice.wait(paused, "paused")
        session = alice("open_session")["session"]
        model = alice.outcome("create_model", session=session, number=0, rank=2)["result"]["model"]
        future = alice("save", model=model, number=1, name="kept", kind="sampler_weights")["future"]
        save = eventually(lambda: alice("await", future=future, wait=10).get("result"))["path"]
        sampler = alice("create_sampler", session=session, number=0, path=save)["sampler"]
        revision = alice("list_files", path=save)["revision"]
        listed = {file["name"]: file for file in alice("files", path="out")["files"]}["config.json"]
        config = {"name": "config.json", "revision": listed["revision"]}
        assert alice("download", path="out", **config)["data"]

        hers, his = two.home("alice"), two.home("bob")
        (his / "door").symlink_to(hers)
        (his / "box").mkdir()
        (his / "box/config.json").symlink_to(hers / "out/config.json")
        os.link(hers / "out/config.json", his / "config.json")
        folders = [f"{hers}/out", "../alice/out", "door/out", "absent/../door/out", "../alice/absent"]
        folders += [str(two.pool / "model"), "..", str(two.pool), "../alice/out/../../bob/box"]
        files = [f"{folder}/config.json" for folder in folders]
        jobs = [{"job_id": ended}, {"job_id": paused}]
        own = bob("open_session")["session"]
        data = [{"tokens": [1], "targets": [2], "weights": [1.0]}]
        tries: dict[str, list[dict[str, Any]]] = {
            **dict.fromkeys(["status", "stop", "cancel", "pause", "resume", "retry"], jobs),
            **dict.fromkeys(["events", "logs", "metrics"], jobs),
            "priority": [job | {"priority": 1} for job in jobs],
            "find": [{"name": "out"}],
            "compare": [{"job_ids": [ended]}],
            "resize": [{"slots": 0}],
            "submit": [
                {"job": tiny_job("mine") | {name: path}}
                for name in ("model_name_or_path", "dataset_name", "output_dir")
                for path in [*folders[:5], f"{hers}/later", "box"]
            ]
            + [{"job": tiny_job("out"), "directory": str(hers)}]
            + [{"job": tiny_job("mine"), "grid": {"dataset_name": ["rows.jsonl", "door/private"]}}],
            "upload": [{"path": path, "overwrite": True, **whole(b"his")} for path in files]
            + [{"path": path, **whole(b"his")} for path in ("box/config.json", "config.json")],
            "files": [*jobs, *({"path": path} for path in folders + files)],
            "download": [job | config for job in jobs]
            + [{"path": path, **config} for path in [*folders, *files, "box", "box/config.json", "."]]
            + [{**config, "name": "door/out/config.json"}],
            "remove": [{"path": path} for path in [*folders, *files, "door/.", "."]],
            "heartbeat": [{"session": session}],
            "describe": [{"model": model}, {"sampler": sampler}],
            "create_model": [{"session": session, "number": 1}],
            "load_model": [{"session": own, "number": 0, "path": save, "with_optimizer": False}],
            **dict.fromkeys(["forward", "forward_backward"], [{"model": model, "number": 2, "data": data}]),
            "optim_step": [{"model": model, "number": 2}],
            "save": [{"model": model, "number": 2, "name": "kept", "overwrite": True}],
            "create_sampler": [
                {"session": session, "number": 1},
                {"session": own, "number": 0, "path": save},
            ],
            "sample": [{"sampler": sampler, "number": 0, "tokens": [1]}],
            "await": [{"future": future}],
            **dict.fromkeys(["delete_save", "list_files"], [{"path": save}]),
            "read_file": [{"path": save, "revision": revision, "name": "adapter_config.json"}],
        }
        before = contents(hers), contents(two.pool / "model")
        for op, requests in tries.items():
            for fields in requests:
                reply = bob.outcome(op, **fields)
                assert code_in(reply) in ("forbidden", "not_found", "gone"), (op, fields, reply)

        shows_nothing = {
            "list": bob("list")["jobs"] == [] and bob("events")["events"] == [],
            "info": not any(bob("info")["service"]["jobs"].values()),
            "list_saves": bob("list_saves")["saves"] == bob("list_saves", model=model)["saves"] == [],
            "steps": [client["session"] for client in bob("steps")["clients"]] == [own],
            "open_session": own != session,
            # It is safe to repeat, so an unknown session is no error.
            "finish_session": bob("finish_session", session=session)["ok"]
            and alice("describe", model=model)["ok"],
        }
        assert all(shows_nothing.values()), shows_nothing
        # The refusal of an unknown operation lists the service's own tables.
        known = bob("unknown")["error"]["message"].split("it takes ")[1]
        assert {*tries, *shows_nothing} == set(re.split(r", or one of .*: |, ", known))

        assert two.bob.remove("door") and two.bob.remove("box") and two.bob.remove("config.json")
        assert (contents(hers), contents(two.pool / "model")) == before
        assert two.alice.status(paused).state == "paused" and len(alice("list_saves")["saves"]) == 1


def test_files_that_name_the_others_folders_are_not_followed(place: Workplace) -> None:
    with team(place) as two:
        job = tiny_job("out", eval_split=2, eval_strategy="steps", eval_steps=1, load_best_model_at_end=True)
        job |= {"save_strategy": "steps", "save_steps": 1, "max_steps": 1}
        job |= {"learning_rate": 0.0}
        # Bob gets a checkpoint whose best step lies in alice's folder.
        assert two.alice.wait(two.alice.submit(job)).error is None
        later = job | {"output_dir": two.home("bob") / "out", "max_steps": 2}
        with Client("state") as operator:
            later["resume_from_checkpoint"] = two.home("alice") / "out/checkpoint-1"
            assert operator.wait(operator.submit(later, directory=two.pool)).error is None
        resumed = job | {"output_dir": "more", "max_steps": 3, "resume_from_checkpoint": "out/checkpoint-2"}

        Path("reward").mkdir()
        Path("reward/adapter_config.json").write_text(
            json.dumps({"base_model_name_or_path": str(two.home("alice"))})
        )
        scored = grpo_job(place, "scored", folder="pool", reward_funcs=None)
        scored["reward_model_name_or_path"] = two.bob.upload("reward")
        assert "outside the folders" in two.bob.wait(two.bob.submit(scored)).error
        ended = two.bob.wait(two.bob.submit(resumed))
        assert any("outside the folders" in line.text for line in two.bob.logs(ended.job_id))
        assert ended.result.model_step == 2


def test_a_jobs_ranks_do_not_get_the_services_token(place: Workplace) -> None:
    place.environment["HF_TOKEN"] = "hf_made_up"
    with team(place) as two:
        job_id = two.bob.submit(tiny_job("out", **ENDLESS))
        (rank,) = eventually(lambda: (job := two.bob.status(job_id)).step and job.ranks)
        variables = Path(f"/proc/{rank.pid}/environ").read_text()
        two.bob.cancel(job_id)
    assert "hf_made_up" not in variables and f"HF_HOME={two.home('bob')}/.hub" in variables
    assert rank.host and rank.slowdown is None


def test_the_disk_quota_binds_uploads_jobs_and_saves(place: Workplace) -> None:
    shutil.copytree("model", "base")
    Path("big").write_bytes(bytes(1_500_000))
    with team(place, "--max_disk_per_key=2MB", f"--base_model={place.folder}/base") as two:
        with two.wire("bob") as bob:
            assert bob("upload", path="begun", **whole(bytes(10**6)) | {"data": b"\0"})["received"] == 1
        with pytest.raises(Refused, match="max_disk_per_key is 1.91 MiB.*over_quota"):
            two.bob.upload("big")
        two.alice.upload("big")
        two.bob.remove("begun")

        saving = {"save_strategy": "steps", "save_steps": 50, "save_total_limit": 100, "logging_steps": 10**6}
        job = two.bob.wait(two.bob.submit(tiny_job("out", **saving, **ENDLESS)))
        assert job.state == "failed" and "max_disk_per_key" in job.error
        assert (two.home("bob") / f"out/checkpoint-{job.step}").is_dir()
        with pytest.raises(Refused, match="over_quota"):
            two.bob.submit(tiny_job("other"))
        with two.bob.steps() as session:
            model = session.create_model(rank=2)
            with pytest.raises(Refused, match="max_disk_per_key"):
                model.save_state("kept").result()
            two.bob.remove("out")
            assert two.bob.files().bytes_used < 10_000
            model.forward_backward([Datum(tokens=[1], targets=[2])], "cross_entropy").result()
            model.save_state("kept").result()
            assert two.bob.files().bytes_used > session.saves()[0].bytes


def test_a_job_that_outgrows_the_disk_quota_saves_and_can_be_retried(place: Workplace) -> None:
    with team(place, "--max_disk_per_key=50MB") as two:
        first = two.bob.submit(tiny_job("out", **ENDLESS | {"save_strategy": "no", "logging_steps": 10**6}))
        eventually(lambda: two.bob.status(first).step)
        with (two.home("bob") / "ballast").open("wb") as ballast:
            ballast.truncate(50_000_000)
        job = two.bob.wait(first)
        assert job.state == "failed" and "max_disk_per_key" in job.error
        assert [path.name for path in two.home("bob").glob("out/checkpoint-*")] == [f"checkpoint-{job.step}"]

        two.bob.remove("ballast")
        second = two.bob.retry(first)
        eventually(lambda: two.bob.status(second).step > job.step)
        two.bob.cancel(second)
        assert any(line.text.endswith(f"after step {job.step}") for line in two.bob.logs(second))


def test_the_hub_is_not_offered_from_a_folder_that_is_closed_to_clients(place: Workplace) -> None:
    pool = make_keys_and_pool(place)
    words = ["serve", "--use_cpu", "--state_dir=.", "--listen=tcp://127.0.0.1:0", "--allow_hub"]
    words += [f"--server_key={place.folder}/server.key_secret", f"--client_keys={place.folder}/admitted"]
    place.folder /= "state"
    place.folder.mkdir(mode=0o700)
    assert "start the service in another" in place.run(*words, f"--allow_dir={pool}", status=2).stderr
