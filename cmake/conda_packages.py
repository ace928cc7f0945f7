"""Installs conda-packages.txt under .cache/conda, which needs no root.

As a program it installs what `make` needs, and prints the options that point CMake at it. It takes CUDA's
major version, which by default is the driver's.
"""

import asyncio
import re
import shutil
import subprocess
import sys
from pathlib import Path

import rattler

LIST = Path(__file__).resolve().with_name("conda-packages.txt")
PREFIXES = LIST.parents[1] / ".cache" / "conda"
CUDA_MAJORS = (12, 13)
# Packages are chosen for the oldest system that the wheel runs on, whichever builds it.
OLDEST_SYSTEM = {"__glibc": "2.28", "__linux": "4.18", "__unix": "0"}
HEADER_SETS = ("cudnn",)


def specifications(sets: tuple[str, ...]) -> list[str]:
    parts = re.split(r"^# \[(\w+)\]$", LIST.read_text(encoding="utf-8"), flags=re.MULTILINE)[1:]
    lines = "".join(parts[parts.index(name) + 1] for name in sets).splitlines()
    return [line for line in lines if line and not line.startswith("#")]


async def solve_and_install(wanted: list[str], prefix: Path, with_dependencies: bool) -> None:
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in OLDEST_SYSTEM.items()
    ]
    records = await rattler.solve(["conda-forge"], wanted, virtual_packages=system)
    if not with_dependencies:
        records = [
            record for record in records if any(rattler.MatchSpec(one).matches(record) for one in wanted)
        ]
    await rattler.install(records, prefix, show_progress=False)


def install(*sets: str) -> Path:
    """Returns the folder that holds those sets."""
    prefix = PREFIXES / "-".join(sets)
    wanted = specifications(sets)
    stamp = prefix / "installed.txt"
    if not stamp.exists() or stamp.read_text(encoding="utf-8").splitlines() != wanted:
        print(f"Installing conda-forge's packages in {prefix}", file=sys.stderr, flush=True)
        asyncio.run(solve_and_install(wanted, prefix, with_dependencies=sets[0] not in HEADER_SETS))
        stamp.write_text("\n".join(wanted), encoding="utf-8")
    return prefix


def cuda_of_driver() -> int | None:
    """The newest of CUDA_MAJORS that this machine's driver runs."""
    if shutil.which("nvidia-smi") is None:
        return None
    report = subprocess.run(["nvidia-smi"], capture_output=True, text=True, check=False).stdout
    found = re.search(r"CUDA[A-Z ]* Version: *(\d+)", report)
    return max((major for major in CUDA_MAJORS if found and major <= int(found[1])), default=None)


def compiler_options(prefix: Path) -> list[str]:
    return [
        f"-DCMAKE_C_COMPILER={prefix}/bin/gcc",
        f"-DCMAKE_CXX_COMPILER={prefix}/bin/g++",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        # The libraries run with a newer libgcc than the compiler's, which the linker sees.
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--allow-shlib-undefined",
    ]


def cuda_options(major: int) -> list[str]:
    """Installs that CUDA, and returns CMake's options for it."""
    toolkit = install(f"cuda{major}")
    return [
        "-DTROUPE_CUDA=ON",
        f"-DCMAKE_CUDA_COMPILER={toolkit}/bin/nvcc",
        f"-Dnccl_INCLUDE={toolkit}/include",
        f"-Dnccl_LIBRARY={toolkit}/lib/libnccl.so.2",
        f"-DTROUPE_CUDNN_INCLUDE={install('cudnn')}/include",
    ]


def main() -> None:
    named = {str(major): major for major in CUDA_MAJORS}
    if sys.argv[1:] and sys.argv[1] not in named:
        sys.exit(f"CUDA is {sys.argv[1]}; it takes {' or '.join(named)}")
    major = named[sys.argv[1]] if sys.argv[1:] else cuda_of_driver()
    prefix = install("product", "tests")
    print(*compiler_options(prefix), f"-DTROUPE_TEST_PYTHON={prefix}/bin/python")
    print(*(cuda_options(major) if major else ["-DTROUPE_CUDA=OFF"]))


if __name__ == "__main__":
    main()
