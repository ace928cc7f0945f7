"""Compares the first steps of real models with transformers', and a LoRA adapter with PEFT.

Downloads the models by their hub names. Without --data, the rows are those of examples/rows.jsonl.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from huggingface_hub import snapshot_download

Json = dict[str, Any]
Problem = tuple[str, str]

STEP_TOLERANCE = 1e-3
LOGIT_TOLERANCE = 1e-4  # Of the largest logit.
BATCH = 4
STEPS = 3
TRAINING: Json = {
    "per_device_train_batch_size": BATCH,
    "max_steps": STEPS,
    "logging_steps": 1,
    "save_strategy": "no",
    "use_cpu": True,
    "disable_tqdm": True,
}
ADAPTED = "HuggingFaceTB/SmolLM2-135M-Instruct"
DROPOUTS = {
    "openai-community/gpt2": ["embd_pdrop", "attn_pdrop", "resid_pdrop"],
    "google-bert/bert-base-uncased": ["hidden_dropout_prob", "attention_probs_dropout_prob"],
    "FacebookAI/roberta-base": ["hidden_dropout_prob", "attention_probs_dropout_prob"],
    "FacebookAI/xlm-roberta-base": ["hidden_dropout_prob", "attention_probs_dropout_prob"],
    "distilbert/distilbert-base-uncased": ["dropout", "attention_dropout", "seq_classif_dropout"],
}


def read_problems(data: Path | None) -> list[Problem]:
    path = data or Path(__file__).resolve().parents[2] / "examples" / "rows.jsonl"
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n")[: BATCH * STEPS]]
    return [(row["question"], row["answer"]) if data else (row["prompt"], row["completion"]) for row in rows]


class Comparison:
    def __init__(self, troupe: Path, work: Path, problems: list[Problem]) -> None:
        self.troupe = troupe
        self.work = work
        self.problems = problems

    def run(self, command: str, settings: Json, *switches: str) -> str:
        words = [word for name, value in settings.items() for word in (f"--{name}", str(value))]
        words += switches
        result = subprocess.run([self.troupe, command, *words], capture_output=True, text=True, check=False)
        if result.returncode != 0:
            sys.exit(result.stderr)
        return result.stdout

    def train(self, rows: list[Json], output: str, **settings: object) -> list[Json]:
        data = self.work / "rows.jsonl"
        data.write_text("".join(json.dumps(row) + "\n" for row in rows))
        self.run("train", TRAINING | {"dataset_name": data, "output_dir": self.work / output} | settings)
        history = json.loads((self.work / output / "trainer_state.json").read_text())["log_history"]
        return [entry for entry in history if "loss" in entry]

    def without_dropout(self, name: str) -> Path:
        source = Path(
            snapshot_download(name, allow_patterns=["config.json", "model.safetensors", "tokenizer*.json"])
        )
        folder = self.work / "model"
        folder.mkdir()
        for file in source.iterdir():
            if file.name != "config.json":
                (folder / file.name).symlink_to(file)
        config = json.loads((source / "config.json").read_text()) | dict.fromkeys(DROPOUTS[name], 0.0)
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def classifier_steps(self, folder: Path) -> tuple[list[Json], list[Json]]:
        """Does this answer belong to this question? transformers gets the new head that troupe draws."""
        rows = [
            {
                "text": question,
                "text_pair": self.problems[index - index % 2][1],
                "label": ["yes", "no"][index % 2],
            }
            for index, (question, _) in enumerate(self.problems)
        ]
        common: Json = {"model_name_or_path": folder, "max_length": 128}
        self.train(rows, "start", learning_rate=0, max_steps=1, **common)
        ours = self.train(rows, "out", num_processes=2, tensor_parallel_size=2, **common)

        auto = transformers.AutoModelForSequenceClassification
        start = auto.from_pretrained(self.work / "start")
        model = auto.from_pretrained(folder)
        model.load_state_dict(
            {k: v for k, v in start.state_dict().items() if "classifier" in k}, strict=False
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        encoded = [
            dict(tokenizer(row["text"], row["text_pair"], truncation=True, max_length=128))
            | {"label": start.config.label2id[row["label"]]}
            for row in rows
        ]
        shown = self.run("data", common | {"dataset_name": self.work / "rows.jsonl", "rows": "all"}, "--json")
        if [row["input_ids"] for row in json.loads(shown)["rows"]] != [row["input_ids"] for row in encoded]:
            sys.exit(f"The ids of {model.config.model_type} differ from transformers'")
        return ours, self.reference_steps(model, encoded, transformers.DataCollatorWithPadding(tokenizer))

    def language_steps(self, folder: Path) -> tuple[list[Json], list[Json]]:
        rows = [{"text": f"{question}\n{answer}"} for question, answer in self.problems]
        ours = self.train(rows, "out", model_name_or_path=folder, num_processes=2, tensor_parallel_size=2)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        tokenizer.pad_token = tokenizer.eos_token
        ids = [tokenizer(row["text"] + tokenizer.eos_token)["input_ids"] for row in rows]
        # transformers would count GPT-2's first label, which nothing predicts.
        encoded = [{"input_ids": row, "labels": [-100, *row[1:]]} for row in ids]
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        return ours, self.reference_steps(model, encoded, transformers.DataCollatorForSeq2Seq(tokenizer))

    def reference_steps(self, model: Any, rows: list[Json], collator: Any) -> list[Json]:
        arguments = transformers.TrainingArguments(str(self.work / "reference"), **TRAINING)
        trainer = transformers.Trainer(model, arguments, collator, train_dataset=rows)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
        return [entry for entry in trainer.state.log_history if "loss" in entry]

    def check_steps(self, name: str) -> bool:
        folder = self.without_dropout(name)
        ours, theirs = self.classifier_steps(folder) if "bert" in name else self.language_steps(folder)
        gaps = {
            key: max(abs(a[key] / b[key] - 1) for a, b in zip(ours, theirs, strict=True))
            for key in ("loss", "grad_norm")
        }
        print(f"{name}: {len(ours)} steps; loss within {gaps['loss']:.1e}, norm {gaps['grad_norm']:.1e}")
        return max(gaps.values()) <= STEP_TOLERANCE

    @torch.no_grad()
    def check_adapter(self, name: str) -> bool:
        """PEFT must give troupe's own held-out loss, and the logits of troupe's merged model."""
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        ids = tokenizer("\n".join(self.problems[0]), return_tensors="pt")["input_ids"]
        held_out = self.work / "held_out.jsonl"
        held_out.write_text(json.dumps({"input_ids": ids[0].tolist()}))
        rows = [{"prompt": question + "\n", "completion": answer} for question, answer in self.problems]
        lora: Json = {"use_peft": True, "lora_target_modules": "all-linear", "learning_rate": 1e-3}
        layout: Json = {"num_processes": 2, "zero_stage": 3, "per_device_train_batch_size": BATCH // 2}
        self.train(rows, "adapter", model_name_or_path=name, eval_dataset_name=held_out, **lora, **layout)
        adapter, merged = self.work / "adapter", self.work / "merged"
        self.run("merge", {"adapter_name_or_path": adapter, "output_dir": merged, "save_dtype": "float32"})
        history = json.loads((adapter / "trainer_state.json").read_text())["log_history"]
        loss = [entry["eval_loss"] for entry in history if "eval_loss" in entry][-1]

        base = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
        before = base(ids).logits
        theirs = peft.PeftModel.from_pretrained(base, adapter)(ids, labels=ids)
        ours = transformers.AutoModelForCausalLM.from_pretrained(merged)(ids).logits
        largest = theirs.logits.abs().max()
        gap, change = (float((logits - theirs.logits).abs().max() / largest) for logits in (ours, before))
        loss_gap = abs(loss / float(theirs.loss) - 1)
        print(f"{name}: the adapter moves the logits by {change:.1e}")
        print(f"{name}: PEFT's logits are within {gap:.1e}, and its loss within {loss_gap:.1e}")
        return max(gap, loss_gap) <= LOGIT_TOLERANCE < change / 100


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, required=True)
    parser.add_argument("--data", type=Path, help="JSON Lines with question and answer")
    parser.add_argument("--models", nargs="+", choices=[*DROPOUTS, ADAPTED], default=[*DROPOUTS, ADAPTED])
    arguments = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    failed = []
    for name in arguments.models:
        with tempfile.TemporaryDirectory() as work:
            comparison = Comparison(arguments.troupe.resolve(), Path(work), read_problems(arguments.data))
            if not (comparison.check_adapter(name) if name == ADAPTED else comparison.check_steps(name)):
                failed.append(name)
    if failed:
        sys.exit(f"Beyond the tolerance: {', '.join(failed)}")


if __name__ == "__main__":
    main()
