"""The peer: a plain fp32 training loop in PyTorch. It takes troupe's flags and writes the same log."""

import argparse
import json
import time
from pathlib import Path

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model_name_or_path", "dataset_name", "output_dir"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    for name in ("max_length", "per_device_train_batch_size", "max_steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    options = parser.parse_args()

    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model_name_or_path, dtype=torch.float32, attn_implementation="sdpa"
    ).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0.0, fused=True)
    lines = options.dataset_name.read_text().splitlines()
    rows = torch.tensor([json.loads(line)["input_ids"][: options.max_length] for line in lines])
    batches = rows.split(options.per_device_train_batch_size)[: options.max_steps]

    history = []
    tokens = 0
    start = time.perf_counter()
    for step, batch in enumerate(batches, start=1):
        loss = model(input_ids=batch, labels=batch, use_cache=False).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        tokens += batch.numel()
        elapsed = time.perf_counter() - start
        history.append({"step": step, "loss": loss.item(), "num_tokens": tokens, "elapsed_seconds": elapsed})

    options.output_dir.mkdir(parents=True, exist_ok=True)
    (options.output_dir / "trainer_state.json").write_text(json.dumps({"log_history": history}))


if __name__ == "__main__":
    main()
