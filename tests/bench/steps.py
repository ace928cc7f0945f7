"""Measures the step service: its speed beside `troupe train`, its idle adapters, and kills under load."""

import argparse
import json
import random
import shlex
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

ROOT = Path(__file__).resolve().parents[2]
sys.path += [str(ROOT / "api/python"), str(ROOT / "tests/api/clients")]

from resident import Resident, resident  # noqa: E402
from step_kills import adapter_of, survive_kills  # noqa: E402
from troupe_client import Datum, Model, Scores, Session, Updated  # noqa: E402

MIB = 1 << 20
WARM_UP_STEPS = 2
STEPS_IN_FLIGHT = 3
LEARNING_RATE = 1e-4

Batch = list[list[int]]
Step = tuple[Future[Scores], Future[Updated]]


@dataclass(frozen=True)
class Speed:
    tokens_per_second: float  # After the warm-up.
    first_loss: float


def verdict(is_met: bool, mark: str) -> bool:
    print(f"  {'pass' if is_met else 'MISS'}: {mark}", flush=True)
    return is_met


def serving(options: argparse.Namespace, folder: Path, *flags: str) -> AbstractContextManager[Resident]:
    return resident(options.troupe, folder, f"--base_model={options.model}", *flags, *options.flags)


def draw_batches(vocabulary: int, steps: int, rows: int, length: int) -> list[Batch]:
    draw = random.Random(0)
    return [[draw.choices(range(vocabulary), k=length) for _ in range(rows)] for _ in range(steps)]


def tokens_after_warm_up(batches: list[Batch]) -> int:
    return sum(len(row) for batch in batches[WARM_UP_STEPS:] for row in batch)


def run_train(options: argparse.Namespace, folder: Path, batches: list[Batch]) -> Speed:
    rows = folder / "rows.jsonl"
    rows.write_text("".join(json.dumps({"input_ids": row}) + "\n" for batch in batches for row in batch))
    settings = {
        "model_name_or_path": options.model,
        "dataset_name": rows,
        "output_dir": folder / "trained",
        "per_device_train_batch_size": len(batches[0]),
        "max_steps": len(batches),
        "train_sampling_strategy": "sequential",
        "lora_r": options.rank,
        "lora_target_modules": "all-linear",
        "lora_dropout": 0,
        "learning_rate": LEARNING_RATE,
        "logging_steps": 1,
        "save_strategy": "no",
    }
    command = [str(options.troupe), "train", "--use_cpu", "--use_peft", "--overwrite_output_dir"]
    command += [f"--{name}={value}" for name, value in settings.items()]
    run = subprocess.run([*command, *options.flags], capture_output=True, text=True, check=False)
    if run.returncode != 0:
        sys.exit(run.stderr)
    history = json.loads((folder / "trained/trainer_state.json").read_text())["log_history"]
    steps = [entry for entry in history if "loss" in entry]
    seconds = steps[-1]["elapsed_seconds"] - steps[WARM_UP_STEPS - 1]["elapsed_seconds"]
    return Speed(tokens_after_warm_up(batches) / seconds, steps[0]["loss"])


def data_of(batch: Batch) -> list[Datum]:
    """As in `troupe train`, all tokens go through the model, and a row's last has no target."""
    weight = 1 / sum(len(row) - 1 for row in batch)
    return [Datum(row, [*row[1:], 0], weights=[weight] * (len(row) - 1) + [0]) for row in batch]


def send_step(model: Model, batch: Batch) -> Step:
    return model.forward_backward(data_of(batch)), model.optim_step(learning_rate=LEARNING_RATE, max_norm=1)


def finish(step: Step) -> tuple[Scores, Updated]:
    return step[0].result(), step[1].result()


def create_model(options: argparse.Namespace, session: Session) -> Model:
    return session.create_model(rank=options.rank, seed=0, head=False)


def run_pipelined(options: argparse.Namespace, service: Resident, batches: list[Batch]) -> Speed:
    with service.client() as client, client.steps() as session:
        model = create_model(options, session)
        warm_up = [finish(send_step(model, batch)) for batch in batches[:WARM_UP_STEPS]]
        start = time.perf_counter()
        in_flight: deque[Step] = deque()
        for batch in batches[WARM_UP_STEPS:]:
            in_flight.append(send_step(model, batch))
            if len(in_flight) == STEPS_IN_FLIGHT:
                finish(in_flight.popleft())
        while in_flight:
            finish(in_flight.popleft())
        return Speed(tokens_after_warm_up(batches) / (time.perf_counter() - start), warm_up[0][0].loss)


def run_clients(options: argparse.Namespace, service: Resident, batches: list[Batch], at_once: bool) -> float:
    """Client i has row i of each batch, and waits for each step before it sends the next."""
    with service.client() as client, ExitStack() as sessions:
        models = [create_model(options, sessions.enter_context(client.steps())) for _ in batches[0]]
        turn = threading.Semaphore(len(models) if at_once else 1)

        def train(index: int, part: list[Batch]) -> None:
            for batch in part:
                with turn:
                    finish(send_step(models[index], [batch[index]]))

        for part in (batches[:WARM_UP_STEPS], batches[WARM_UP_STEPS:]):
            start = time.perf_counter()
            with ThreadPoolExecutor(len(models)) as pool:
                list(pool.map(train, range(len(models)), [part] * len(models)))
        return tokens_after_warm_up(batches) / (time.perf_counter() - start)


def vocabulary_of(service: Resident) -> int:
    service.ready_ranks()
    with service.client() as client:
        return client.step_overview().base.vocabulary


def median_of(name: str, rates: list[float]) -> float:
    median = statistics.median(rates)
    print(f"  {name}: {median:,.0f} tokens/s ({min(rates):,.0f} to {max(rates):,.0f})")
    return median


def measure_one_client(options: argparse.Namespace, folder: Path) -> bool:
    print(f"One pipelining client, {options.rows} rows of {options.length} tokens, rank {options.rank}")
    with serving(options, folder) as service:
        batches = draw_batches(vocabulary_of(service), options.steps, options.rows, options.length)
        rounds = [
            (run_train(options, folder, batches), run_pipelined(options, service, batches))
            for _ in range(options.rounds)
        ]
    trained = median_of("troupe train", [train.tokens_per_second for train, _ in rounds])
    served = median_of("the service", [client.tokens_per_second for _, client in rounds])
    losses = [speed.first_loss for speed in rounds[0]]
    is_alike = abs(losses[0] - losses[1]) <= 1e-4 * losses[0]
    verdict(is_alike, f"the first losses are {losses[0]:.5f} and {losses[1]:.5f}, so the work is the same")
    return (
        verdict(served >= 0.9 * trained, f"{served / trained:.0%} of troupe train; 90% needed") and is_alike
    )


def measure_many_clients(options: argparse.Namespace, folder: Path) -> bool:
    print(f"{options.clients} clients, each with one row of {options.short_length} tokens for a step")
    with serving(options, folder) as service:
        batches = draw_batches(vocabulary_of(service), options.steps, options.clients, options.short_length)
        rounds = [
            (
                run_train(options, folder, batches).tokens_per_second,
                run_clients(options, service, batches, at_once=False),
                run_clients(options, service, batches, at_once=True),
            )
            for _ in range(options.rounds)
        ]
    names = ("troupe train, on all rows as one batch", "served in turn", "served together")
    trained, in_turn, together = (
        median_of(name, [rates[index] for rates in rounds]) for index, name in enumerate(names)
    )
    return verdict(
        together >= 2 * in_turn or together >= 0.85 * trained,
        f"{together / in_turn:.2f} times the rate in turn, and {together / trained:.0%} of troupe train; "
        "2 times or 85% needed",
    )


def measure_idle_adapters(options: argparse.Namespace, folder: Path) -> bool:
    """The rank is small, since every adapter lands on the disk with its moments."""
    print(f"{options.idle} idle adapters of rank 2, each after a step")
    room = ("--max_lora_rank=2", "--resident_lora_ranks=8", "--adapter_host_memory=1MiB")
    with serving(options, folder, *room) as service, service.client() as client, client.steps() as session:
        batches = draw_batches(vocabulary_of(service), 3, 1, 8)

        def begin(seed: int) -> Model:
            """It is left with moments, and with a gradient."""
            model = session.create_model(rank=2, seed=seed)
            finish(send_step(model, batches[0]))
            model.forward_backward(data_of(batches[1])).result()
            return model

        def end(model: Model) -> tuple[Any, ...]:
            return finish(send_step(model, batches[2])), adapter_of(session, model)

        def memory() -> tuple[int, int]:
            ranks = service.ranks()
            return ranks.device_bytes, psutil.Process(ranks.processes[0]).memory_info().rss

        unbroken, evicted = end(begin(seed=0)), begin(seed=0)
        # These fill the pool and the host's share, so that all of their pages count beforehand.
        for seed in range(1, 1000):
            begin(seed)
            if service.ranks().adapters_on_disk >= 8:
                break
        before = memory()
        for seed in range(options.idle):
            last = begin(seed)
        after, ranks = memory(), service.ranks()
        last.save_state("size").result()
        held = options.idle * session.saves(last.id)[0].bytes
        is_exact = end(evicted) == unbroken
    print(
        f"  {ranks.adapters_on_device} on the device, {ranks.adapters_on_host} on the host and "
        f"{ranks.adapters_on_disk} on the disk; the new ones' weights and moments take {held / MIB:,.1f} MiB"
    )
    allowance = max(held // 50, 4 * MIB)
    marks = [
        verdict(after[0] == before[0] > 0, f"device memory went from {before[0]:,} to {after[0]:,} bytes"),
        verdict(
            after[1] - before[1] <= allowance,
            f"the rank's resident set went from {before[1] / MIB:,.1f} to {after[1] / MIB:,.1f} MiB; "
            f"{allowance / MIB:,.1f} MiB is allowed for the allocator",
        ),
        verdict(is_exact, "an evicted adapter must go on bit for bit, with the gradient that it held"),
    ]
    return all(marks)


def measure_kills(options: argparse.Namespace, folder: Path) -> bool:
    print(f"{options.kills} kills of the service or a rank, under {options.clients} clients of a tiny model")
    found = survive_kills(
        options.troupe,
        folder,
        *options.flags,
        clients=options.clients,
        kills=options.kills,
        seed=options.seed,
    )
    print(
        f"  {found.steps} steps with {found.results} results and {found.saves} saves; "
        f"{found.shared_passes} shared passes; {found.setbacks} returns to a save"
    )
    for fault in found.faults:
        print(f"  {fault}")
    return verdict(not found.faults, "every save must load, and every result equal the solo run's")


def main() -> None:
    parts = {
        "one": measure_one_client,
        "many": measure_many_clients,
        "idle": measure_idle_adapters,
        "kills": measure_kills,
    }
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--troupe", type=Path, default=ROOT / "build/troupe", help="the program")
    parser.add_argument(
        "--parts", nargs="+", choices=list(parts), default=list(parts), help="what to measure"
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="for all but kills")
    parser.add_argument("--flags", type=shlex.split, default=[], help="for both serve and train, in quotes")
    for name, default, meaning in [
        ("rank", 16, "of the adapters whose speed is measured"),
        ("steps", 8, f"in a timed run, of which {WARM_UP_STEPS} are its warm-up"),
        ("rounds", 3, "timed runs of each kind, in turns; the median counts"),
        ("rows", 4, "in the one client's batch"),
        ("length", 256, "of those rows"),
        ("clients", 16, "for the parts many and kills"),
        ("short_length", 32, "of the many clients' rows"),
        ("idle", 200, "adapters"),
        ("kills", 20, "half of them of a rank"),
        ("seed", 0, "of the kills' moments"),
    ]:
        parser.add_argument(f"--{name}", type=int, default=default, help=meaning)
    options = parser.parse_args()
    if options.steps <= WARM_UP_STEPS or min(options.rounds, options.idle, options.clients) < 1:
        parser.error(f"--steps must exceed {WARM_UP_STEPS}, and --rounds, --idle and --clients 0")
    missed = []
    for name in options.parts:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            if not parts[name](options, Path(folder).resolve()):
                missed.append(name)
    sys.exit(f"Missed the target: {', '.join(missed)}" if missed else 0)


if __name__ == "__main__":
    main()
