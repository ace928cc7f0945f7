"""Trains a real model with fp32 AdamW, with 8-bit moments and in pure bf16, and compares the held-out losses.

Downloads the model by its hub name. The last rows of --data are held out.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M"
TOLERANCE = 0.01
HELD_OUT = 64
BASELINE = "fp32 AdamW"
VARIANTS = {
    BASELINE: {"optim": "adamw_torch", "bf16": "false"},
    "8-bit AdamW": {"optim": "adamw_8bit", "bf16": "false"},
    "pure bf16": {"optim": "adamw_torch", "pure_bf16": "true"},
}


def write_rows(path: Path, lines: list[str]) -> None:
    problems = [json.loads(line) for line in lines]
    rows = [
        {"prompt": f"Question: {row['question']}\nAnswer:", "completion": f" {row['answer']}"}
        for row in problems
    ]
    path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


def held_out_loss(troupe: Path, settings: dict[str, str]) -> float:
    with tempfile.TemporaryDirectory() as output:
        words = [word for name, value in settings.items() for word in (f"--{name}", value)]
        command = [str(troupe), "train", *words, "--output_dir", output, "--json"]
        job = subprocess.run(command, capture_output=True, text=True, check=False)
    if job.returncode != 0:
        sys.exit(job.stderr)
    return float(json.loads(job.stdout)["eval_loss"])


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, required=True, help="the program")
    parser.add_argument("--data", type=Path, required=True, help="JSON lines with a question and an answer")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch", type=int, default=1, help="rows in a step")
    arguments = parser.parse_args()
    lines = [line for line in arguments.data.read_text(encoding="utf-8").split("\n") if line]
    trained = arguments.steps * arguments.batch
    if len(lines) < trained + HELD_OUT:
        parser.error(f"--data has {len(lines)} rows, but {trained} are trained on and {HELD_OUT} held out")

    model = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    losses = {}
    with tempfile.TemporaryDirectory() as folder:
        write_rows(Path(folder, "train.jsonl"), lines[:trained])
        write_rows(Path(folder, "held.jsonl"), lines[-HELD_OUT:])
        job = {
            "model_name_or_path": model,
            "dataset_name": f"{folder}/train.jsonl",
            "eval_dataset_name": f"{folder}/held.jsonl",
            "per_device_train_batch_size": str(arguments.batch),
            "max_steps": str(arguments.steps),
            "learning_rate": "5e-5",
            "eval_on_start": "false",
            "save_strategy": "no",
            "use_cpu": "true",
        }
        for name, settings in VARIANTS.items():
            losses[name] = held_out_loss(arguments.troupe, job | settings)
            print(f"{name}: {losses[name]:.4f}, {losses[name] / losses[BASELINE] - 1:+.2%}", flush=True)
    return 0 if all(abs(loss / losses[BASELINE] - 1) <= TOLERANCE for loss in losses.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
