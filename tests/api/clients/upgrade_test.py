"""A state folder of the first release, whose TCP clients wrote straight into the allow_dir."""

import contextlib
import json
import shutil
import sqlite3
from pathlib import Path

import pytest
from served import ENDLESS, FIXTURES, ROOT, Service, Workplace, eventually, tiny_job
from team import contents, make_keys_and_pool, team
from troupe_client import Client, Refused


def write_as_first_release(state: Path, changes: dict[int, dict]) -> None:
    """Makes a new state folder with that release's database, and the jobs in only the fields that it had.

    The next version added a lineage, without which a job goes on only from checkpoints of format 1.
    """
    with contextlib.closing(sqlite3.connect(state / "jobs.db")) as now:
        jobs = now.execute(
            "SELECT record, digest, settings FROM jobs JOIN submissions ON job_id = id"
        ).fetchall()
    shutil.rmtree(state)
    state.mkdir(mode=0o700)
    shutil.copyfile(ROOT / "tests/fixtures/service/schema-1.db", state / "jobs.db")
    with contextlib.closing(sqlite3.connect(state / "jobs.db")) as then, then:
        fields = json.loads(then.execute("SELECT record FROM jobs").fetchone()[0])
        then.executescript("DELETE FROM jobs; DELETE FROM submissions; DELETE FROM events")
        for record, digest, settings in jobs:
            job = json.loads(record)
            kept = {
                *fields,
                *(["lineage", "found_model"] if job["state"] == "paused" and job["runs"] else []),
            }
            job = {name: job[name] for name in kept} | changes[job["job_id"]]
            row = [job[name] for name in ("job_id", "owner", "request_id", "slots", "state", "finished_at")]
            then.execute("INSERT INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?)", [*row, json.dumps(job)])
            then.execute("INSERT INTO submissions VALUES (?, ?, ?)", [job["job_id"], digest, settings])


def test_earlier_outputs_stay_where_they_are_and_with_their_owners(place: Workplace) -> None:
    pool = make_keys_and_pool(place)
    service = Service(place)
    try:
        with Client("state") as local:

            def submit(name: str, **more: object) -> int:
                return local.submit(tiny_job(name, **{"max_steps": 1} | more), directory=pool)

            done, replaced = (local.wait(submit(name)).job_id for name in ("done", "both"))
            replacing = local.wait(submit("both", overwrite_output_dir=True)).job_id
            paused = submit("paused", logging_dir="logs", report_to="tensorboard", **ENDLESS)
            eventually(lambda: local.status(paused).step)
            local.pause(paused)
            step = local.wait(paused, "paused").step
            local.resize(0)
            queued, thief = submit("queued"), submit("done", overwrite_output_dir=True)
            shutil.copytree(FIXTURES / "qwen3", pool / "qwen3")
            oldest = submit("oldest", model_name_or_path="qwen3", per_device_train_batch_size=2, max_steps=10)
            local.pause(oldest)
    finally:
        service.stop()
    owners = {
        done: "alice",
        replaced: "alice",
        replacing: "bob",
        paused: "alice",
        queued: "bob",
        thief: "bob",
    }
    changes = {job_id: {"owner": owner} for job_id, owner in owners.items()}
    changes[oldest] = {"owner": "bob", "claimed": True, "runs": 1, "step": 5}
    shutil.copytree(ROOT / "tests/fixtures/checkpoints/format-1", pool / "oldest/checkpoint-5")
    write_as_first_release(place.folder / "state", changes)
    before = contents(pool / "done")

    with team(place) as two:
        assert two.bob.wait(queued).error is None and "model.safetensors" in contents(
            two.bob.download(queued, "q")
        )
        assert "outside the folders" in two.bob.wait(thief).error
        assert contents(two.alice.download(done, "d")) == contents(pool / "done") == before
        assert contents(two.bob.download(replacing, "b")) == contents(pool / "both")
        with pytest.raises(Refused, match="gone"):
            two.alice.download(replaced, "r")
        two.bob.resume(oldest)
        assert two.bob.wait(oldest).error is None
        assert any("after step 5" in line.text for line in two.bob.logs(oldest))
        with pytest.raises(Refused, match="not_found"):
            two.alice.download(oldest, "stolen")
        two.alice.stop(paused)
        assert two.alice.wait(paused).result.steps == step
        assert "model.safetensors" in contents(two.alice.download(paused, "p"))

    # It holds once the database has forgotten the jobs.
    for file in (place.folder / "state").glob("jobs.db*"):
        file.unlink()
    with team(place) as two:
        assert two.alice.wait(two.alice.submit(tiny_job("new", model_name_or_path="done"))).error is None
        assert two.alice.files(str(pool / "logs")).files
        for other, name in [(two.bob, "done"), (two.bob, "paused"), (two.bob, "logs"), (two.alice, "both")]:
            for setting in ("model_name_or_path", "output_dir"):
                with pytest.raises(Refused, match="forbidden"):
                    other.submit(tiny_job("mine") | {setting: pool / name})
            with pytest.raises(Refused, match="forbidden"):
                other.download_path(str(pool / name), "stolen")
        assert two.alice.remove(str(pool / "done")) and not (pool / "done").exists()
