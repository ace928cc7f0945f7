"""The peer: a plain, eager training loop in PyTorch. It takes troupe's flags and writes the same log.

Half precision is autocast over fp32 weights, as in transformers' Trainer.
"""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import torch
import transformers


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model_name_or_path", "dataset_name", "output_dir"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    for name in ("max_length", "per_device_train_batch_size", "max_steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    for name in ("bf16", "fp16"):
        parser.add_argument(f"--{name}", choices=["true", "false"], default="false")
    parser.add_argument("--gradient_accumulation_steps", type=int, default=1)
    parser.add_argument("--initial_scale_power", type=int, default=16)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    return parser.parse_args()


def main() -> None:
    options = parse_options()
    device = options.device
    bf16, fp16 = options.bf16 == "true", options.fp16 == "true"
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model_name_or_path, dtype=torch.float32, attn_implementation="sdpa"
    )
    model.to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-5, weight_decay=0.0, fused=True)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**options.initial_scale_power, enabled=fp16)
    lines = options.dataset_name.read_text().splitlines()
    rows = torch.tensor(
        [json.loads(line)["input_ids"][: options.max_length] for line in lines], device=device
    )
    batches = rows.split(options.per_device_train_batch_size * options.gradient_accumulation_steps)

    history: list[dict[str, Any]] = []
    tokens = 0
    start = time.perf_counter()
    for step, batch in enumerate(batches[: options.max_steps], start=1):
        total = torch.zeros((), device=device)
        for part in batch.split(options.per_device_train_batch_size):
            with torch.autocast(device, torch.float16 if fp16 else torch.bfloat16, enabled=bf16 or fp16):
                loss = model(input_ids=part, labels=part, use_cache=False).loss * (len(part) / len(batch))
            scaler.scale(loss).backward()
            total += loss.detach()
        scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        tokens += batch.numel()
        # Reading these waits for the device, so it comes before the clock.
        entry = {"step": step, "loss": total.item(), "grad_norm": norm.item() if norm.isfinite() else None}
        history.append(entry | {"num_tokens": tokens, "elapsed_seconds": time.perf_counter() - start})
    history.append({"rank_memory": [{"peak": torch.cuda.max_memory_allocated() if device == "cuda" else 0}]})

    options.output_dir.mkdir(parents=True, exist_ok=True)
    (options.output_dir / "trainer_state.json").write_text(json.dumps({"log_history": history}))


if __name__ == "__main__":
    main()
