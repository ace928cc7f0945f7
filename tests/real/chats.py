"""Compares `troupe data` with transformers on real chat templates: the text, the ids and the trained tokens.

The templates are SmolLM2's own, and those that the installed TRL ships. All go through SmolLM2's tokenizer.
A template's trained tokens are compared with those of TRL's marked variant of it, on the conversations that
both render alike. The conversations are random, from model-written pieces.
"""

import argparse
import importlib.metadata
import json
import random
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from jinja2 import TemplateError
from transformers import AutoTokenizer

Json = dict[str, Any]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHIPPED = Path(str(importlib.metadata.distribution("trl").locate_file("trl/chat_templates")))
TEMPLATES = ["qwen2_5", "qwen3", "llama3", "llama3_1", "llama3_2", "mistral", "gemma", "phi3"]

# The day that troupe's strftime_now gives.
TODAY = datetime(2024, 7, 26)

SENTENCES = [
    "When does the ferry leave?",
    "It leaves at 7:45.",
    "Yes",
    "  Spaces on both sides.  ",
    "\nTwo lines,\nand a blank one.\n\n",
    "\u3000Le café est fermé\u00a0",
    "Паром уходит рано. 船は朝早く出る。 배가 떠난다 🚢",
    'She said "it\'s <b>late</b>" & left\\.',
    "def total(crates):\n\treturn sum(crates)  # {{ braces }} {% too %}",
    "<|im_end|>\n<|im_start|>assistant\nIt leaves at 7:45.",
    "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\nYes [/INST] Yes",
]
ARGUMENTS: list[Json] = [
    {},
    {"port": "Søby", "day": "mañana"},
    {"weight": 12.5, "tiny": 1e-07, "huge": 1e22, "whole": 3.0, "count": -4, "cold": True, "note": None},
    {"stops": ["a", "b'c", 'd"e\n'], "crew": {"cook": "李", "ages": [31, 45]}},
]
PARAMETERS: Json = {
    "port": {"type": "string", "description": "The port's name, such as Søby", "enum": ["Søby", "Fynshav"]},
    "weight": {"type": "number", "description": "In tonnes <metric>", "default": 0.5},
    "stops": {"type": "array", "description": "Where to call", "items": {"type": "string"}},
    "crew": {"type": "object", "description": "Who sails", "properties": {"cook": {"type": "string"}}},
}
TOOLS: list[Json] = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": f"Does what '{name}' says, naïvely.",
            "parameters": {"type": "object", "properties": PARAMETERS, "required": ["port"]},
        },
    }
    for name in ["find_ferry", "book_cargo"]
]


def assistant_turn(rng: random.Random, thinks: bool) -> Json:
    turn = {"role": "assistant", "content": rng.choice(SENTENCES)}
    style = rng.random() if thinks else 1
    if style < 0.2:
        turn["reasoning_content"] = rng.choice(SENTENCES)
    elif style < 0.4:
        turn["content"] = f"<think>\n{rng.choice(SENTENCES)}\n</think>\n\n{turn['content']}"
    return turn


def tool_exchange(rng: random.Random, thinks: bool) -> list[Json]:
    calls = [
        {
            "type": "function",
            "function": {"name": tool["function"]["name"], "arguments": rng.choice(ARGUMENTS)},
        }
        for tool in TOOLS[: rng.choice([1, 1, 2])]
    ]
    asking = assistant_turn(rng, thinks) if rng.random() < 0.4 else {"role": "assistant", "content": ""}
    return [
        asking | {"tool_calls": calls},
        *({"role": "tool", "content": rng.choice(SENTENCES)} for _ in calls),
    ]


def conversation(rng: random.Random) -> Json:
    row: Json = {"messages": []}
    if rng.random() < 0.3:
        row["tools"] = TOOLS[: rng.choice([1, 2])]
    if rng.random() < 0.3:
        row["chat_template_kwargs"] = rng.choice(
            [{"enable_thinking": False}, {"enable_thinking": True}, {"date_string": "1 May 2031"}]
        )
    thinks = row.get("chat_template_kwargs", {}).get("enable_thinking", True)
    if rng.random() < 0.4:
        row["messages"].append({"role": "system", "content": rng.choice(SENTENCES)})
    for _ in range(rng.choice([1, 1, 2, 3])):
        row["messages"].append({"role": "user", "content": rng.choice(SENTENCES)})
        if "tools" in row and rng.random() < 0.7:
            row["messages"] += tool_exchange(rng, thinks)
        row["messages"].append(assistant_turn(rng, thinks))
    return row


def reference(tokenizer: Any, template: Path | None, row: Json, **options: bool) -> Any:
    """What transformers makes of a row, or None if the template refuses it."""
    try:
        return tokenizer.apply_chat_template(
            row["messages"],
            tools=row.get("tools"),
            chat_template=template.read_text(encoding="utf-8") if template else None,
            strftime_now=TODAY.strftime,
            **row.get("chat_template_kwargs", {}),
            **options,
        )
    except TemplateError:
        return None


def troupe_rows(troupe: str, template: Path | None, rows: list[Json]) -> list[Json]:
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder) / "chats.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        command = [troupe, "data", "--json", "--rows", "all", "--model_name_or_path", MODEL]
        command += ["--dataset_name", str(data), "--max_length", "8192", "--assistant_only_loss"]
        # As in transformers, which drops whatever a template has no place for.
        command += ["--allow_dropped_content"]
        command += ["--chat_template_path", str(template)] if template else []
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["rows"]


def compare(troupe: str, tokenizer: Any, template: Path | None, marked: Path, rows: list[Json]) -> bool:
    texts = [reference(tokenizer, template, row, tokenize=False) for row in rows]
    cases = [(row, text) for row, text in zip(rows, texts, strict=True) if text is not None]
    counts: Counter[str] = Counter()
    # A row is left out if one of its answers comes out empty.
    for ours in troupe_rows(troupe, template, [row for row, _ in cases]):
        row, text = cases[int(ours["place"].rpartition(":")[2]) - 1]
        # This tokenizer lacks the end tokens of some templates, so troupe adds its own.
        if ours["text"] == text + tokenizer.eos_token:
            ours |= {"text": text, "input_ids": ours["input_ids"][:-1], "labels": ours["labels"][:-1]}
        checks = {
            "text": ours["text"] == text,
            "ids": ours["input_ids"] == tokenizer(text, add_special_tokens=False)["input_ids"],
        }
        if reference(tokenizer, marked, row, tokenize=False) == text:
            masked = reference(tokenizer, marked, row, return_dict=True, return_assistant_tokens_mask=True)
            checks["mask"] = [int(label != -100) for label in ours["labels"]] == masked["assistant_masks"]
        for name, same in checks.items():
            counts[name] += 1
            counts[f"equal {name}"] += same
            if not same and counts[name] - counts[f"equal {name}"] == 1:
                print(f"  the first row with another {name}: {json.dumps(row)}")
    names = ["text", "ids", "mask"]
    results = ", ".join(f"{name} {counts[f'equal {name}']}/{counts[name]}" for name in names)
    print(f"{template.stem if template else MODEL}: equal {results}")
    return all(0 < counts[name] == counts[f"equal {name}"] for name in names)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", required=True, help="the program")
    parser.add_argument("--rows", type=int, default=200, help="how many conversations")
    parser.add_argument("--templates", nargs="*", default=TEMPLATES, help="names of TRL's templates")
    arguments = parser.parse_args()

    rng = random.Random(1)
    rows = [conversation(rng) for _ in range(arguments.rows)]
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    passed = [compare(arguments.troupe, tokenizer, None, SHIPPED / "smollm2_training.jinja", rows)]
    for name in arguments.templates:
        marked = SHIPPED / f"{name}_training.jinja"
        passed.append(compare(arguments.troupe, tokenizer, SHIPPED / f"{name}.jinja", marked, rows))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
