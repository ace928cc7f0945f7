"""A peer: TRL's DPOTrainer or GRPOTrainer in fp32, on troupe's flags, and otherwise with TRL's defaults."""

import argparse
import json
from pathlib import Path

import datasets
import torch
import transformers
import trl
from format_reward import format_reward
from trl_trainer import Clock


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, argument_default=argparse.SUPPRESS)
    parser.add_argument("objective", choices=["dpo", "grpo"])
    for name in ("model_name_or_path", "dataset_name", "output_dir"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("per_device_train_batch_size", "max_steps", "num_generations", "max_completion_length"):
        parser.add_argument(f"--{name}", type=int)
    parser.add_argument("--gradient_checkpointing", type=json.loads)
    settings = vars(parser.parse_args())
    objective, name, dataset = (
        settings.pop(key) for key in ("objective", "model_name_or_path", "dataset_name")
    )
    settings |= {"use_cpu": True, "bf16": False, "logging_steps": 1, "save_strategy": "no"}
    settings |= {"report_to": "none", "disable_tqdm": True}

    rows = datasets.Dataset.from_list([json.loads(line) for line in Path(dataset).read_text().splitlines()])
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    clock = Clock()
    if objective == "dpo":
        config = trl.DPOConfig(train_sampling_strategy="sequential", **settings)
        trainer = trl.DPOTrainer(model, args=config, train_dataset=rows, callbacks=[clock])
        assert trainer.ref_model.dtype == torch.float32
    else:
        config = trl.GRPOConfig(shuffle_dataset=False, **settings)
        trainer = trl.GRPOTrainer(model, format_reward, config, train_dataset=rows, callbacks=[clock])
    trainer.train()
    Path(config.output_dir, "trainer_state.json").write_text(json.dumps({"log_history": clock.history}))


if __name__ == "__main__":
    main()
