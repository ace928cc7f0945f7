"""The reward of the grpo case, for troupe and TRL alike."""

import re
from typing import Any

MARKS = (r"\d", r"=", r"\n", r"^[A-Z]\w+ ", r"[Aa]nswer")


def format_reward(completions: list[list[dict[str, str]]], **_: Any) -> list[float]:
    """A point for each mark of a worked answer, so that a group's rewards seldom are all alike."""
    return [sum(bool(re.search(mark, chat[0]["content"])) for mark in MARKS) for chat in completions]
