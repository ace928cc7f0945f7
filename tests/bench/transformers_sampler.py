"""A peer: transformers' greedy generate on all rows at once. It takes and prints what troupe predict does."""

import argparse
import json
import time
from pathlib import Path

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model_name_or_path", "dataset_name", "output_file"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--max_new_tokens", type=int, required=True)
    options = parser.parse_args()
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model_name_or_path, dtype=torch.float32)
    lines = options.dataset_name.read_text().splitlines()
    prompts = torch.tensor([json.loads(line)["input_ids"] for line in lines])
    # The weights are mapped, and would otherwise be paged in on the clock.
    model.generate(prompts[:1, :1], max_new_tokens=1)
    start = time.perf_counter()
    ids = model.generate(
        prompts, attention_mask=torch.ones_like(prompts), max_new_tokens=options.max_new_tokens
    )
    runtime = time.perf_counter() - start
    completions = ids[:, prompts.shape[1] :]
    options.output_file.write_text(
        "".join(json.dumps({"completion": row}) + "\n" for row in completions.tolist())
    )
    print(json.dumps({"num_tokens": completions.numel(), "runtime": runtime}))


if __name__ == "__main__":
    main()
