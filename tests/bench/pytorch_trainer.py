"""The peer: a plain training loop in PyTorch. It takes troupe's flags and writes the same log.

Half precision is autocast over fp32 weights, as in transformers' Trainer.
"""

import argparse
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers

# Takes this rank's rows of a step, and returns their loss and the gradient's norm.
Step = Callable[[Any], tuple[Any, Any]]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model_name_or_path", "dataset_name", "output_dir"):
        parser.add_argument(f"--{name}", type=Path, required=True)
    for name in ("max_length", "per_device_train_batch_size", "max_steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    for name in ("bf16", "fp16", "use_peft", "load_in_4bit"):
        parser.add_argument(f"--{name}", choices=["true", "false"], default="false")
    parser.add_argument("--lora_target_modules")
    parser.add_argument("--lora_dropout", type=float, default=0.05)
    parser.add_argument("--gradient_accumulation_steps", type=int, default=1)
    parser.add_argument("--initial_scale_power", type=int, default=16)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--parallel", choices=["DDP", "FSDP2", "DeepSpeed"], help="on the CPU, in fp32")
    for name, default in (("num_processes", 1), ("rank", 0), ("zero_stage", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    return parser.parse_args()


def join_ranks(options: argparse.Namespace) -> None:
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // options.num_processes))
    os.environ.update(GLOO_SOCKET_IFNAME="lo", RANK=str(options.rank), LOCAL_RANK=str(options.rank))
    os.environ.update(WORLD_SIZE=str(options.num_processes), LOCAL_SIZE=str(options.num_processes))
    torch.distributed.init_process_group(
        "gloo",
        f"file://{options.output_dir.resolve()}/ranks",
        rank=options.rank,
        world_size=options.num_processes,
    )


def load_model(options: argparse.Namespace) -> Any:
    settings: dict[str, Any] = {"dtype": torch.float32, "attn_implementation": "sdpa"}
    if options.load_in_4bit == "true":
        quantisation = transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        settings |= {"quantization_config": quantisation, "device_map": options.device}
    model = transformers.AutoModelForCausalLM.from_pretrained(options.model_name_or_path, **settings)
    if options.use_peft == "false":
        return model
    import peft

    config = peft.LoraConfig(
        r=16, lora_alpha=32, lora_dropout=options.lora_dropout, target_modules=options.lora_target_modules
    )
    return peft.get_peft_model(model, config)


def make_optimizer(model: Any) -> Any:
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    return torch.optim.AdamW(trained, lr=5e-5, weight_decay=0.0, fused=True)


def deepspeed_step(model: Any, options: argparse.Namespace) -> Step:
    import deepspeed

    config = {
        "train_micro_batch_size_per_gpu": options.per_device_train_batch_size,
        "gradient_clipping": 1.0,
        "zero_optimization": {"stage": options.zero_stage},
    }
    engine, *_ = deepspeed.initialize(model=model, optimizer=make_optimizer(model), config=config)

    def step(batch: Any) -> tuple[Any, Any]:
        loss = engine(input_ids=batch, labels=batch, use_cache=False).loss
        engine.backward(loss)
        engine.step()
        return loss.detach(), torch.as_tensor(engine.get_global_grad_norm())

    return step


def plain_step(model: Any, options: argparse.Namespace) -> Step:
    device = options.device
    bf16, fp16 = options.bf16 == "true", options.fp16 == "true"
    if options.parallel == "DDP":
        model = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    if options.parallel == "FSDP2":
        from torch.distributed.fsdp import fully_shard

        for module in (*model.model.layers, model):
            fully_shard(module)
    forward = torch.compile(model) if options.compile else model
    optimizer = make_optimizer(model)
    scaler = torch.amp.GradScaler(device, init_scale=2.0**options.initial_scale_power, enabled=fp16)

    def step(batch: Any) -> tuple[Any, Any]:
        total = torch.zeros((), device=device)
        for part in batch.split(options.per_device_train_batch_size):
            with torch.autocast(device, torch.float16 if fp16 else torch.bfloat16, enabled=bf16 or fp16):
                loss = forward(input_ids=part, labels=part, use_cache=False).loss * (len(part) / len(batch))
            scaler.scale(loss).backward()
            total += loss.detach()
        scaler.unscale_(optimizer)
        norm = torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return total, norm.full_tensor() if options.parallel == "FSDP2" else norm

    return step


def main() -> None:
    options = parse_options()
    device = options.device
    if options.parallel:
        join_ranks(options)
    model = load_model(options)
    model.to(device).train()
    take_step = (deepspeed_step if options.parallel == "DeepSpeed" else plain_step)(model, options)
    lines = options.dataset_name.read_text().splitlines()
    rows = torch.tensor(
        [json.loads(line)["input_ids"][: options.max_length] for line in lines], device=device
    )
    ranks = options.num_processes
    batches = rows.split(options.per_device_train_batch_size * options.gradient_accumulation_steps * ranks)

    history: list[dict[str, Any]] = []
    tokens = 0
    print("Ready", flush=True)
    start = time.perf_counter()
    for step, batch in enumerate(batches[: options.max_steps], start=1):
        total, norm = take_step(batch.chunk(ranks)[options.rank])
        if options.parallel:
            torch.distributed.all_reduce(total.div_(ranks))
        tokens += batch.numel()
        # Reading these waits for the device, so it comes before the clock.
        entry = {"step": step, "loss": total.item(), "grad_norm": norm.item() if norm.isfinite() else None}
        history.append(entry | {"num_tokens": tokens, "elapsed_seconds": time.perf_counter() - start})
    history.append({"rank_memory": [{"peak": torch.cuda.max_memory_allocated() if device == "cuda" else 0}]})

    if options.parallel:
        torch.distributed.destroy_process_group()
    if options.rank != 0:
        return
    options.output_dir.mkdir(parents=True, exist_ok=True)
    (options.output_dir / "trainer_state.json").write_text(json.dumps({"log_history": history}))


if __name__ == "__main__":
    main()
