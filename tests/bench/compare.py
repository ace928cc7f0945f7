"""Compares troupe's speed and memory on the CPU with its peers', and shows what ZeRO-3 leaves on a rank.

The sides take turns, so that a change in the machine's load falls on all. A round's speed is that of its
median step after warm-up, and the table has each figure's median over the rounds.
"""

import argparse
import ctypes
import math
import re
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import torch
from cases import CASES, QLORA, REAL_CASES, SMALL, Inputs, write_case
from peak_memory import CommandError
from runs import PEERS, TUNED_ALLOCATOR, Run, train, troupe_train
from tables import MIB, describe_machine, print_table

ZERO_RANKS = (1, 2, 4)
# Sides that are troupe on another job, with the flags that make it so.
OWN_LORA = "troupe, LoRA"
VARIANTS = {OWN_LORA: ("--load_in_4bit", "false")}


def sgemm_rate(troupe: str) -> float:
    """Operations a second in the median of some large matmuls, by the oneDNN that the program links."""
    linked = subprocess.run(["ldd", troupe], capture_output=True, text=True, check=True).stdout
    sgemm = ctypes.CDLL(re.findall(r"libdnnl\S* => (.*) \(0x", linked)[0]).dnnl_sgemm
    size = 2048
    matrices = torch.randn(3, size, size)
    a, b, c = (ctypes.c_void_p(matrix.data_ptr()) for matrix in matrices)
    plain, n = ctypes.c_char(b"N"), ctypes.c_int64(size)
    arguments = (plain, plain, n, n, n, ctypes.c_float(1), a, n, b, n, ctypes.c_float(0), c, n)
    if sgemm(*arguments) != 0:
        sys.exit("dnnl_sgemm failed")
    return 2 * size**3 / statistics.median(timeit.repeat(lambda: sgemm(*arguments), number=1, repeat=9))


def check_same_job(name: str, own: Run, peer: Run) -> None:
    """The first loss comes before any update, and an adapter starts as nothing."""
    counts = [[step["num_tokens"] for step in run.steps()] for run in (own, peer)]
    losses = [run.steps()[0]["loss"] for run in (own, peer)]
    if counts[0] != counts[1] or not math.isclose(*losses, rel_tol=1e-3):
        sys.exit(f"{name} trained another job than troupe: tokens {counts}, first losses {losses}")


def compare(programs: dict[str, list[str]], inputs: Inputs, rounds: int) -> list[dict[str, str]]:
    case = inputs.case
    runs: dict[str, list[Run]] = {side: [] for side in programs}
    rates = []
    for number in range(1, rounds + 1):
        rates.append(sgemm_rate(programs["troupe"][0]))
        for side, done in list(runs.items()):
            try:
                done.append(train(programs[side], inputs, case.steps, VARIANTS.get(side, ())))
            except CommandError as error:
                if side == "troupe" or side in VARIANTS:
                    sys.exit(str(error))
                print(f"{error}\n{side} does not run here, and is left out", file=sys.stderr)
                del runs[side]
                continue
            if side not in VARIANTS:
                check_same_job(side, runs["troupe"][-1], done[-1])
            print(
                f"{case.name}, round {number}, {side}: {done[-1].tokens_per_second():.0f} tokens/s",
                file=sys.stderr,
            )

    speeds = {side: statistics.median(run.tokens_per_second() for run in runs[side]) for side in runs}
    peaks = {side: statistics.median(run.peak_bytes for run in runs[side]) / MIB for side in runs}
    rate = statistics.median(rates)
    print(f"{case.name}: sgemm reaches {rate / 1e9:.0f} GFLOP/s", file=sys.stderr)
    return [
        {
            "Case": case.name,
            "Trainer": side,
            "Tokens/s": f"{speeds[side]:.0f}",
            "troupe's speed": f"{speeds['troupe'] / speeds[side]:.2f}",
            "Peak MiB": f"{peaks[side]:.0f}",
            "troupe's memory": f"{peaks['troupe'] / peaks[side]:.2f}",
            # Real rows differ in length, and only some of their tokens need the head.
            "Of sgemm": f"{speeds[side] * case.operations_per_token() / rate:.0%}"
            if case.name in CASES and case.model_type == "llama" and case is not QLORA
            else "",
            "Start, s": f"{statistics.median(run.seconds_to_start() for run in runs[side]):.2f}",
        }
        for side in runs
    ]


def measure_sharding(troupe: list[str], inputs: Inputs) -> list[dict[str, str]]:
    rows = []
    states = []
    for ranks in ZERO_RANKS:
        run = train([*troupe, "--zero_stage", "3", "--num_processes", str(ranks)], inputs, steps=2)
        memory = run.state["log_history"][-1]["rank_memory"]
        states.append(max(rank["weights"] + rank["gradients"] + rank["optimizer"] for rank in memory))
        rows.append(
            {
                "Ranks": str(ranks),
                "State MiB": f"{states[-1] / MIB:.1f}",
                "Share of one rank's": f"{states[-1] / states[0]:.2f}",
                "ZeRO buffers MiB": f"{max(rank['slots'] for rank in memory) / MIB:.1f}",
            }
        )
    return rows


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, default=Path("build/troupe"), help="the program to measure")
    parser.add_argument(
        "--data", type=Path, help=f"JSON Lines with question and answer, for {', '.join(REAL_CASES)}"
    )
    parser.add_argument("--cases", nargs="+", choices=[*CASES, *REAL_CASES], help="default: all that can run")
    parser.add_argument("--rounds", type=int, default=3, help="runs of each side on each case; default: 3")
    parser.add_argument("--alone", action="store_true", help="leave the peers out")
    options = parser.parse_args()
    options.cases = options.cases or [*CASES, *(REAL_CASES if options.data else [])]
    if not options.data and REAL_CASES.keys() & options.cases:
        parser.error("a real case needs --data")
    if options.rounds < 1:
        parser.error("--rounds must be 1 or more")
    if not options.troupe.is_file():
        parser.error(f"there is no {options.troupe}; run make first")
    return options


def main() -> None:
    options = parse_options()
    troupe = troupe_train(options.troupe)
    rows = []
    sharding = []
    for name in options.cases:
        with tempfile.TemporaryDirectory(prefix="troupe-bench-") as scratch:
            folder = Path(scratch, name)
            inputs = write_case(name, options.data, folder)
            programs = {"troupe": troupe} | {
                peer: PEERS[peer] for peer in inputs.case.peers if not options.alone
            }
            if name == QLORA.name:
                programs[OWN_LORA] = troupe
            for peer in ("eager", "DDP"):
                if peer in programs:
                    programs[f"{peer}, tuned"] = TUNED_ALLOCATOR + PEERS[peer]
            rows += compare(programs, inputs, options.rounds)
            if name == SMALL.name:
                sharding = measure_sharding(troupe, inputs)
    print_table(describe_machine(), rows)
    if sharding:
        print_table(
            f"The fullest rank of {SMALL.name} under ZeRO-3. State is weights, gradients and optimizer.",
            sharding,
        )


if __name__ == "__main__":
    main()
