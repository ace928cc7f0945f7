"""Compares `troupe data` with transformers on real chat templates: the text, the ids and the trained tokens.

The templates are those of a few models, with their own tokenizers, and those that the installed TRL ships.
A template's trained tokens are compared with those of TRL's marked variant of it, on the conversations that
both render alike. The conversations are random, from model-written pieces.
"""

import argparse
import importlib.metadata
import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from jinja2 import TemplateError
from transformers import AutoConfig, AutoTokenizer, PreTrainedTokenizerFast

Json = dict[str, Any]

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
MODELS = [MODEL, "HuggingFaceTB/SmolLM3-3B"]
MODELS += ["ibm-granite/granite-3.3-2b-instruct", "allenai/OLMo-2-0425-1B-Instruct"]
SHIPPED = Path(str(importlib.metadata.distribution("trl").locate_file("trl/chat_templates")))

# TRL's templates, each with its model's eos_token. Mixtral's is Mistral's.
TEMPLATES = {
    name: eos_token
    for eos_token, names in {
        "<|im_end|>": "qwen2_5 qwen3 qwen3_instruct_2507 qwen3_thinking_2507 qwen3_coder qwen3_5_think "
        "qwen3_5_nothink phi4",
        "<|eot_id|>": "llama3 llama3_1 llama3_2",
        "</s>": "mistral",
        "<eos>": "gemma gemma3 gemma4 gemma4_v5 gemma4_v10",
        "<|endoftext|>": "phi3 phi3_5 phi4_mini phi4_mini_reasoning olmo3_instruct olmo3_think",
        "<|return|>": "gptoss",
    }.items()
    for name in names.split()
}
CONTROL_TOKEN = re.compile(r"<\|\w+\|?>|<\w+\|>|<\w+_of_turn>")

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

VARIABLES: list[Json] = [
    {"enable_thinking": False},
    {"enable_thinking": True},
    {"enable_thinking": True, "thinking": True, "reasoning_effort": "high"},
    {"date_string": "1 May 2031", "reasoning_effort": "low", "builtin_tools": ["browser", "python"]},
    {"documents": [{"doc_id": 1, "text": "The ferry leaves at 7:45."}]},
]


def assistant_turn(rng: random.Random, thinks: bool) -> Json:
    turn = {"role": "assistant", "content": rng.choice(SENTENCES)}
    style = rng.random() if thinks else 1
    if style < 0.2:
        # Under both of its names, or else troupe would rename it for the templates that read the other.
        turn["reasoning_content"] = turn["thinking"] = rng.choice(SENTENCES)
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
    asking = assistant_turn(rng, thinks) | ({} if rng.random() < 0.4 else {"content": ""})
    return [
        asking | {"tool_calls": calls},
        *({"role": "tool", "content": rng.choice(SENTENCES)} for _ in calls),
    ]


def conversation(rng: random.Random) -> Json:
    row: Json = {"messages": []}
    if rng.random() < 0.3:
        row["tools"] = TOOLS[: rng.choice([1, 2])]
    if rng.random() < 0.5:
        row["chat_template_kwargs"] = rng.choice(VARIABLES)
    thinks = row.get("chat_template_kwargs", {}).get("enable_thinking", True)
    if rng.random() < 0.4:
        row["messages"].append({"role": "system", "content": rng.choice(SENTENCES)})
    for _ in range(rng.choice([1, 1, 2, 3])):
        row["messages"].append({"role": "user", "content": rng.choice(SENTENCES)})
        if "tools" in row and rng.random() < 0.7:
            row["messages"] += tool_exchange(rng, thinks)
        row["messages"].append(assistant_turn(rng, thinks))
    # Some rows end with a call that nothing has answered yet.
    if "tools" in row and rng.random() < 0.3:
        row["messages"][-1] = tool_exchange(rng, thinks)[0]
    return row


def reference(tokenizer: Any, template: str, row: Json, **options: bool) -> Any:
    """What transformers makes of a row, or None if the template refuses it."""
    try:
        return tokenizer.apply_chat_template(
            row["messages"],
            tools=row.get("tools"),
            chat_template=template,
            strftime_now=TODAY.strftime,
            **row.get("chat_template_kwargs", {}),
            **options,
        )
    except TemplateError:
        return None


def shipped(name: str) -> str:
    return (SHIPPED / f"{name}.jinja").read_text(encoding="utf-8")


def tokenizer_for(name: str) -> Any:
    """A model's own, or else SmolLM2's with one of TRL's templates, its control tokens and its end token."""
    if "/" in name:
        return AutoTokenizer.from_pretrained(name)
    path = hf_hub_download(MODEL, "tokenizer.json")
    tokenizer = PreTrainedTokenizerFast(tokenizer_file=path, bos_token="<s>", eos_token=TEMPLATES[name])
    tokenizer.chat_template = shipped(name)
    tokenizer.add_tokens(sorted(set(CONTROL_TOKEN.findall(tokenizer.chat_template))), special_tokens=True)
    return tokenizer


def troupe_rows(troupe: str, tokenizer: Any, rows: list[Json]) -> list[Json]:
    with tempfile.TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        sizes = {"vocab_size": len(tokenizer), "max_position_embeddings": 8192}
        AutoConfig.from_pretrained(MODEL, **sizes).save_pretrained(folder)
        data = Path(folder) / "chats.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        command = [troupe, "data", "--json", "--rows", "all", "--model_name_or_path", folder]
        command += ["--dataset_name", str(data), "--max_length", "8192", "--assistant_only_loss"]
        # As in transformers, which drops whatever a template has no place for.
        command += ["--allow_dropped_content"]
        return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)["rows"]


def marked_variant(name: str, template: str) -> str | None:
    if "endgeneration" in template:
        return template
    variant = "smollm2_training" if name == MODEL else f"{name}_training"
    return shipped(variant) if (SHIPPED / f"{variant}.jinja").is_file() else None


def thinks_unasked(name: str, row: Json) -> bool:
    """troupe trains such reasoning, and TRL does not."""
    asked = row.get("chat_template_kwargs", {}).get("enable_thinking", not name.endswith("nothink"))
    return not asked and any("thinking" in turn or "<think>" in turn["content"] for turn in row["messages"])


def compare(troupe: str, name: str, rows: list[Json]) -> bool:
    tokenizer = tokenizer_for(name)
    marked = marked_variant(name, tokenizer.chat_template)
    texts = [reference(tokenizer, tokenizer.chat_template, row, tokenize=False) for row in rows]
    cases = [(row, text) for row, text in zip(rows, texts, strict=True) if text is not None]
    counts: Counter[str] = Counter()
    # A row is left out if one of its answers comes out empty.
    for ours in troupe_rows(troupe, tokenizer, [row for row, _ in cases]):
        row, text = cases[int(ours["place"].rpartition(":")[2]) - 1]
        checks = {
            "text": ours["text"] == text,
            "ids": ours["input_ids"] == tokenizer(text, add_special_tokens=False)["input_ids"],
        }
        # TRL's variant of OLMo 3's template closes the last answer like the others, and not with EOS.
        alike = (text, text.removesuffix(tokenizer.eos_token) + "<|im_end|>\n")
        is_comparable = marked and reference(tokenizer, marked, row, tokenize=False) in alike
        if marked and is_comparable and not thinks_unasked(name, row):
            masked = reference(tokenizer, marked, row, return_dict=True, return_assistant_tokens_mask=True)
            trained = [int(label != -100) for label in ours["labels"]]
            checks["mask"] = trained == masked["assistant_masks"][: len(trained)]
        for check, same in checks.items():
            counts[check] += 1
            counts[f"equal {check}"] += same
            if not same and counts[check] - counts[f"equal {check}"] == 1:
                print(f"  the first row with another {check}: {json.dumps(row)}")
    kinds = ["text", "ids", "mask"] if marked else ["text", "ids"]
    results = ", ".join(f"{kind} {counts[f'equal {kind}']}/{counts[kind]}" for kind in kinds)
    print(f"{name}: equal {results}")
    return all(0 < counts[kind] == counts[f"equal {kind}"] for kind in kinds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", required=True, help="the program")
    parser.add_argument("--rows", type=int, default=200, help="how many conversations")
    names = [*MODELS, *TEMPLATES]
    parser.add_argument("--templates", nargs="+", choices=names, default=names, help="which to check")
    arguments = parser.parse_args()

    rng = random.Random(1)
    rows = [conversation(rng) for _ in range(arguments.rows)]
    passed = [compare(arguments.troupe, name, rows) for name in arguments.templates]
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
