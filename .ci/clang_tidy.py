"""Runs clang-tidy on the sources in build/compile_commands.json, skipping those that passed before.

A pass is recorded under a hash of all that decides it: clang-tidy's version and configuration, the compile
command, and the contents of the source and of every file that it includes. The checkout's own path is left
out, so clones share their passes.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASSES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "troupe" / "clang-tidy"
CLANG_TIDY = "clang-tidy-22"


@dataclass(frozen=True)
class Source:
    path: Path
    compiler: str
    flags: list[str]
    directory: str


def is_cpp(entry: dict[str, str]) -> bool:
    """A .cu file counts where the tests compile it as C++, under their shim."""
    return entry["file"].endswith((".cpp", ".cxx", ".cu")) and "-x cu " not in entry["command"]


def parse_entry(entry: dict[str, str]) -> Source:
    compiler, *words = shlex.split(entry["command"])
    flags = []
    remaining = iter(words)
    for word in remaining:
        if word in ("-o", "-c"):
            next(remaining)
        elif word == "-include":
            # clang cannot read GCC's precompiled headers.
            if "cmake_pch" not in (header := next(remaining)):
                flags += [word, header]
        elif word != "-Werror":  # The compiler's warnings are for the build to judge.
            flags.append(word)
    return Source(Path(entry["file"]).resolve(), compiler, flags, entry["directory"])


def parts_of(source: Source) -> list[Source]:
    """The sources that a unity build compiles as this one."""
    if source.path.parent.name != "Unity":
        return [source]
    names = re.findall(r'#include "(.*)"', source.path.read_text())
    return [replace(source, path=Path(name).resolve()) for name in names]


def chosen(source: Source, paths: list[Path]) -> list[Source]:
    """Without paths a unity source is checked whole, which parses its headers once."""
    parts = [part for part in parts_of(source) if not part.path.is_relative_to(BUILD)]
    if not paths:
        return [source] if parts else []
    return [part for part in parts if any(part.path.is_relative_to(path.resolve()) for path in paths)]


def run(command: list[str], directory: str | Path = ROOT) -> subprocess.CompletedProcess[str]:
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


@functools.cache
def digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def version() -> str:
    # The other lines name the host's processor.
    return "".join(line for line in run([CLANG_TIDY, "--version"]).stdout.splitlines() if "version" in line)


def key_of(source: Source, command: list[str]) -> str | None:
    """None if the source cannot be preprocessed, which clang-tidy will then explain."""
    rule = run([source.compiler, *source.flags, "-M", str(source.path)], source.directory)
    if rule.returncode != 0:
        return None
    names = re.findall(r"(?:\\ |[^\s\\])+", rule.stdout.partition(": ")[2])
    inputs = [Path(source.directory, name.replace("\\ ", " ")) for name in names]
    inputs += [config for folder in source.path.parents if (config := folder / ".clang-tidy").exists()]
    text = "\n".join([version(), *command, *(f"{path} {digest_of(path)}" for path in inputs)])
    return hashlib.sha256(text.replace(str(ROOT), "").encode()).hexdigest()


def check(source: Source) -> str:
    command = [CLANG_TIDY, "--quiet", str(source.path), "--", *source.flags]
    key = key_of(source, command)
    if key and (PASSES / key).exists():
        return "unchanged"
    result = run(command, source.directory)
    if result.returncode != 0:
        print(f"{source.path.relative_to(ROOT)}:\n{result.stdout}{result.stderr}", flush=True)
        return "faulty"
    if key:
        (PASSES / key).touch()
    return "clean"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, help="files or folders; default: all")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    options = parser.parse_args()

    entries = json.loads((BUILD / "compile_commands.json").read_text())
    # Several targets may compile one file, and checking it once is enough.
    compiled = map(parse_entry, filter(is_cpp, reversed(entries)))
    sources = list(
        {part.path: part for source in compiled for part in chosen(source, options.paths)}.values()
    )
    sources.sort(key=lambda source: -len(parts_of(source)))
    if not sources:
        sys.exit("the build has no source under those paths")
    PASSES.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(options.jobs) as pool:
        outcomes = list(pool.map(check, sources))
    print(", ".join(f"{outcomes.count(kind)} {kind}" for kind in ("unchanged", "clean", "faulty")))
    return 1 if "faulty" in outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
