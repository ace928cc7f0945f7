"""Compares the step service with PEFT for every family of decoders, on the tiny models of the fixtures.

Each trains two steps with all layers adapted, on two ranks. Its adapter must change as PEFT's does
under torch's AdamW, and must merge into a model with the same log-probabilities.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import PeftModel

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "api/python"), str(ROOT / "tests/api/clients")]

from resident import resident  # noqa: E402
from troupe_client import Datum  # noqa: E402

ROWS = [[3, 41, 18, 36, 29, 8], [12, 5, 33, 20, 44, 9, 27, 15], [30, 2, 19]]
TOLERANCE = 1e-4
# Only a large epsilon shows a wrongly scaled gradient.
RATE, EPSILON = 0.01, 1.0


def load(folder: Path) -> Any:
    name = json.loads((folder / "config.json").read_text())["architectures"][0]
    options = {"dtype": torch.float32, "attn_implementation": "eager", "experts_implementation": "eager"}
    return getattr(transformers, name).from_pretrained(folder, **options)


def logprobs_of(network: Any) -> torch.Tensor:
    rows = [
        network(torch.tensor([ids[:-1]])).logits[0].log_softmax(-1)[range(len(ids) - 1), ids[1:]]
        for ids in ROWS
    ]
    return torch.cat(rows)


def factors_of(network: Any) -> torch.Tensor:
    return torch.cat(
        [weight.detach().flatten() for name, weight in network.named_parameters() if "lora_" in name]
    )


def train_with_troupe(troupe: Path, base: Path, folder: Path) -> torch.Tensor:
    """Leaves the adapters `start` and `end` in the folder, and returns the last one's log-probabilities."""
    data = [Datum(ids[:-1], ids[1:], weights=[1.0] * (len(ids) - 1)) for ids in ROWS]
    split = 1 if json.loads((base / "config.json").read_text()).get("num_key_value_heads") == 1 else 2
    flags = (f"--base_model={base}", "--num_processes=2", f"--tensor_parallel_size={split}", "--slots=2")
    with resident(troupe, folder, *flags) as service, service.client() as client, client.steps() as session:
        model = session.create_model(rank=3, seed=1)
        session.download_adapter(model.save_adapter("start").result(), folder / "start")
        for _ in range(2):
            model.forward_backward(data)
            model.optim_step(learning_rate=RATE, epsilon=EPSILON, beta1=0.9, beta2=0.95)
        session.download_adapter(model.save_adapter("end").result(), folder / "end")
        return torch.tensor([value for row in model.forward(data).result().logprobs for value in row])


def differences(troupe: Path, base: Path, folder: Path) -> dict[str, float]:
    served = train_with_troupe(troupe, base, folder)
    theirs = PeftModel.from_pretrained(load(base), folder / "start", is_trainable=True).eval()
    start = factors_of(theirs)
    optimizer = torch.optim.AdamW(theirs.parameters(), RATE, (0.9, 0.95), EPSILON, weight_decay=0)
    for _ in range(2):
        optimizer.zero_grad()
        (-logprobs_of(theirs).sum()).backward()
        optimizer.step()
    change = factors_of(theirs) - start
    ours = factors_of(PeftModel.from_pretrained(load(base), folder / "end")) - start
    merge = [
        str(troupe),
        "merge",
        f"--adapter_name_or_path={folder / 'end'}",
        f"--output_dir={folder / 'merged'}",
    ]
    subprocess.run(merge, check=True, capture_output=True)
    with torch.no_grad():
        return {
            "change": float((ours - change).norm() / change.norm()),
            "logprobs": float((served - logprobs_of(theirs)).abs().max()),
            "merged": float((served - logprobs_of(load(folder / "merged"))).abs().max()),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe")
    troupe = parser.parse_args().troupe.resolve()
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    failed = []
    for config in sorted((ROOT / "tests/fixtures/models").glob("*/config.json")):
        if "Classification" in json.loads(config.read_text())["architectures"][0]:
            continue
        with tempfile.TemporaryDirectory() as folder:
            found = differences(troupe, config.parent, Path(folder))
        print(config.parent.name, *(f"{name} {value:.1e}" for name, value in found.items()), flush=True)
        if not all(value <= TOLERANCE for value in found.values()):
            failed.append(config.parent.name)
    sys.exit(f"Beyond {TOLERANCE}: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
