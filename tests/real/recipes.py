"""Trains every SFT and DPO recipe, and every command line in an sft.py, of some cloned repositories.

Flags give each a tiny model, whose tokenizer is downloaded, and local rows. The jobs run offline and without
the hub's hf command, so nothing is uploaded.
"""

import argparse
import json
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import transformers

TOKENIZER = "HuggingFaceTB/SmolLM2-135M-Instruct"
COMMAND = re.compile(r"^(?:python|accelerate launch) (?:.*\\\n)+.*", re.MULTILINE)


def make_model(folder: Path) -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(TOKENIZER)
    tokenizer.save_pretrained(folder)
    transformers.set_seed(0)
    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        num_hidden_layers=1,
        num_attention_heads=2,
    )
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)


def write_rows(path: Path, numbers: range) -> None:
    chats = [
        [{"role": "user", "content": f"Double {number}."}, {"role": "assistant", "content": f"{2 * number}"}]
        for number in numbers
    ]
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps({"messages": chat}) + "\n" for chat in chats))


def write_pairs(path: Path, numbers: range) -> None:
    """Each side is a whole conversation, as in the recipes' own data."""

    def chat(number: int, answer: int) -> list[dict[str, str]]:
        return [
            {"role": "user", "content": f"Double {number}."},
            {"role": "assistant", "content": f"{answer}"},
        ]

    pairs = [
        {"chosen": chat(number, 2 * number), "rejected": chat(number, 2 * number + 1)} for number in numbers
    ]
    path.write_text("".join(json.dumps(pair) + "\n" for pair in pairs))


def jobs_in(clone: Path, model: Path, rows: Path) -> Iterator[tuple[str, list[str]]]:
    """Yields each job's name and arguments. A command line gets a folder, as it may ask for a test split."""
    for kind, command, file in (
        ("sft", "train", rows / "train.jsonl"),
        ("dpo", "dpo", rows.parent / "pairs.jsonl"),
    ):
        for recipe in sorted(clone.glob(f"recipes/**/{kind}/*.yaml")):
            flags = ["--model_name_or_path", str(model), "--dataset_name", str(file)]
            yield str(recipe), [command, "--config", str(recipe), *flags]
    for script in sorted(clone.rglob("sft.py")):
        for number, line in enumerate(COMMAND.findall(script.read_text()), 1):
            words = shlex.split(line.replace("\\\n", " "))
            words = [word for word in words if word not in ("python", "accelerate", "launch")]
            words = [
                word.replace("recipes/", f"{clone}/recipes/") for word in words if not word.endswith(".py")
            ]
            words[words.index("--model_name_or_path") + 1] = str(model)
            words[words.index("--dataset_name") + 1] = str(rows)
            yield f"{script}, command {number}", ["train", *words, "--num_processes", "2"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, required=True, help="the program")
    parser.add_argument("clones", type=Path, nargs="+", help="such as alignment-handbook, open-r1 and trl")
    arguments = parser.parse_args()
    trained = failed = 0
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        make_model(work / "model")
        write_rows(work / "rows" / "train.jsonl", range(40))
        write_rows(work / "rows" / "test.jsonl", range(40, 44))
        write_pairs(work / "pairs.jsonl", range(40))
        environment = {"HOME": folder, "PATH": folder, "HF_HUB_OFFLINE": "1", "WANDB_MODE": "offline"}
        for clone in arguments.clones:
            for name, words in jobs_in(clone.resolve(), work / "model", work / "rows"):
                with tempfile.TemporaryDirectory(dir=work) as start:
                    command = [arguments.troupe.resolve(), *words]
                    job = subprocess.run(
                        command, cwd=start, env=environment, capture_output=True, text=True, check=False
                    )
                    saved = any(Path(start).rglob("*.safetensors"))
                if job.returncode == 0 and saved:
                    trained += 1
                    print(f"{name}: trained")
                else:
                    failed += 1
                    print(f"{name}: FAILED\n{job.stderr}")
    print(f"{trained} trained, {failed} failed")
    return 1 if failed or not trained else 0


if __name__ == "__main__":
    sys.exit(main())
