"""The benchmark's cases, and the model and rows that each one trains on."""

import json
import random
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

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
    rows: int  # In one step, over all ranks.
    length: int
    steps: int  # Warm-up included.
    ranks: int = 1
    flags: tuple[str, ...] = ()  # Of troupe's.
    peers: tuple[str, ...] = ("eager", "compiled")
    model_type: str = "llama"
    config: dict[str, Any] = field(default_factory=dict)  # The family's own settings.

    def operations_per_token(self) -> float:
        """Six for each weight in a matmul, and the causal half of attention. For a Llama only."""
        key_values = self.hidden // self.heads * self.key_value_heads
        layer = self.hidden * (2 * self.hidden + 2 * key_values + 3 * self.intermediate)
        return 6 * (self.layers * (layer + self.hidden * self.length) + self.hidden * self.vocabulary)


LARGE = Case("135m", 576, 30, 9, 3, 1536, 49152, rows=2, length=256, steps=6)
SMALL = Case("small", 256, 4, 8, 4, 704, 4096, rows=8, length=256, steps=14)
# Gemma 3 270M with a third of its layers, and an eighth of its vocabulary.
GEMMA3 = Case(
    "gemma3",
    640,
    6,
    4,
    1,
    2048,
    32768,
    rows=2,
    length=1024,
    steps=5,
    peers=("eager",),
    model_type="gemma3_text",
    config={"head_dim": 256, "sliding_window": 512},
)
# Qwen3-30B-A3B with half of its widths and of its experts.
QWEN3_MOE = Case(
    "qwen3-moe",
    1024,
    2,
    16,
    2,
    3072,
    16384,
    rows=2,
    length=512,
    steps=6,
    peers=("eager",),
    model_type="qwen3_moe",
    config={
        "head_dim": 128,
        "num_experts": 64,
        "num_experts_per_tok": 8,
        "moe_intermediate_size": 384,
        "norm_topk_prob": True,
    },
)
# Four of Qwen3.5-0.8B's layers, of which three are DeltaNets.
QWEN3_5 = Case(
    "qwen3.5",
    1024,
    4,
    8,
    2,
    3584,
    16384,
    rows=2,
    length=512,
    steps=5,
    peers=("eager",),
    model_type="qwen3_5_text",
    config={"linear_num_key_heads": 16, "linear_num_value_heads": 16},
)
ALL_LINEAR = ("--use_peft", "true", "--lora_target_modules", "all-linear", "--lora_dropout", "0")
QLORA = replace(
    LARGE, name="135m-qlora", flags=(*ALL_LINEAR, "--load_in_4bit", "true"), peers=("PEFT, bitsandbytes",)
)
CASES = {
    case.name: case
    for case in (
        LARGE,
        QLORA,
        SMALL,
        replace(SMALL, name="long", rows=1, length=4096, steps=7),
        replace(SMALL, name="two-ranks", ranks=2, peers=("DDP",)),
        replace(SMALL, name="zero-3", ranks=2, flags=("--zero_stage", "3"), peers=("FSDP2", "DeepSpeed")),
        GEMMA3,
        QWEN3_MOE,
        QWEN3_5,
        replace(QWEN3_5, name="qwen3.5-long", rows=1, length=4096, steps=3),
    )
}

# A real model, on rows of a prompt and a completion.
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REAL = replace(LARGE, name="gsm8k", rows=8, length=1024, steps=5, peers=("TRL",))
REAL_CASES = {
    case.name: case
    for case in (
        REAL,
        replace(REAL, name="gsm8k-lora", flags=("--use_peft", "true")),
        replace(REAL, name="gsm8k-qlora", flags=("--use_peft", "true", "--load_in_4bit", "true")),
    )
}


@dataclass(frozen=True)
class Inputs:
    case: Case
    model: Path | str
    dataset: Path


def write_inputs(case: Case, folder: Path) -> Inputs:
    inputs = Inputs(case, folder / "model", folder / "rows.jsonl")
    config = transformers.AutoConfig.for_model(
        case.model_type,
        hidden_size=case.hidden,
        num_hidden_layers=case.layers,
        num_attention_heads=case.heads,
        num_key_value_heads=case.key_value_heads,
        intermediate_size=case.intermediate,
        vocab_size=case.vocabulary,
        max_position_embeddings=case.length,
        tie_word_embeddings=True,
        **case.config,
    )
    transformers.logging.disable_progress_bar()
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(inputs.model)

    generator = random.Random(0)
    with inputs.dataset.open("w") as file:
        for _ in range(case.rows * case.steps):
            tokens = generator.choices(range(case.vocabulary), k=case.length)
            print(json.dumps({"input_ids": tokens}), file=file)
    return inputs


def write_real_inputs(case: Case, data: Path, folder: Path) -> Inputs:
    """`data` has JSON Lines with a question and an answer."""
    folder.mkdir(parents=True)
    inputs = Inputs(case, REAL_MODEL, folder / "rows.jsonl")
    with inputs.dataset.open("w") as file:
        for row in map(json.loads, data.read_text().splitlines()):
            pair = {"prompt": f"Question: {row['question']}\nAnswer:", "completion": f" {row['answer']}"}
            print(json.dumps(pair), file=file)
    return inputs


def write_case(name: str, data: Path | None, folder: Path) -> Inputs:
    if name in CASES:
        return write_inputs(CASES[name], folder)
    if data is None:
        raise SystemExit(f"{name} needs --data")
    return write_real_inputs(REAL_CASES[name], data, folder)
