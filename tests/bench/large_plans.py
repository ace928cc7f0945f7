"""Measures the processor time of `troupe plan` for large models on 1,024 ranks."""

import argparse
import json
import resource
import subprocess
import tempfile
from pathlib import Path

FIELDS = (
    "num_hidden_layers",
    "hidden_size",
    "intermediate_size",
    "num_attention_heads",
    "num_key_value_heads",
)


def config(family: str, shape: tuple[int, ...], vocabulary: int, **more: int) -> dict[str, object]:
    fixed = {"model_type": family, "vocab_size": vocabulary, "max_position_embeddings": 131072}
    return {**fixed, **dict(zip(FIELDS, shape, strict=True)), **more}


EXPERTS = {"head_dim": 128, "num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1536}
MODELS = {
    "Llama 3.1 70B": config("llama", (80, 8192, 28672, 64, 8), 128256),
    "Llama 3.1 405B": config("llama", (126, 16384, 53248, 128, 8), 128256),
    "Qwen3-235B-A22B": config("qwen3_moe", (94, 4096, 12288, 64, 4), 151936, **EXPERTS),
}
CLUSTER = "--num_processes 1024 --num_machines 128 --device_memory 80GB --json"
SHARDED = "--zero_stage 3 --per_device_train_batch_size 1 --gradient_checkpointing"
JOBS = [
    ("Llama 3.1 70B", f"--max_length 4096 {SHARDED}"),
    ("Llama 3.1 70B", f"--max_length 131072 {SHARDED} --sequence_parallel_size 64"),
    ("Llama 3.1 70B", "--max_length 4096"),
    ("Llama 3.1 405B", "--max_length 8192 --global_batch_size 3000"),
    ("Llama 3.1 405B", "--max_length 131072 --global_batch_size 128"),
    ("Qwen3-235B-A22B", "--max_length 4096"),
    ("Qwen3-235B-A22B", "--max_length 131072 --global_batch_size 1000"),
    ("Qwen3-235B-A22B", "--max_length 4096 --global_batch_size 65536 --per_device_train_batch_size 64"),
]


def seconds_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", required=True)
    troupe = parser.parse_args().troupe
    print("| Model | Settings | Fits | Proposals | CPU seconds |\n|---|---|---|--:|--:|")
    for model, flags in JOBS:
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "config.json").write_text(json.dumps(MODELS[model]))
            before = seconds_of_children()
            command = [troupe, "plan", "--model_name_or_path", folder, *CLUSTER.split(), *flags.split()]
            plan = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
            seconds = seconds_of_children() - before
        proposals = len(plan["proposals"]) + len(plan["inexact_proposals"])
        print(f"| {model} | `{flags}` | {'yes' if plan['fits'] else 'no'} | {proposals} | {seconds:.1f} |")


if __name__ == "__main__":
    main()
