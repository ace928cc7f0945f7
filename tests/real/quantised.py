"""Compares troupe's reading and making of quantised weights with the real bitsandbytes.

An adapter that changes nothing is merged into each base, so the merged model holds the weights that troupe
would train against. The model is downloaded by its hub name.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import bitsandbytes
import peft
import torch
import transformers
from huggingface_hub import snapshot_download
from safetensors.torch import load_file

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FOUR_BITS = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4"}
NESTED = {"bnb_4bit_use_double_quant": True}
FP4 = {"bnb_4bit_quant_type": "fp4"}
SCHEMES: dict[str, dict[str, Any]] = {
    "nf4": FOUR_BITS,
    "nested nf4": FOUR_BITS | NESTED | {"bnb_4bit_quant_storage": torch.bfloat16},
    "fp4": FOUR_BITS | FP4 | {"llm_int8_skip_modules": ["lm_head", "k_proj"]},
    "nested fp4": FOUR_BITS | FP4 | NESTED,
    "int8": {"load_in_8bit": True},
}
# The share of weights for which the two quantisers may differ. bitsandbytes' CPU kernel misses the nearest
# code of a few nested scales.
MOST_DIFFERING = 0.01
DIFFERENCE = 1e-5  # Of a tensor's largest weight. The mean of the scales is summed in another order.


def decoded_by_bitsandbytes(model: Any) -> dict[str, torch.Tensor]:
    """In fp32, and in the orientation of the unquantised files."""
    weights = {}
    for name, module in model.named_modules():
        if isinstance(module, bitsandbytes.nn.Linear4bit):
            state = module.weight.quant_state
            state.dtype = torch.float32
            weight = bitsandbytes.functional.dequantize_4bit(module.weight.data, state)
        elif isinstance(module, bitsandbytes.nn.Linear8bitLt):
            weight = bitsandbytes.functional.int8_vectorwise_dequant(module.weight.data, module.weight.SCB)
        else:
            continue
        weights[f"{name}.weight"] = weight.T if model.config.model_type == "gpt2" else weight
    return weights


def decoded_by_troupe(troupe: Path, model: Path, adapter: Path, flags: list[str]) -> dict[str, torch.Tensor]:
    with tempfile.TemporaryDirectory() as merged:
        command: list[str | Path] = [
            troupe,
            "merge",
            "--model_name_or_path",
            model,
            "--adapter_name_or_path",
            adapter,
        ]
        subprocess.run([*command, "--output_dir", merged, *flags], check=True, stderr=subprocess.PIPE)
        return {name: weight.clone() for name, weight in load_file(Path(merged, "model.safetensors")).items()}


def flags_for(scheme: str) -> list[str]:
    if scheme == "int8":
        return ["--load_in_8bit"]
    nested = ["--use_bnb_nested_quant"] if scheme.startswith("nested") else []
    return ["--load_in_4bit", "--bnb_4bit_quant_type", scheme[-3:], *nested]


def compare(troupe: Path, source: Path, work: Path) -> bool:
    load = transformers.AutoModelForCausalLM.from_pretrained
    # bitsandbytes rounds weights to fp16 before it takes them to 8 bits, so both sides start from that.
    plain, original = load(source, dtype=torch.float16), work / "original"
    plain.save_pretrained(original)
    family = plain.config.model_type
    config = peft.LoraConfig(r=1, task_type="CAUSAL_LM", fan_in_fan_out=family == "gpt2")
    peft.get_peft_model(plain, config).save_pretrained(work / "adapter")
    passed = True
    for scheme, settings in SCHEMES.items():
        quantisation = transformers.BitsAndBytesConfig(**settings)
        model = load(original, dtype=torch.float32, quantization_config=quantisation, device_map="cpu")
        model.save_pretrained(work / scheme)
        theirs = decoded_by_bitsandbytes(model)
        read = decoded_by_troupe(troupe, work / scheme, work / "adapter", [])
        made = decoded_by_troupe(troupe, original, work / "adapter", flags_for(scheme))
        total = sum(weight.numel() for weight in theirs.values())
        misread = sum(int((read[name] != weight).sum()) for name, weight in theirs.items())
        differing = sum(
            int(((made[name] - weight).abs() > DIFFERENCE * weight.abs().max()).sum())
            for name, weight in theirs.items()
        )
        is_right = total > 0 and misread == 0 and differing <= MOST_DIFFERING * total
        passed &= is_right
        print(
            f"{family}, {scheme}: of {total} weights, troupe reads {misread} and quantises {differing} "
            f"differently{'' if is_right else ' FAILED'}",
            flush=True,
        )
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, required=True, help="the program")
    parser.add_argument("--model", default=MODEL, help="a folder, or a name on the hub")
    arguments = parser.parse_args()
    transformers.logging.disable_progress_bar()
    real = Path(arguments.model)
    if not real.is_dir():
        real = Path(snapshot_download(arguments.model, allow_patterns=["*.json", "*.safetensors"]))
    # GPT-2's weights are transposed, and this one's rows end within blocks.
    models = [Path(__file__).resolve().parents[1] / "fixtures" / "models" / "gpt2", real]
    passed = True
    for model in models:
        with tempfile.TemporaryDirectory() as work:
            try:
                passed &= compare(arguments.troupe.resolve(), model, Path(work))
            except subprocess.CalledProcessError as error:
                sys.exit(error.stderr.decode())
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
