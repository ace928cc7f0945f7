"""Plants faults in a copy of flash attention, and shows that the kernel tests catch each one."""

import argparse
import json
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FLASH = Path("kernels/cuda/flash")
TESTS = "FlashAttention.*/90"

# The file, the right text and the wrong text.
FAULTS = {
    "no fault": ("tiles.cuh", "", ""),
    "a wrong fragment index": (
        "tiles.cuh",
        "2 * i + word % 2, k + word / 2",
        "2 * i + word / 2, k + word % 2",
    ),
    "a missing wait for cp.async": (
        "walk.cuh",
        "if (step >= 0) await_copies();",
        "if (step >= 0) __syncthreads();",
    ),
    "a missing barrier": (
        "walk.cuh",
        "if (step >= 0) await_copies();",
        "if (step >= 0) ptx::cp_async_wait_all();",
    ),
    "a window off by one": ("band.cuh", "call.pattern.window - 1", "call.pattern.window"),
    "a window off by one for the keys alone": ("band.cuh", "key + before + 1", "key + before"),
}


def build_tests(build: Path, copy: Path) -> Path:
    """Objects come before libraries, so the copy's take the place of the stand-in's own."""
    objects: list[str] = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        if f"{FLASH}/" in entry["file"] and "cuda_standin_sanitized" in entry["command"]:
            compiler, *flags = shlex.split(entry["command"].split(" -o ")[0])
            objects.append(str(copy / f"{len(objects)}.o"))
            source = copy / FLASH / Path(entry["file"]).name
            subprocess.run([compiler, f"-I{copy}", *flags, "-c", source, "-o", objects[-1]], check=True)
    listing = ["ninja", "-t", "commands", "-s", "tests/cuda/kernels/cuda_kernels_tests"]
    link = subprocess.run(listing, cwd=build, check=True, capture_output=True, text=True).stdout
    words = shlex.split(link.split("&&")[1])
    words[words.index("-o") + 1] = str(copy / "tests")
    subprocess.run([words[0], *objects, *words[1:]], cwd=build, check=True)
    return copy / "tests"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=Path("build"))
    build = parser.parse_args().build.resolve()
    as_expected = True
    for name, (file, right, wrong) in FAULTS.items():
        with tempfile.TemporaryDirectory() as folder:
            copy = Path(folder)
            shutil.copytree(ROOT / FLASH, copy / FLASH)
            text = (copy / FLASH / file).read_text()
            if right not in text:
                sys.exit(f"{file} no longer has {right!r}")
            (copy / FLASH / file).write_text(text.replace(right, wrong))
            command = [str(build_tests(build, copy)), f"--gtest_filter={TESTS}"]
            result = subprocess.run(command, capture_output=True, text=True, check=False)
        caught = result.returncode != 0
        by_self_check = "failed its self-check" in result.stdout
        print(
            f"{name}: {'caught' if caught else 'the tests pass'}{', by the self-check too' * by_self_check}"
        )
        as_expected &= caught == (right != wrong)
    sys.exit(0 if as_expected else 1)


if __name__ == "__main__":
    main()
