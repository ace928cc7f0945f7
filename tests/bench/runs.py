"""One training run of troupe or of a peer, and the figures that come of it."""

import itertools
import json
import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cases import Inputs
from peak_memory import Measured, measure

WARM_UP_STEPS = 2
HERE = Path(__file__).parent

# glibc then keeps freed memory, and PyTorch pays for no fresh pages in a step.
TUNED_ALLOCATOR = [
    "env",
    f"MALLOC_MMAP_THRESHOLD_={2**32}",
    f"MALLOC_TRIM_THRESHOLD_={2**35}",
    "MALLOC_MMAP_MAX_=0",
]
# The libraries import DeepSpeed wherever it is installed, which would cost the other peers time and memory.
WITHOUT_DEEPSPEED = [
    sys.executable,
    "-c",
    "import runpy, sys; sys.modules['deepspeed'] = None; sys.argv.pop(0);"
    "runpy.run_path(sys.argv[0], None, '__main__')",
]
PYTORCH = [*WITHOUT_DEEPSPEED, str(HERE / "pytorch_trainer.py")]
PEERS = {
    "eager": PYTORCH,
    # With no pool of compilers, whose memory would count.
    "compiled": ["env", "TORCHINDUCTOR_COMPILE_THREADS=1", *PYTORCH, "--compile"],
    "DDP": [*PYTORCH, "--parallel", "DDP"],
    "FSDP2": [*PYTORCH, "--parallel", "FSDP2"],
    "DeepSpeed": [sys.executable, PYTORCH[-1], "--parallel", "DeepSpeed"],
    "PEFT, bitsandbytes": PYTORCH,
    "TRL": [*WITHOUT_DEEPSPEED, str(HERE / "trl_trainer.py")],
}


def seconds_to_start(measured: Measured) -> float | None:
    """None if step 1 never began. troupe reports a rank's memory just before it."""
    return next((when for when, line in measured.lines if line.startswith(("Memory: rank 0", "Ready"))), None)


@dataclass(frozen=True)
class Run:
    state: dict[str, Any]  # trainer_state.json
    measured: Measured

    @property
    def peak_bytes(self) -> int:
        return self.measured.peak_bytes

    def steps(self) -> list[dict[str, Any]]:
        return [entry for entry in self.state["log_history"] if "loss" in entry]

    def tokens_per_second(self) -> float:
        return statistics.median(
            (after["num_tokens"] - before["num_tokens"])
            / (after["elapsed_seconds"] - before["elapsed_seconds"])
            for before, after in itertools.pairwise(self.steps()[WARM_UP_STEPS - 1 :])
        )

    def seconds_to_start(self) -> float:
        seconds = seconds_to_start(self.measured)
        assert seconds is not None
        return seconds


def troupe_train(troupe: Path) -> list[str]:
    flags = ["--overwrite_output_dir", "--use_cpu", "--save_strategy", "no", "--logging_steps", "1"]
    flags += ["--train_sampling_strategy", "sequential"]
    return [str(troupe.resolve()), "train", *flags]


def job_flags(inputs: Inputs, steps: int, output: str) -> list[str]:
    case = inputs.case
    settings = {
        "model_name_or_path": inputs.model,
        "dataset_name": inputs.dataset,
        "output_dir": output,
        "max_length": case.length,
        "per_device_train_batch_size": case.rows // case.ranks,
        "max_steps": steps,
    }
    if case.ranks > 1:
        settings["num_processes"] = case.ranks
    return [*(word for name, value in settings.items() for word in (f"--{name}", str(value))), *case.flags]


def train(program: list[str], inputs: Inputs, steps: int, last_flags: tuple[str, ...] = ()) -> Run:
    """`last_flags` replace those of the case."""
    with tempfile.TemporaryDirectory(prefix="troupe-bench-") as output:
        commands = [[*program, *job_flags(inputs, steps, output), *last_flags]]
        # A peer's ranks are started here, so that no launcher's memory counts against it.
        if "--parallel" in program:
            commands = [[*commands[0], "--rank", str(rank)] for rank in range(inputs.case.ranks)]
        measured = measure(*commands)
        return Run(json.loads(Path(output, "trainer_state.json").read_text()), measured)
