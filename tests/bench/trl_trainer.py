"""A peer: TRL's SFTTrainer in fp32, with no recomputation or packing, on troupe's flags."""

import argparse
import json
import os
import time
from pathlib import Path
from typing import Any

import datasets
import peft
import torch
import transformers
import trl


class Clock(transformers.TrainerCallback):
    def __init__(self) -> None:
        self.start = 0.0
        self.history: list[dict[str, Any]] = []

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        print("Ready", flush=True)
        self.start = time.perf_counter()

    def on_log(self, *_: Any, logs: dict[str, Any], **__: Any) -> None:
        if "loss" in logs:
            self.history.append(logs | {"elapsed_seconds": time.perf_counter() - self.start})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model_name_or_path", "dataset_name", "output_dir", "use_peft", "load_in_4bit"):
        parser.add_argument(f"--{name}")
    for name in ("max_length", "per_device_train_batch_size", "max_steps"):
        parser.add_argument(f"--{name}", type=int, required=True)
    options = parser.parse_args()

    config = trl.SFTConfig(
        output_dir=options.output_dir,
        max_length=options.max_length,
        per_device_train_batch_size=options.per_device_train_batch_size,
        max_steps=options.max_steps,
        learning_rate=5e-5,
        use_cpu=True,
        bf16=False,
        gradient_checkpointing=False,
        packing=False,
        train_sampling_strategy="sequential",
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    if options.dataset_name.endswith(".parquet"):
        config.dataset_num_proc = len(os.sched_getaffinity(0))
        rows = datasets.Dataset.from_parquet(options.dataset_name, cache_dir=options.output_dir)
    else:
        lines = Path(options.dataset_name).read_text().splitlines()
        rows = datasets.Dataset.from_list([json.loads(line) for line in lines])
    adapter = peft.LoraConfig(r=16, lora_alpha=32, lora_dropout=0.05, task_type="CAUSAL_LM")
    nf4 = (
        transformers.BitsAndBytesConfig(load_in_4bit=True, bnb_4bit_quant_type="nf4")
        if options.load_in_4bit
        else None
    )
    model = transformers.AutoModelForCausalLM.from_pretrained(
        options.model_name_or_path, dtype=torch.float32, quantization_config=nf4
    )
    clock = Clock()
    trl.SFTTrainer(
        model,
        config,
        train_dataset=rows,
        peft_config=adapter if options.use_peft else None,
        callbacks=[clock],
    ).train()
    Path(options.output_dir, "trainer_state.json").write_text(json.dumps({"log_history": clock.history}))


if __name__ == "__main__":
    main()
