"""Compares DPO and GRPO with TRL's, and sampling with that of transformers and llama.cpp, on the CPU in fp32.

A step's seconds are the mean over the whole run, with no warm-up left out, since troupe computes all of DPO's
reference log-probabilities before step 1 and counts that time in its steps. GRPO's include sampling and
scoring. The sides take turns, and the table has each figure's median over the rounds.
"""

import argparse
import json
import math
import statistics
import sys
import tempfile
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from cases import REAL_MODEL
from peak_memory import CommandError, Measured, measure
from runs import HERE, WITHOUT_DEEPSPEED, Run, troupe_train
from sampling import SEQUENCES, Sampling
from tables import MIB, describe_machine, print_table

Problems = list[dict[str, str]]
# By side: the seconds that count, the whole run, and a remark.
Round = dict[str, tuple[float, Measured, str]]

SETTINGS = {
    "dpo": {"per_device_train_batch_size": 4, "max_steps": 2},
    "grpo": {
        "per_device_train_batch_size": 8,
        "max_steps": 2,
        "num_generations": 8,
        "max_completion_length": 48,
    },
    "sample": {"prompt_tokens": 32, "new_tokens": 64},
}
TINY_SETTINGS = {
    "dpo": {"per_device_train_batch_size": 1, "max_steps": 2},
    "grpo": {
        "per_device_train_batch_size": 2,
        "max_steps": 1,
        "num_generations": 2,
        "max_completion_length": 4,
    },
    "sample": {"prompt_tokens": 4, "new_tokens": 4},
}


def settings_of(case: str, options: argparse.Namespace) -> dict[str, int]:
    usual = (TINY_SETTINGS if options.tiny else SETTINGS)[case]
    return {name: getattr(options, name) or value for name, value in usual.items()}


def rows_for(objective: str, problems: Problems, settings: dict[str, int]) -> list[dict[str, Any]]:
    """As many as the run takes. A pair's rejected answer is that of the next problem."""
    count = (
        settings["per_device_train_batch_size"] * settings["max_steps"] // settings.get("num_generations", 1)
    )
    if len(problems) <= count:
        sys.exit(f"{objective} needs {count + 1} problems, and --data has {len(problems)}")
    if objective == "grpo":
        return [
            {"prompt": [{"role": "user", "content": problem["question"]}]} for problem in problems[:count]
        ]
    return [
        {
            "prompt": f"Question: {problem['question']}\nAnswer:",
            "chosen": f" {problem['answer']}",
            "rejected": f" {other['answer']}",
        }
        for problem, other in zip(problems[:count], problems[1:], strict=False)
    ]


def post_train(program: list[str], settings: dict[str, Any]) -> Run:
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as output:
        flags = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        measured = measure([*program, *flags, "--model_name_or_path", REAL_MODEL, "--output_dir", output])
        return Run(json.loads(Path(output, "trainer_state.json").read_text()), measured)


def check_same_pairs(own: Run, peer: Run) -> None:
    for key in ("logps/chosen", "logps/rejected"):
        ours, theirs = ([step[key] for step in run.steps()] for run in (own, peer))
        if not all(math.isclose(*pair, rel_tol=1e-3) for pair in zip(ours, theirs, strict=True)):
            sys.exit(f"TRL trained another job than troupe: {key} is {theirs}, not {ours}")


def training_round(objective: str, options: argparse.Namespace, settings: dict[str, Any]) -> Round:
    program, _, *flags = troupe_train(options.troupe)
    flags += ["--gradient_checkpointing", options.troupe_checkpointing]
    if objective == "grpo":
        flags += ["--reward_funcs", "format_reward.format_reward", "--reward_funcs_dir", str(HERE)]
    peer = ["env", f"PYTHONPATH={HERE}", *WITHOUT_DEEPSPEED, str(HERE / "trl_post_trainer.py"), objective]
    runs = {
        "troupe": post_train([program, objective, *flags], settings),
        "TRL": post_train([*peer, "--gradient_checkpointing", options.trl_checkpointing], settings),
    }
    if objective == "dpo":
        check_same_pairs(*runs.values())
    results = {}
    for side, checkpointing in (("troupe", options.troupe_checkpointing), ("TRL", options.trl_checkpointing)):
        steps = runs[side].steps()
        remark = "gradient checkpointing" if checkpointing == "true" else "no gradient checkpointing"
        if objective == "grpo":
            length = statistics.mean(step["completions/mean_length"] for step in steps)
            remark += f"; {length:.1f} tokens a completion"
        results[side] = (steps[-1]["elapsed_seconds"] / len(steps), runs[side].measured, remark)
    return results


def rounds_of(
    case: str, options: argparse.Namespace, problems: Problems, folder: Path
) -> Callable[[], Round]:
    settings = settings_of(case, options)
    if case != "sample":
        dataset = folder / "rows.jsonl"
        dataset.write_text("".join(json.dumps(row) + "\n" for row in rows_for(case, problems, settings)))
        return lambda: training_round(case, options, {**settings, "dataset_name": dataset})
    questions = [problem["question"] for problem in problems]
    sampling = Sampling(questions, (settings["prompt_tokens"], settings["new_tokens"]), folder)
    tokens = SEQUENCES * settings["new_tokens"]
    return lambda: {
        side: (run.seconds, run.measured, f"{tokens / run.seconds:.0f} new tokens/s")
        for side, run in sampling.one_round(options.troupe).items()
    }


def table_of(case: str, rounds: Sequence[Round]) -> list[dict[str, str]]:
    sides = list(rounds[0])
    middle = {
        side: sorted((each[side] for each in rounds), key=lambda run: run[0])[len(rounds) // 2]
        for side in sides
    }
    peaks = {side: statistics.median(each[side][1].peak_bytes for each in rounds) / MIB for side in sides}
    return [
        {
            "Case": case,
            "Side": side,
            "Seconds": f"{seconds:.2f}",
            "troupe's speed": f"{seconds / middle['troupe'][0]:.2f}",
            "Peak MiB": f"{peaks[side]:.0f}",
            "troupe's memory": f"{peaks['troupe'] / peaks[side]:.2f}",
            "Whole run, s": f"{measured.seconds:.1f}",
            "Remark": remark,
        }
        for side, (seconds, measured, remark) in middle.items()
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, default=Path("build/troupe"), help="the program to measure")
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines with question and answer")
    parser.add_argument("--cases", nargs="+", choices=SETTINGS, default=list(SETTINGS), help="default: all")
    parser.add_argument("--rounds", type=int, default=1, help="runs of each side on each case; default: 1")
    parser.add_argument("--tiny", action="store_true", help="only show that the cases run")
    for name in dict.fromkeys(name for settings in SETTINGS.values() for name in settings):
        parser.add_argument(f"--{name}", type=int, metavar="N", help="for the cases that have it")
    for side, default in (("trl", "true"), ("troupe", "false")):
        described = f"gradient checkpointing; default: {default}"
        parser.add_argument(
            f"--{side}_checkpointing", choices=["true", "false"], default=default, help=described
        )
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if not options.troupe.is_file():
        parser.error(f"there is no {options.troupe}; run make first")
    options.troupe = options.troupe.resolve()
    return options


def main() -> None:
    options = parse_options()
    problems = [json.loads(line) for line in options.data.read_text().splitlines()]
    for case in options.cases:
        with tempfile.TemporaryDirectory(prefix="troupe-bench-") as scratch:
            one_round = rounds_of(case, options, problems, Path(scratch))
            try:
                rounds = [one_round() for _ in range(options.rounds)]
            except CommandError as error:
                sys.exit(str(error))
        settings = settings_of(case, options)
        unit = f"all {SEQUENCES} sequences" if case == "sample" else "a step"
        print_table(
            f"{REAL_MODEL}, {', '.join(f'{name} {value}' for name, value in settings.items())}. "
            f"Seconds are for {unit}.\n{describe_machine()}, TRL {version('trl')}",
            table_of(case, rounds),
        )


if __name__ == "__main__":
    main()
