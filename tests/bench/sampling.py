"""The sample case: a batch of greedy completions of one length, by troupe, transformers and llama.cpp."""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy
import torch
import transformers
from cases import REAL_MODEL
from peak_memory import Measured, measure
from runs import HERE, WITHOUT_DEEPSPEED

SEQUENCES = 32
LLAMA_CPP = "llama-batched-bench"


@dataclass(frozen=True)
class Sampled:
    seconds: float  # For the prompts and the new tokens, without loading.
    measured: Measured


def last_object(measured: Measured) -> Any:
    """The last JSON object that starts a line of the output."""
    output = "\n" + "".join(line for _, line in measured.lines)
    return json.JSONDecoder().raw_decode(output, output.rindex("\n{") + 1)[0]


def write_gguf(config: Any, path: Path) -> None:
    """A Llama of this shape in f32, with random weights and no tokenizer."""
    import gguf

    hidden, inner = config.hidden_size, config.intermediate_size
    keys = config.head_dim * config.num_key_value_heads
    block = {"attn_norm": [hidden], "attn_q": [hidden, hidden], "attn_k": [keys, hidden]}
    block |= {"attn_v": [keys, hidden], "attn_output": [hidden, hidden], "ffn_norm": [hidden]}
    block |= {"ffn_gate": [inner, hidden], "ffn_up": [inner, hidden], "ffn_down": [hidden, inner]}
    shapes = {"token_embd": [config.vocab_size, hidden], "output_norm": [hidden]}
    for layer in range(config.num_hidden_layers):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in block.items()}

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("no_vocab")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(hidden)
    writer.add_feed_forward_length(inner)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    generator = numpy.random.default_rng(0)
    for name, shape in shapes.items():
        mean = 1 if len(shape) == 1 else 0
        writer.add_tensor(f"{name}.weight", generator.standard_normal(shape, numpy.float32) / 50 + mean)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class Sampling:
    def __init__(self, questions: list[str], lengths: tuple[int, int], folder: Path) -> None:
        """`lengths` are those of each prompt and of each completion."""
        self.prompt_tokens, self.new_tokens = lengths
        self.folder = folder
        # With no tokenizer and no stop token, every completion has the full length.
        model = transformers.AutoModelForCausalLM.from_pretrained(REAL_MODEL, dtype=torch.float32)
        for config in (model.config, model.generation_config):
            config.eos_token_id = config.pad_token_id = None
        model.save_pretrained(folder / "model")
        prompts = transformers.AutoTokenizer.from_pretrained(REAL_MODEL)(questions)["input_ids"]
        rows = [{"input_ids": ids[: self.prompt_tokens]} for ids in prompts if len(ids) >= self.prompt_tokens]
        (folder / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[:SEQUENCES]))
        self.has_llama_cpp = shutil.which(LLAMA_CPP) is not None
        if self.has_llama_cpp:
            write_gguf(model.config, folder / "model.gguf")
        else:
            print(f"There is no {LLAMA_CPP} on PATH, so llama.cpp is left out", file=sys.stderr)

    def complete(self, program: list[str]) -> tuple[Sampled, list[Any]]:
        output = self.folder / "completions.jsonl"
        flags = ["--model_name_or_path", self.folder / "model", "--dataset_name", self.folder / "rows.jsonl"]
        flags += ["--output_file", output, "--max_new_tokens", self.new_tokens]
        measured = measure([*program, *map(str, flags)])
        report = last_object(measured)
        if report["num_tokens"] != SEQUENCES * self.new_tokens:
            sys.exit(f"{program} sampled {report['num_tokens']} tokens, not {SEQUENCES * self.new_tokens}")
        completions = [json.loads(line)["completion"] for line in output.read_text().splitlines()]
        return Sampled(report["runtime"], measured), completions

    def by_llama_cpp(self) -> Sampled:
        """It feeds random tokens, and so spends no time on choosing one."""
        flags = {
            "-m": self.folder / "model.gguf",
            "-c": SEQUENCES * (self.prompt_tokens + self.new_tokens),
            "-npl": SEQUENCES,
            "-npp": self.prompt_tokens,
            "-ntg": self.new_tokens - 1,  # The prompt's pass gives the first.
            "-t": len(os.sched_getaffinity(0)),
            "-ngl": 0,
            "-ctk": "f32",
            "-ctv": "f32",
            "-fa": "off",
            "--output-format": "jsonl",
        }
        words = [str(word) for pair in flags.items() for word in pair]
        # It decodes faster without flash attention and offloading than by its defaults.
        measured = measure([LLAMA_CPP, *words, "--no-op-offload"])
        return Sampled(last_object(measured)["t"], measured)

    def one_round(self, troupe: Path) -> dict[str, Sampled]:
        flags = ["--use_cpu", "--json", "--sampling_batch_size", str(SEQUENCES)]
        own, completions = self.complete([str(troupe), "predict", *flags])
        peer, expected = self.complete([*WITHOUT_DEEPSPEED, str(HERE / "transformers_sampler.py")])
        # Rounding may turn a near tie, and all that follows it.
        alike = sum(one == other for one, other in zip(completions, expected, strict=True))
        if alike < SEQUENCES - 2:
            sys.exit(f"only {alike} of troupe's {SEQUENCES} completions are those of transformers")
        return {"troupe": own, "transformers": peer} | (
            {"llama.cpp": self.by_llama_cpp()} if self.has_llama_cpp else {}
        )
