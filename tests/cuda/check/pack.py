"""Packs the GPU check with every library that it needs, except NVIDIA's."""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
NAME = "troupe-gpu-check"
LARGEST = 56 * 2**20

# `run` finds these on the machine under test.
NVIDIA = re.compile(r"lib(cublas|cuda|cudnn|nccl|nv)")
# These must match the loader, so they are used together with ours or not at all.
SYSTEM = re.compile(r"lib(c|m|dl|rt|pthread|resolv|util|stdc\+\+|gcc_s)\.so")
# NVIDIA's libraries still name these parts of glibc.
GLIBC_STUBS = ["libdl.so.2", "librt.so.1", "libpthread.so.0", "libutil.so.1"]


def output_of(*command: str | Path) -> str:
    environment = os.environ | {"LC_ALL": "C"}
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=environment).stdout


def libraries_of(binary: Path) -> dict[str, Path]:
    listing = output_of("ldd", binary)
    if missing := re.findall(r"(\S+) => not found", listing):
        sys.exit(f"{binary} needs {', '.join(missing)}, which the loader does not find")
    return {name: Path(path) for name, path in re.findall(r"^\s*([^\s/]+) => (.+) \(0x", listing, re.M)}


def loader_of(program: Path) -> str:
    return re.findall(r"program interpreter: (.+)\]", output_of("readelf", "--program-headers", program))[0]


def revision() -> str:
    try:
        return output_of("git", "-C", HERE, "describe", "--always", "--dirty").strip()
    except (OSError, subprocess.CalledProcessError):
        return "unknown"


def copy_programs(programs: list[Path], root: Path) -> None:
    loader = loader_of(programs[0])
    shutil.copy(loader, root / "fallback" / "ld.so")
    # `run` writes another name for the loader at these offsets, in copies of the programs.
    offsets = []
    for program in programs:
        stripped = root / "bin" / program.name
        output_of("strip", "-o", stripped, program)
        offsets.append(f"{stripped.read_bytes().index(loader.encode())} {program.name}\n")
    (root / "fallback" / "loader-offsets").write_text("".join(offsets))


def copy_libraries(binaries: list[Path], root: Path) -> None:
    libraries = {name: path for binary in binaries for name, path in libraries_of(binary).items()}
    libraries |= {name: libraries["libc.so.6"].with_name(name) for name in GLIBC_STUBS}
    for name, path in libraries.items():
        if not NVIDIA.match(name):
            shutil.copy(path, root / ("fallback" if SYSTEM.match(name) else "lib") / name)


def copy_what_rebuild_needs(host_code: list[Path], root: Path) -> None:
    output_of("g++", "-r", "-nostdlib", "-o", root / "host.o", *host_code)
    output_of("strip", "--strip-debug", root / "host.o")
    for folder in ("core", "kernels", "comm/nccl"):
        shutil.copytree(HERE.parents[2] / folder, root / "source" / folder)


def without_owner(entry: tarfile.TarInfo) -> tarfile.TarInfo:
    entry.uid = entry.gid = 0
    entry.uname = entry.gname = ""
    return entry


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=Path, nargs="+", required=True)
    parser.add_argument("--module", type=Path, required=True)
    parser.add_argument(
        "--host-code", type=Path, nargs="+", required=True, help="the module's, in link order"
    )
    parser.add_argument("--cuda-major", required=True)
    parser.add_argument("--archive", type=Path, required=True)
    options = parser.parse_args()

    binaries = [*options.programs, options.module]
    for binary in binaries:
        if b"TROUPE_STANDIN" in binary.read_bytes():
            sys.exit(f"{binary} holds the stand-in, which is never shipped")

    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder, NAME)
        for part in ("bin", "lib", "fallback"):
            (root / part).mkdir(parents=True)
        copy_programs(options.programs, root)
        copy_libraries(binaries, root)
        output_of("strip", "-o", root / "lib" / options.module.name, options.module)
        copy_what_rebuild_needs(options.host_code, root)
        for file in (
            HERE / "run",
            HERE / "rebuild",
            HERE / "find-libraries.sh",
            HERE.parents[1] / "bench" / "pytorch_trainer.py",
        ):
            shutil.copy(file, root)
        built = {
            "revision": revision(),
            "cuda_major": options.cuda_major,
            "glibc": os.confstr("CS_GNU_LIBC_VERSION") or "",
        }
        (root / "built").write_text("".join(f"{name}={shlex.quote(text)}\n" for name, text in built.items()))
        with tarfile.open(options.archive, "w:gz", compresslevel=9) as archive:
            archive.add(root, NAME, filter=without_owner)

    size = options.archive.stat().st_size
    if size >= LARGEST:
        options.archive.unlink()
        sys.exit(f"the archive would have {size / 2**20:.1f} MiB, but must stay under {LARGEST >> 20}")
    print(f"{options.archive}: {size / 2**20:.1f} MiB. On the GPU machine:")
    print(f"  tar xzf {options.archive.name} && {NAME}/run")


if __name__ == "__main__":
    main()
