"""Times what lies around a run: the start from a large Parquet file, and a classifier's predictions."""

import argparse
import json
import random
import statistics
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import pyarrow
import pyarrow.parquet
import transformers
from cases import REAL_MODEL, SMALL, Inputs, write_inputs
from peak_memory import Measured, measure
from runs import PEERS, job_flags, seconds_to_start, troupe_train
from tables import MIB, describe_machine, print_table

Problems = list[dict[str, str]]

TINY = replace(SMALL, hidden=32, layers=1, heads=2, key_value_heads=2, vocabulary=49152, rows=1, length=2048)
PROBLEMS_IN_A_CHAT = 3
CLASSIFIER = "google-bert/bert-base-uncased"
TEXTS = 256
ROUNDS = 3
PIPELINE_BATCHES = (8, 32)


def write_chats(problems: Problems, size: float, path: Path) -> int:
    """Writes uncompressed row groups until the file has this many bytes, and returns the number of rows."""
    generator = random.Random(0)
    turns = pyarrow.list_(pyarrow.struct({"role": pyarrow.string(), "content": pyarrow.string()}))
    schema = pyarrow.schema({"messages": turns})
    rows = 0
    with pyarrow.parquet.ParquetWriter(path, schema, compression="none", use_dictionary=False) as writer:
        while path.stat().st_size < size:
            chats = [
                [
                    {"role": role, "content": problem[key]}
                    for problem in generator.choices(problems, k=PROBLEMS_IN_A_CHAT)
                    for role, key in (("user", "question"), ("assistant", "answer"))
                ]
                for _ in range(1000)
            ]
            writer.write_table(pyarrow.table({"messages": chats}, schema))
            rows += len(chats)
    return rows


def start(program: list[str], inputs: Inputs, limit: float) -> tuple[float | None, Measured]:
    """The seconds until step 1 begins, or None if that is past the limit."""
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as output:
        measured = measure(program + job_flags(inputs, 1, output), limit=limit)
    return seconds_to_start(measured), measured


def compare_starts(troupe: Path, problems: Problems, gigabytes: float, folder: Path) -> None:
    inputs = replace(write_inputs(TINY, folder), dataset=folder / "chats.parquet")
    transformers.AutoTokenizer.from_pretrained(REAL_MODEL).save_pretrained(inputs.model)
    table = []
    # TRL takes so long on the whole file that it is given only a multiple of troupe's time.
    for size, patience in ((gigabytes / 10, 100), (gigabytes, 2.5)):
        rows = write_chats(problems, size * 1e9, inputs.dataset)
        own, measured = start(troupe_train(troupe), inputs, float("inf"))
        assert own is not None
        peer, _ = start(PEERS["TRL"], inputs, patience * own)
        table.append(
            {
                "Parquet, GB": f"{size:g}",
                "Rows": str(rows),
                "troupe, s": f"{own:.1f}",
                "troupe, peak MiB": f"{measured.peak_bytes / MIB:.0f}",
                "TRL, s": f"{peer:.1f}" if peer else f"over {patience * own:.0f}",
            }
        )
        print(table[-1], file=sys.stderr)
    print_table(f"Time until step 1. {describe_machine()}", table)


def compare_predictions(troupe: Path, problems: Problems, folder: Path) -> None:
    """troupe's time is that of its whole process, and the pipeline's that of a call on a loaded model."""
    transformers.set_seed(0)
    for kind in (transformers.AutoModelForSequenceClassification, transformers.AutoTokenizer):
        kind.from_pretrained(CLASSIFIER).save_pretrained(folder)
    texts = [problem["question"] for problem in problems[:TEXTS]]
    rows, output = folder / "texts.jsonl", folder / "labels.jsonl"
    rows.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    command = [str(troupe), "predict", "--use_cpu", "--model_name_or_path", str(folder)]
    command += ["--dataset_name", str(rows), "--output_file", str(output)]
    pipeline = transformers.pipeline("text-classification", str(folder), device="cpu")
    seconds: dict[str, list[float]] = {}
    for _ in range(ROUNDS):
        seconds.setdefault("troupe predict", []).append(measure(command).seconds)
        own = [json.loads(line) for line in output.read_text().splitlines()]
        for batch in PIPELINE_BATCHES:
            began = time.perf_counter()
            peer = pipeline(texts, batch_size=batch)
            seconds.setdefault(f"pipeline, batches of {batch}", []).append(time.perf_counter() - began)
            if any(
                a["label"] != b["label"] or abs(a["score"] - b["score"]) > 1e-4
                for a, b in zip(own, peer, strict=True)
            ):
                sys.exit("the pipeline's predictions are not troupe's")
    medians = {side: statistics.median(times) for side, times in seconds.items()}
    print_table(
        f"{CLASSIFIER} on {len(texts)} texts. {describe_machine()}",
        [
            {
                "Side": side,
                "Seconds": f"{median:.1f}",
                "troupe's speed": f"{median / medians['troupe predict']:.2f}",
            }
            for side, median in medians.items()
        ],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, default=Path("build/troupe"), help="the program to measure")
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines with question and answer")
    parser.add_argument("--parts", nargs="+", choices=["start", "predict"], default=["start", "predict"])
    parser.add_argument(
        "--gigabytes", type=float, default=2, help="of Parquet; its tokens take 2.5 times that"
    )
    options = parser.parse_args()
    problems = [json.loads(line) for line in options.data.read_text().splitlines()]
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as scratch:
        if "predict" in options.parts:
            compare_predictions(options.troupe, problems, Path(scratch, "predict"))
        if "start" in options.parts:
            compare_starts(options.troupe, problems, options.gigabytes, Path(scratch, "start"))


if __name__ == "__main__":
    main()
