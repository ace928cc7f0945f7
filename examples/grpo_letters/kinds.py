"""A reward function for `troupe grpo`. Each column arrives as a list, with an item per completion."""

import string

CHARACTERS = {"digits": string.digits, "vowels": "aeiou", "capitals": string.ascii_uppercase}


def share_of_kind(completions: list[str], kind: list[str], **others: object) -> list[float]:
    """The share of a completion's first eight characters that are of the kind that its prompt asks for."""
    return [
        sum(c in CHARACTERS[wanted] for c in text[:8]) / 8
        for text, wanted in zip(completions, kind, strict=True)
    ]
