"""Checks that TensorBoard's own reader finds a job's log in its event files, also after resuming."""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

MODELS = Path(__file__).resolve().parent.parent / "fixtures" / "models"

# Each tag's key in log_history, and a key that marks the entries which give it.
TAGS = {
    "train/loss": ("loss", "loss"),
    "train/grad_norm": ("grad_norm", "loss"),
    "train/learning_rate": ("learning_rate", "loss"),
    "train/epoch": ("epoch", "loss"),
    "train/train_loss": ("train_loss", "train_loss"),
    "eval/loss": ("eval_loss", "eval_loss"),
}


def train(troupe: str, output: Path, *flags: object) -> None:
    job = [
        "--model_name_or_path",
        MODELS / "llama",
        "--dataset_name",
        MODELS / "rows.jsonl",
        "--output_dir",
        output,
    ]
    schedule = (
        "--per_device_train_batch_size 2 --logging_steps 1 --eval_split 0.2 --eval_steps 2 --save_steps 4"
    )
    others = "--use_cpu --report_to tensorboard --run_name check --log_level warning"
    subprocess.run(
        [troupe, "train", *map(str, [*job, *flags]), *schedule.split(), *others.split()], check=True
    )


def as_float32(value: float) -> float:
    return float(struct.unpack("f", struct.pack("f", value))[0])


def count_mismatches(output: Path, occasion: str) -> int:
    log = json.loads((output / "trainer_state.json").read_text())["log_history"]
    reader = EventAccumulator(str(output / "runs" / "check")).Reload()
    mismatches = 0
    for tag, (key, mark) in TAGS.items():
        expected = [(entry["step"], as_float32(entry[key])) for entry in log if mark in entry]
        found = [(event.step, event.value) for event in reader.Scalars(tag)]
        if expected and found == expected:
            print(f"{occasion}: {tag} has the log's {len(found)} values")
        else:
            print(f"{occasion}: {tag} has {found}, but the log has {expected}")
            mismatches += 1
    return mismatches


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", required=True, help="the program")
    troupe = parser.parse_args().troupe
    with tempfile.TemporaryDirectory() as folder:
        output = Path(folder) / "out"
        train(troupe, output, "--max_steps", 12)
        mismatches = count_mismatches(output, "first run")
        resuming = ["--resume_from_checkpoint", output / "checkpoint-4", "--overwrite_output_dir"]
        train(troupe, output, "--max_steps", 10, *resuming)
        mismatches += count_mismatches(output, "resumed from step 4")
    return 1 if mismatches else 0


if __name__ == "__main__":
    sys.exit(main())
