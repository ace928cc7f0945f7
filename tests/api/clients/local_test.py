"""`train`, which runs a job with no service."""

import json
import re
import shutil
import signal
import subprocess
import sys
import types
from pathlib import Path

import pytest
import troupe_client
from served import ENDLESS, FIXTURES, eventually, flags, tiny_job
from troupe_client import JobFailed, Refused, train

ROWS = [json.loads(line) for line in (FIXTURES / "rows.jsonl").read_text().splitlines()]


def settings_of(place, output_dir, **more):
    return tiny_job(output_dir, dataset_name=None, program=place.program, use_cpu=True) | more


def test_rows_in_memory_train_as_their_file_does(place):
    more = {"lr_scheduler_type": "cosine", "max_grad_norm": 0.5}
    for name, part in (("rows.jsonl", ROWS[:5]), ("held.jsonl", ROWS[5:])):
        Path(name).write_text("".join(json.dumps(row) + "\n" for row in part))
    wanted = place.ask(
        "train",
        "--use_cpu",
        '--lr_scheduler_kwargs={"num_cycles": 0.25}',
        *flags(tiny_job("file", eval_dataset_name="held.jsonl", **more)),
    )
    typed = {"lr_scheduler_kwargs": {"num_cycles": 0.25}, "report_to": ["none"], "seed": None}
    got = train(iter(ROWS[:5]), ROWS[5:], **settings_of(place, Path("memory"), **more, **typed))
    assert got["train_loss"] == wanted["train_loss"] and got["eval_loss"] == wanted["eval_loss"]
    assert Path("memory/model.safetensors").read_bytes() == Path("file/model.safetensors").read_bytes()


def test_a_dataset_saves_itself_and_is_removed_afterwards(place):
    class Dataset:
        def save_to_disk(self, path):
            self.folder = Path(path)
            self.folder.mkdir()
            shutil.copy("rows.jsonl", self.folder)

    dataset = Dataset()
    assert train(dataset, **settings_of(place, "out"))["steps"] == 4
    assert not dataset.folder.exists()


@pytest.mark.parametrize(
    ("rows", "more", "message"),
    [
        ([ROWS[0], {"input_ids": [1, 10**6]}], {}, r"rows\.jsonl:2"),
        ([ROWS[0], "text"], {}, "row 2 of rows is a str"),
        ([{"text": {1}}], {}, "in row 1 of rows, a set cannot"),
        (ROWS, {"dataset_name": "rows.jsonl"}, "both given"),
        (ROWS, {"learning_rte": 1}, "learning_rate"),
    ],
)
def test_bad_input_is_refused(place, rows, more, message):
    with pytest.raises(Refused, match=message):
        train(rows, **settings_of(place, "out", **more))


def test_a_notebook_gets_a_bar_and_a_failure_its_cause(place, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ipykernel", types.ModuleType("ipykernel"))
    monkeypatch.setenv("TERM", "xterm")
    train(ROWS, **settings_of(place, "out"))
    shown = capsys.readouterr().err
    assert re.search(r"\r4/4 \[=+\] loss", shown) and "\x1b" not in shown
    with pytest.raises(JobFailed, match=r"^[^\r]*not finite[^\r]*$"):
        train(
            ROWS,
            **settings_of(place, "diverged", optim="sgd", learning_rate=1e9, max_grad_norm=0, max_steps=50),
        )


def test_an_interrupted_job_saves_and_the_same_call_goes_on(place):
    settings = settings_of(place, "out", program=str(place.program), **ENDLESS)
    script = f"import troupe_client; troupe_client.train({ROWS}, **{settings})"
    package = Path(troupe_client.__file__).parents[1]
    for sign in ("step 2/", "Resuming from checkpoint-"):
        with open("log", "w") as log:
            process = subprocess.Popen(
                [sys.executable, "-B", "-c", script], stderr=log, env={"PYTHONPATH": str(package)}
            )
        try:
            eventually(lambda sign=sign: sign in Path("log").read_text())
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()
        assert "KeyboardInterrupt" in Path("log").read_text()
        assert list(Path("out").glob("checkpoint-*"))
