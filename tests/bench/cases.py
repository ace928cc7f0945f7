"""The benchmark's cases, and the random Llama model and rows that each one trains on."""

import json
import random
from dataclasses import dataclass, replace
from pathlib import Path

import torch
import transformers


@dataclass(frozen=True)
class Case:
    name: str
    hidden: int
    layers: int
    heads: int
    key_value_heads: int
    intermediate: int
    vocabulary: int
    rows: int  # In one batch.
    length: int
    steps: int  # Warm-up included.


SMALL = Case("small", 256, 4, 8, 4, 704, 4096, rows=8, length=256, steps=14)
CASES = {
    case.name: case
    for case in (
        Case("135m", 576, 30, 9, 3, 1536, 49152, rows=2, length=256, steps=7),
        SMALL,
        replace(SMALL, name="long", rows=1, length=4096, steps=7),
    )
}


@dataclass(frozen=True)
class Inputs:
    case: Case
    model: Path
    dataset: Path


def write_inputs(case: Case, folder: Path) -> Inputs:
    inputs = Inputs(case, folder / "model", folder / "rows.jsonl")
    config = transformers.LlamaConfig(
        hidden_size=case.hidden,
        num_hidden_layers=case.layers,
        num_attention_heads=case.heads,
        num_key_value_heads=case.key_value_heads,
        intermediate_size=case.intermediate,
        vocab_size=case.vocabulary,
        max_position_embeddings=case.length,
        tie_word_embeddings=True,
    )
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(inputs.model)

    generator = random.Random(0)
    with inputs.dataset.open("w") as file:
        for _ in range(case.rows * case.steps):
            tokens = generator.choices(range(case.vocabulary), k=case.length)
            print(json.dumps({"input_ids": tokens}), file=file)
    return inputs
