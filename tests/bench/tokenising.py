"""Times reading and tokenising a dataset beside the tokenizers library, and at ten times the size."""

import argparse
import json
import statistics
import tempfile
import time
from pathlib import Path

import tokenizers
from cases import REAL_MODEL
from peak_memory import measure
from tables import MIB, describe_machine, print_table

COPIES = (20, 200)
ROUNDS = 3


def library_seconds(tokenizer: tokenizers.Tokenizer, texts: list[str]) -> float:
    """The texts are in memory already, and go in batches as datasets.map gives them."""
    start = time.perf_counter()
    for first in range(0, len(texts), 1000):
        tokenizer.encode_batch_fast(texts[first : first + 1000])
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, default=Path("build/troupe"), help="the program to measure")
    parser.add_argument("--data", type=Path, required=True, help="JSON Lines with question and answer")
    options = parser.parse_args()
    texts = [
        f"{row['question']}\n{row['answer']}"
        for row in map(json.loads, options.data.read_text().splitlines())
    ]
    tokenizer = tokenizers.Tokenizer.from_pretrained(REAL_MODEL)

    rows = []
    for copies in COPIES:
        with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
            file.write("".join(json.dumps({"text": text}) + "\n" for text in texts) * copies)
            file.flush()
            # Planning reads, checks and stores the rows as training does. Its whole time counts.
            command = [
                str(options.troupe),
                "plan",
                "--use_cpu",
                "--model_name_or_path",
                REAL_MODEL,
                "--dataset_name",
                file.name,
            ]
            rounds = [(measure(command), library_seconds(tokenizer, texts * copies)) for _ in range(ROUNDS)]
        rows.append(
            {
                "Rows": str(len(texts) * copies),
                "troupe, s": f"{statistics.median(own.seconds for own, _ in rounds):.2f}",
                "tokenizers, s": f"{statistics.median(peer for _, peer in rounds):.2f}",
                "troupe, peak MiB": f"{max(own.peak_bytes for own, _ in rounds) / MIB:.0f}",
            }
        )
    print_table(f"{describe_machine()}, tokenizers {tokenizers.__version__}", rows)


if __name__ == "__main__":
    main()
