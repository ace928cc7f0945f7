"""Uploads and downloads, through the commands, the package and the wire."""

import hashlib
import random
from pathlib import Path

import pytest
from retry_test import scripted
from served import ENDLESS, Workplace, flags, tiny_job
from team import code_in, contents, team, whole
from troupe_client import Client, Refused, TroupeError


def test_a_remote_client_uploads_trains_and_downloads(place: Workplace) -> None:
    with team(place) as two:
        as_alice = two.flags("alice")
        sent = place.ask("upload", "pool/rows.jsonl", "pool/model/", "--to=in", *as_alice)["paths"]
        assert str(two.home("alice") / "in/model/config.json") in sent
        job = tiny_job(
            "out", model_name_or_path="in/model", dataset_name="in/rows.jsonl", save_strategy="epoch"
        )
        place.run("submit", *flags(job), "--follow", *as_alice)
        place.run("download", "out", "--output_dir=got/model", *as_alice)
        saved = contents(two.home("alice") / "out")
        model = {name: data for name, data in saved.items() if "/" not in name}
        assert contents(Path("got/model")) == model and "model.safetensors" in model and model != saved
        assert contents(two.alice.download(1, "again")) == model
        place.run("download", 1, "--output_dir=local")
        assert contents(Path("local")) == model
        assert "in use" in place.run("download", 1, "--output_dir=got", *as_alice, status=2).stderr
        place.run("download", "--path=in", "--output_dir=back", *as_alice)
        assert contents(Path("back")) == contents(two.home("alice") / "in")

        assert [line.split()[-1] for line in place.run("files", *as_alice).stdout.splitlines()] == [
            "NAME",
            "in/",
            "out/",
        ]
        assert place.ask("remove", "out", *as_alice)["removed"] and not two.alice.remove("out")
        with pytest.raises(Refused, match="no longer.*gone"):
            two.alice.download(1, "late")
        running = two.alice.submit(tiny_job("runs/one", **ENDLESS))
        for attempt in (
            lambda: two.alice.remove("runs"),
            lambda: two.alice.upload("pool/rows.jsonl", "runs/one/rows.jsonl"),
            lambda: two.alice.download(running, "early"),
        ):
            with pytest.raises(Refused, match=f"job {running}.*conflict"):
                attempt()
        assert place.ask("resize", "--slots=1")["slots"] == 1
        assert "operator" in place.run("resize", "--slots=2", *as_alice, status=2).stderr
        two.alice.cancel(running)


def test_the_operators_job_in_a_keys_folder_keeps_its_files(place: Workplace) -> None:
    with team(place) as two, Client("state") as operator:
        two.alice.upload("pool/rows.jsonl", "runs/rows.jsonl")
        place.ask("resize", "--slots=0")
        inputs = {"model_name_or_path": "pool/model", "dataset_name": "pool/rows.jsonl"}
        inside = operator.submit(tiny_job(str(two.home("alice") / "runs/one"), **inputs))
        operator.submit(tiny_job(str(two.pool), **inputs))
        for attempt in (
            lambda: two.alice.remove("runs"),
            lambda: two.alice.upload("pool/rows.jsonl", "runs/one/rows.jsonl"),
        ):
            with pytest.raises(Refused, match="another client's job.*conflict"):
                attempt()
        assert two.alice.remove("runs/rows.jsonl")
        operator.cancel(inside)
        assert two.alice.remove("runs")


def test_an_upload_arrives_whole_or_not_at_all(place: Workplace) -> None:
    draw = random.Random(1)
    data = draw.randbytes(2_500_000)
    Path("rows.bin").write_bytes(data)
    with team(place) as two, two.wire("alice") as alice:
        target = two.home("alice") / "deep/rows.bin"

        def send(offset: int, count: int, **more: object) -> dict:
            piece = {"offset": offset, "data": data[offset : offset + count]}
            return alice("upload", path="deep/rows.bin", **whole(data) | piece | more)

        received = 0
        while received < 1_400_000:
            offset, size = draw.choice([0, received, received, received + 1]), draw.randrange(300_000)
            received += size if offset == received else 0
            assert send(offset, size)["received"] == received and not target.exists()
        place.run("upload", "rows.bin", "--to=deep", *two.flags("alice"))
        assert target.read_bytes() == data
        assert two.alice.upload("rows.bin", "deep/rows.bin") == "deep/rows.bin"
        assert contents(two.alice.download_path("deep/rows.bin", "back")) == {"rows.bin": data}

        (listed,) = alice("files", path="deep")["files"]
        for other in (b"short", data[:-1] + b"!"):
            Path("rows.bin").write_bytes(other)
            with pytest.raises(Refused, match="conflict"):
                two.alice.upload("rows.bin", "deep/rows.bin")
        assert code_in(send(0, 3, size=3, overwrite=True)) == "bad_request" and target.read_bytes() == data
        two.alice.upload("rows.bin", "deep/rows.bin", overwrite=True)
        assert (
            code_in(alice("download", path="deep", name="rows.bin", revision=listed["revision"]))
            == "conflict"
        )

        assert code_in(send(0, 2**20 + 1)) == "too_large"
        for path, code in {
            ".hub/x": "forbidden",
            "a/.b": "forbidden",
            ".": "forbidden",
            "deep": "conflict",
        }.items():
            assert code_in(alice("upload", path=path, **whole(b""))) == code, path
        assert alice("upload", path="empty", **whole(b""))["done"]
        begun = [code_in(alice("upload", path=f"part-{n}", **whole(data) | {"data": b""})) for n in range(17)]
        assert begun == ["ok"] * 16 + ["busy"]
        two.service.kill()
    with team(place) as two:
        for number in range(1001):
            (two.home("alice") / f"deep/{number}").touch()
        assert [file.name for file in two.alice.files().files] == ["deep", "empty"]
        assert len({file.name for file in two.alice.files("deep").files}) == 1002


@pytest.mark.parametrize(
    ("name", "data"),
    [("../escaped", b"x"), ("{folder}/escaped", b"x"), ("a/../../../escaped", b"x"), ("a", b"y")],
)
def test_a_download_takes_no_name_outside_and_no_damaged_piece(
    place: Workplace, name: str, data: bytes
) -> None:
    listed = {"name": name.format(folder=place.folder), "kind": "file", "bytes": 1, "revision": "r"}
    reply = {
        "ok": True,
        "files": [listed],
        "next": None,
        "data": data,
        "sha256": hashlib.sha256(b"x").hexdigest(),
    }
    fault = "damaged" if name == "a" else "not inside"
    with scripted(place, reply), Client("state") as client:
        before = set(place.folder.rglob("*"))
        assert fault in place.run("download", 1, "--output_dir=got", status=1).stderr
        with pytest.raises(TroupeError, match=fault):
            client.download(1, "got")
        assert set(place.folder.rglob("*")) == before
