"""Checks a job and its resumption against a real `mlflow server` on loopback, and the real wandb offline."""

import argparse
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

MODELS = Path(__file__).resolve().parent.parent / "fixtures" / "models"
KEYS = {"loss": "train/loss", "learning_rate": "train/learning_rate", "eval_loss": "eval/loss"}
Curves = dict[str, list[tuple[int, float]]]


@contextmanager
def mlflow_server(folder: Path) -> Iterator[str]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    options = f"--host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///mlflow.db"
    server = subprocess.Popen(["mlflow", "server", *options.split()], cwd=folder, start_new_session=True)
    try:
        for _ in range(300):
            try:
                urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                break
            except OSError:
                time.sleep(1)
        yield f"http://127.0.0.1:{port}"
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def train(troupe: str, output: Path, *flags: object) -> Curves:
    job = ["--model_name_or_path", MODELS / "llama", "--dataset_name", MODELS / "rows.jsonl"]
    schedule = "--per_device_train_batch_size 2 --logging_steps 1 --eval_split 0.2 --eval_steps 2"
    others = "--save_steps 4 --use_cpu --report_to mlflow,wandb --run_name check --log_level warning"
    words = map(str, [*job, "--output_dir", output, *flags, *schedule.split(), *others.split()])
    subprocess.run([troupe, "train", *words], check=True)
    log = json.loads((output / "trainer_state.json").read_text())["log_history"]
    return {key: [(entry["step"], entry[key]) for entry in log if key in entry] for key in KEYS}


def in_mlflow() -> tuple[int, Curves]:
    """The number of runs, and the curves of the newest."""
    from mlflow import MlflowClient

    client = MlflowClient()
    runs = client.search_runs([client.get_experiment_by_name("check").experiment_id])
    assert runs[0].info.status == "FINISHED" and runs[0].data.params["save_steps"] == "4.0", runs[0]
    history = {key: client.get_metric_history(runs[0].info.run_id, key) for key in KEYS}
    return len(runs), {key: sorted((each.step, each.value) for each in history[key]) for key in KEYS}


def wandb_rows(path: Path) -> Iterator[dict[str, Any]]:
    from wandb.proto.wandb_internal_pb2 import Record

    # LevelDB's log format: blocks of 32 KiB, and records in parts, each after a header of 7 bytes.
    data, offset, whole = path.read_bytes(), 7, b""
    while offset + 7 <= len(data):
        if (left := -offset % 32768) < 7:
            offset += left
        size, kind = int.from_bytes(data[offset + 4 : offset + 6], "little"), data[offset + 6]
        whole += data[offset + 7 : offset + 7 + size]
        offset += 7 + size
        if kind in (1, 4):
            items, whole = Record.FromString(whole).history.item, b""
            yield {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def in_wandb(folder: Path) -> tuple[int, Curves]:
    """The number of run ids, and the curves of the newest folder."""
    files = sorted(folder.glob("wandb/offline-run-*/*.wandb"))
    rows = list(wandb_rows(files[-1]))
    curves = {
        key: [(row["train/global_step"], row[name]) for row in rows if name in row]
        for key, name in KEYS.items()
    }
    return len({file.name for file in files}), curves


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", required=True, help="the program")
    troupe = parser.parse_args().troupe
    os.environ.update(
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        MLFLOW_DISABLE_TELEMETRY="true",
        MLFLOW_SERVER_ENABLE_JOB_EXECUTION="false",
        MLFLOW_EXPERIMENT_NAME="check",
        WANDB_MODE="offline",
        WANDB_ERROR_REPORTING="false",
    )
    mismatches = 0
    with tempfile.TemporaryDirectory() as folder, mlflow_server(Path(folder)) as uri:
        os.environ.update(MLFLOW_TRACKING_URI=uri, WANDB_DIR=folder)
        output = Path(folder) / "out"
        again = ["--overwrite_output_dir", "--resume_from_checkpoint"]
        for occasion, flags, runs in [
            ("first run", ["--max_steps", "8"], 1),
            ("repeated from step 4", ["--max_steps", "8", *again, f"{output}/checkpoint-4"], 1),
            ("made longer", ["--max_steps", "12", *again, "latest"], 1),
            ("changed from step 4", ["--max_steps", "10", *again, f"{output}/checkpoint-4"], 2),
        ]:
            log = train(troupe, output, *flags)
            for name, found, count in [("MLflow", in_mlflow(), runs), ("W&B", in_wandb(Path(folder)), 1)]:
                agrees = found == (count, log)
                print(f"{occasion}: {name} has", "the log" if agrees else f"{found}, not {(count, log)}")
                mismatches += not agrees
    return 1 if mismatches else 0


if __name__ == "__main__":
    sys.exit(main())
