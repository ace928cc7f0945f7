"""Counts what the host does for bf16 steps of Qwen2.5-0.5B, on the CUDA stand-in without its kernels."""

import argparse
import collections
import json
import subprocess
import tempfile
from pathlib import Path

import torch
import transformers
from profile_step import actor_seconds_in_a_step
from tables import describe_machine, print_table

ROWS = 4
LENGTH = 1024
STEPS = (10, 110)
LORA = ["--use_peft", "--lora_target_modules", "all-linear"]
JOBS = {"All weights": [], "LoRA": LORA, "LoRA without dropout": [*LORA, "--lora_dropout", "0"]}


def write_job(folder: Path) -> list[str]:
    transformers.logging.disable_progress_bar()
    config = transformers.Qwen2Config(
        hidden_size=896,
        num_hidden_layers=24,
        num_attention_heads=14,
        num_key_value_heads=2,
        intermediate_size=4864,
        vocab_size=151936,
        tie_word_embeddings=True,
    )
    transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(
        folder / "model"
    )
    (folder / "rows.jsonl").write_text((json.dumps({"input_ids": list(range(LENGTH))}) + "\n") * ROWS)
    return [
        *("--model_name_or_path", str(folder / "model"), "--dataset_name", str(folder / "rows.jsonl")),
        *("--output_dir", str(folder / "out"), "--overwrite_output_dir", "--save_strategy", "no"),
        *("--per_device_train_batch_size", str(ROWS), "--bf16", "--use_cpu", "false", "--logging_steps", "1"),
        *("--gpu_self_check", "never"),  # No kernel runs, so none would pass.
    ]


def read_counts(folder: Path) -> collections.Counter[str]:
    counts: collections.Counter[str] = collections.Counter()
    for line in (folder / "work").read_text().splitlines():
        count, name = line.split(maxsplit=1)
        counts[name] = int(count)
    for path in folder.glob("counts.*"):
        counts.update({name: int(count) for name, count in map(str.split, path.read_text().splitlines())})
        path.unlink()
    return counts


def counts_in_a_step(command: list[str], folder: Path) -> dict[str, str]:
    subprocess.run([*command, "--max_steps", str(STEPS[0]), "--log_level", "error"], check=True)
    shorter = read_counts(folder)
    seconds = actor_seconds_in_a_step([*command, "--max_steps", str(STEPS[1])], STEPS[1])
    longer = read_counts(folder)
    counts = {
        name: f"{(count - shorter[name]) / (STEPS[1] - STEPS[0]):.0f}" for name, count in longer.items()
    }
    return counts | {"ms on the actors' threads, the stand-in's own included": f"{seconds * 1e3:.1f}"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"), help="the build, with the stand-in")
    build = parser.parse_args().build.resolve()
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as scratch:
        folder = Path(scratch)
        command = [
            *("env", f"TROUPE_CUDA_MODULE={build}/tests/libtroupe_cuda_standin.so", "TROUPE_STANDIN_GPUS=1"),
            *(f"TROUPE_STANDIN_DRY={folder}/work", f"TROUPE_STANDIN_COUNTS={folder}/counts"),
            *(str(build / "troupe"), "train", *write_job(folder)),
        ]
        columns = {job: counts_in_a_step([*command, *flags], folder) for job, flags in JOBS.items()}
    names = dict.fromkeys(name for column in columns.values() for name in column)
    rows = [
        {"In a step": name} | {job: column.get(name, "0") for job, column in columns.items()}
        for name in names
    ]
    print_table(describe_machine(), rows)


if __name__ == "__main__":
    main()
