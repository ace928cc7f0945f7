"""Shows that DPO raises a real model's held-out preference accuracy, and that GRPO raises a format reward.

Downloads the model by its hub name. A pair's chosen answer is the row's own, and its rejected answer is the
same with a wrong result in each calculation.
"""

import argparse
import json
import random
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from huggingface_hub import snapshot_download

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAIRS, HELD_OUT_PAIRS = 160, 64
PROMPTS, HELD_OUT_PROMPTS = 60, 16
DPO = "--per_device_train_batch_size 8 --num_train_epochs 1 --learning_rate 5e-6"
GRPO = (
    "--reward_funcs formats.boxed --per_device_train_batch_size 16 --num_generations_eval 4 "
    "--max_completion_length 24 --max_steps 30 --learning_rate 2e-5"
)
REWARD = """
import re

def boxed(completions, **others):
    texts = [turns[0]["content"].strip() for turns in completions]
    return [0.5 * ("Answer:" in text) + 0.5 * bool(re.fullmatch(r"Answer: \\d+\\.?", text)) for text in texts]
"""

Row = dict[str, Any]


def turn(role: str, text: str) -> list[Row]:
    return [{"role": role, "content": text}]


def pair_of(problem: Row, draw: random.Random) -> Row:
    right = re.sub(r"<<.*?>>", "", problem["answer"])
    wrong = re.sub(
        r"((?:=|####) *\$?)(\d+)", lambda found: f"{found[1]}{int(found[2]) + draw.randint(1, 9)}", right
    )
    sides = {"chosen": turn("assistant", right), "rejected": turn("assistant", wrong)}
    return {"prompt": turn("user", problem["question"])} | sides


def prompt_of(first: int, second: int) -> Row:
    return {"prompt": turn("user", f"What is {first} + {second}? Reply in the form 'Answer: N'.")}


def evaluations(command: list[str], rows: list[Row], held_out: int, folder: Path) -> list[Row]:
    for name, part in (("train", rows[:-held_out]), ("held", rows[-held_out:])):
        (folder / f"{name}.jsonl").write_text(
            "".join(json.dumps(row) + "\n" for row in part), encoding="utf-8"
        )
    flags = (
        "--dataset_name train.jsonl --eval_dataset_name held.jsonl --output_dir out --overwrite_output_dir"
    )
    subprocess.run([*command, *flags.split(), "--save_strategy", "no", "--use_cpu"], cwd=folder, check=True)
    log = json.loads((folder / "out" / "trainer_state.json").read_text(encoding="utf-8"))["log_history"]
    return [entry for entry in log if "eval_loss" in entry]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, required=True, help="the program")
    parser.add_argument("--data", type=Path, required=True, help="JSON lines with a question and an answer")
    arguments = parser.parse_args()
    problems = [json.loads(line) for line in arguments.data.read_text(encoding="utf-8").split("\n") if line]
    draw = random.Random(1)
    short = [problem for problem in problems if len(problem["question"] + problem["answer"]) < 420]
    pairs = [pair_of(problem, draw) for problem in short[: PAIRS + HELD_OUT_PAIRS]]
    sums = draw.sample(range(90 * 90), PROMPTS + HELD_OUT_PROMPTS)
    prompts = [prompt_of(10 + number // 90, 10 + number % 90) for number in sums]

    model = snapshot_download(MODEL, allow_patterns=["*.json", "*.txt", "model.safetensors"])
    troupe, named = str(arguments.troupe.resolve()), ["--model_name_or_path", model]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "formats.py").write_text(REWARD, encoding="utf-8")
        dpo = evaluations([troupe, "dpo", *named, *DPO.split()], pairs, HELD_OUT_PAIRS, folder)
        grpo = evaluations([troupe, "grpo", *named, *GRPO.split()], prompts, HELD_OUT_PROMPTS, folder)
    for log, keys in ((dpo, ("loss", "rewards/accuracies", "rewards/margins")), (grpo, ("reward",))):
        for key in keys:
            print(f"held-out {key}: {log[0]['eval_' + key]:.4f} before, {log[-1]['eval_' + key]:.4f} after")
    # At the start no pair has a margin, so the accuracy to beat is that of chance.
    learned = (
        dpo[-1]["eval_rewards/accuracies"] > 0.6 and grpo[-1]["eval_reward"] > grpo[0]["eval_reward"] + 0.2
    )
    return 0 if learned else 1


if __name__ == "__main__":
    sys.exit(main())
