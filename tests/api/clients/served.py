"""Runs the built program, and a service in a folder of its own, as a user would."""

import json
import os
import shutil
import string
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

ROOT = Path(__file__).resolve().parents[3]
FIXTURES = ROOT / "tests/fixtures/models"
PATIENCE = 120
ENDLESS = {"max_steps": 10**6}

T = TypeVar("T")


def eventually(probe: Callable[[], T | None]) -> T:
    deadline = time.monotonic() + PATIENCE
    while not (found := probe()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def tiny_job(output_dir: str, **more: Any) -> dict[str, Any]:
    """Its paths are relative to a Workplace's folder."""
    inputs = {"model_name_or_path": "model", "dataset_name": "rows.jsonl", "output_dir": output_dir}
    return {**inputs, "max_steps": 4, "logging_steps": 1, "save_strategy": "no", "cpu_threads": 1, **more}


def flags(settings: dict[str, Any]) -> list[str]:
    return [f"--{name}={value}" for name, value in settings.items()]


class Workplace:
    """A user's working folder, with a tiny model and its rows."""

    def __init__(self, program: Path, folder: Path) -> None:
        self.program = program
        self.folder = folder
        self.environment = {name: value for name, value in os.environ.items() if "TROUPE" not in name}
        self.environment["TROUPE_STATE_DIR"] = str(folder / "state")
        shutil.copytree(FIXTURES / "llama", folder / "model")
        shutil.copy(FIXTURES / "rows.jsonl", folder)

    def start(self, *words: object) -> subprocess.Popen[str]:
        command = [str(word) for word in (self.program, *words)]
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command, cwd=self.folder, env=self.environment, stdout=pipe, stderr=pipe, encoding="utf-8"
        )

    def run(self, *words: object, status: int = 0) -> subprocess.CompletedProcess[str]:
        return finish(self.start(*words), status)

    def ask(self, *words: object) -> Any:
        return json.loads(self.run(*words, "--json").stdout)


def finish(process: subprocess.Popen[str], status: int) -> subprocess.CompletedProcess[str]:
    try:
        output, messages = process.communicate(timeout=PATIENCE)
    finally:
        process.kill()
    assert process.returncode == status, messages
    return subprocess.CompletedProcess(process.args, status, output, messages)


def spell_with_letters(model: Path) -> None:
    """Gives the tiny model a tokenizer with a token for each of its 61 ids."""
    letters = ["<end>", *string.ascii_lowercase, *string.digits, *" <>=\"'./&;!?(),:+-*_#%[]"]
    tokenizer = {
        "added_tokens": [{"id": 0, "content": "<end>", "special": True}],
        "decoder": {"type": "Fuse"},
        "model": {"type": "BPE", "vocab": {letter: at for at, letter in enumerate(letters)}, "merges": []},
    }
    (model / "tokenizer.json").write_text(json.dumps(tokenizer))
    (model / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<end>"}))


def pairs_job(place: Workplace, output_dir: str) -> dict[str, Any]:
    spell_with_letters(place.folder / "model")
    rows = [{"prompt": f"{number}?", "chosen": "yes", "rejected": "no"} for number in range(24)]
    (place.folder / "pairs.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return tiny_job(output_dir, objective="dpo", dataset_name="pairs.jsonl", eval_split=4, learning_rate=1e-3)


def grpo_job(
    place: Workplace, output_dir: str, folder: str = ".", prompt: str = "say", **more: Any
) -> dict[str, Any]:
    """A completion's reward is its length. The job's paths are relative to `folder`."""
    home = place.folder / folder
    spell_with_letters(home / "model")
    (home / "prompts.jsonl").write_text(
        "".join(json.dumps({"prompt": f"{prompt} {number}"}) + "\n" for number in range(10))
    )
    (home / "mine.py").write_text(
        "def length(completions, **_):\n    return [len(text) for text in completions]\n"
    )
    job = {
        "objective": "grpo",
        "dataset_name": "prompts.jsonl",
        "reward_funcs": "mine.length",
        "eval_split": 2,
    }
    job |= {"num_generations": 4, "max_completion_length": 6, "log_completions": True}
    return tiny_job(output_dir, **job | more)


class Service:
    """`troupe serve` on a workplace's state folder. It works elsewhere, so relative paths differ for it."""

    def __init__(self, place: Workplace, *options: str) -> None:
        self.place = place
        self.state_dir = place.folder / "state"
        self.start(*options)

    def start(self, *options: str) -> None:
        command = [str(self.place.program), "serve", f"--state_dir={self.state_dir}", "--use_cpu", "--json"]
        command += ["--slots=2"] if not any(option.startswith("--slots") for option in options) else []
        self.process = subprocess.Popen(
            [*command, *options], cwd="/", env=self.place.environment, stdout=subprocess.PIPE
        )
        assert self.process.stdout is not None
        with self.process.stdout as output:
            self.addresses: dict[str, str] = json.loads(output.readline())

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        try:
            self.process.wait(PATIENCE)
        finally:
            self.kill()
