"""The reward functions that TRL's command knows by name. reward_host.py loads this, under the same rules."""

from __future__ import annotations

import importlib
import multiprocessing
from typing import Any, NamedTuple

SECONDS_FOR_AN_ANSWER = 30


class Grade(NamedTuple):
    reward: float | None
    solution_read: str
    answer_read: str


def text_of(completion: Any) -> str:
    return str(completion if isinstance(completion, str) else completion[0]["content"])


def has_math_verify() -> bool:
    try:
        importlib.import_module("math_verify")
    except ModuleNotFoundError as error:
        if error.name != "math_verify":
            raise
        return False
    return True


def compare(solution: str, answer: str) -> Grade:
    math_verify = importlib.import_module("math_verify")
    expected = math_verify.parse(solution, parsing_timeout=10)
    if not expected:
        return Grade(None, "[unparseable]", "[skipped]")
    # Only LaTeX that is marked as the answer counts, and a boxed one first.
    marked_latex = math_verify.LatexExtractionConfig(
        try_extract_without_anchor=False,
        boxed_match_priority=0,
        normalization_config=importlib.import_module("latex2sympy2_extended").NormalizationConfig(units=True),
    )
    found = math_verify.parse(answer, [marked_latex], extraction_mode="first_match", parsing_timeout=10)
    is_right = math_verify.verify(expected, found, timeout_seconds=5)
    return Grade(float(is_right), str(expected), str(found or "[unparseable]"))


def compare_on_request(pipe: Any) -> None:
    while True:
        pipe.send(tuple(compare(*pipe.recv())))


class Grader:
    """Compares in a process of its own, since nothing but a kill stops arithmetic on a tower of powers."""

    process: Any = None

    def grade(self, solution: Any, answer: str) -> Grade:
        if self.process is None:
            context = multiprocessing.get_context("fork")
            self.pipe, theirs = context.Pipe()
            self.process = context.Process(target=compare_on_request, args=[theirs], daemon=True)
            self.process.start()
            theirs.close()
        self.pipe.send(("" if solution is None else str(solution), answer))
        if self.pipe.poll(SECONDS_FOR_AN_ANSWER):
            return Grade(*self.pipe.recv())
        self.process.kill()
        self.process.join()
        self.process = None
        print(f"An answer was still being compared after {SECONDS_FOR_AN_ANSWER} seconds, so it gets 0.")
        return Grade(0.0, "[timeout]", "[timeout]")


def reported(grades: list[Grade], solution: list[Any], log_extra: Any) -> list[float | None]:
    log_extra("solution", solution)
    log_extra("gold_parsed", [grade.solution_read for grade in grades])
    log_extra("answer_parsed", [grade.answer_read for grade in grades])
    return [grade.reward for grade in grades]


def by_name(overlong_from: int, overlong_to: int) -> dict[str, Any]:
    grader = Grader()

    def accuracy_reward(completions: Any, solution: Any, log_extra: Any, **_: Any) -> list[float | None]:
        return reported(list(map(grader.grade, solution, map(text_of, completions))), solution, log_extra)

    def grade_after_reasoning(solution: Any, completion: Any) -> Grade:
        _, end, answer = text_of(completion).rpartition("</think>")
        return grader.grade(solution, answer) if end else Grade(0.0, *["[incomplete reasoning]"] * 2)

    def reasoning_accuracy_reward(
        completions: Any, solution: Any, log_extra: Any, **_: Any
    ) -> list[float | None]:
        return reported(list(map(grade_after_reasoning, solution, completions)), solution, log_extra)

    def think_format_reward(completions: Any, **_: Any) -> list[bool]:
        texts = map(text_of, completions)
        return [
            text.startswith("<think>") and text.count("<think>") == 1 and "</think>" in text for text in texts
        ]

    def soft_overlong_punishment_reward(completion_ids: Any, **_: Any) -> list[float]:
        return [
            min(0, max(-1, (overlong_from - len(ids)) / (overlong_to - overlong_from)))
            for ids in completion_ids
        ]

    return {
        "accuracy_reward": accuracy_reward,
        "reasoning_accuracy_reward": reasoning_accuracy_reward,
        "think_format_reward": think_format_reward,
        "get_soft_overlong_punishment": soft_overlong_punishment_reward,
    }
