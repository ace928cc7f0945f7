"""Builds the program and its modules for the wheel, with conda-forge's compiler and libraries.

The CUDA module is for this machine's driver and GPU, or with TROUPE_WHEEL_GPUS=all for every one.
"""

import json
import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

SOURCE = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(SOURCE / "cmake"))
import conda_packages  # noqa: E402

WORK = SOURCE / "build" / "wheel"


class Toolchain:
    def __init__(self) -> None:
        self.prefix = conda_packages.install("product")
        # The user's own compiler flags and library paths are for their own system.
        ignored = re.compile(
            r"(C|CXX|CPP|LD|CUDA)FLAGS|(LD_)?LIBRARY_PATH|C(PLUS)?(_INCLUDE_)?PATH|CUDA\w+|CMAKE_PREFIX_PATH"
        )
        self.environment = {name: value for name, value in os.environ.items() if not ignored.fullmatch(name)}
        self.environment["PATH"] = f"{self.prefix}/bin:/usr/bin:/bin"

    def run(self, *command: str | Path) -> None:
        subprocess.run(command, env=self.environment, check=True)

    def build(self, folder: Path, target: str, options: list[str]) -> None:
        options = [
            *conda_packages.compiler_options(self.prefix),
            f"-DTROUPE_PYTHON={sys.executable}",
            *options,
        ]
        options += ["-DCMAKE_BUILD_TYPE=Release", "-DCMAKE_INSTALL_LIBDIR=lib", "-DTROUPE_TESTS=OFF"]
        self.run("cmake", "-S", SOURCE, "-B", folder, "-G", "Ninja", "--log-level=WARNING", *options)
        jobs = os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(len(os.sched_getaffinity(0))))
        self.run("cmake", "--build", folder, "--parallel", jobs, "--target", target)

    def output_of(self, *command: str | Path) -> str:
        return subprocess.check_output(command, env=self.environment, text=True)

    def libraries_of(self, binary: Path) -> set[Path]:
        """Those that it takes from conda-forge's packages."""
        listed = self.output_of("ldd", binary)
        return {Path(path) for path in re.findall(rf"=> ({re.escape(str(self.prefix))}/.*) \(0x", listed)}

    def package_of(self, library: Path) -> tuple[str, Path]:
        """The name of the package that holds a file, and the folder of its files as they were downloaded."""
        name = str(library.resolve().relative_to(self.prefix.resolve()))
        for path in self.prefix.glob("conda-meta/*.json"):
            record = json.loads(path.read_text(encoding="utf-8"))
            if name in record["files"]:
                return record["name"], Path(record["extracted_package_dir"])
        raise LookupError(f"no package holds {library}")


def bundle_libraries(toolchain: Toolchain, package: Path) -> None:
    """Installing writes the build's folder into some libraries, so they are taken as they were downloaded."""
    for library in toolchain.libraries_of(package / "bin" / "troupe"):
        name, downloaded = toolchain.package_of(library)
        original = downloaded / library.resolve().relative_to(toolchain.prefix.resolve())
        copy = shutil.copy(original, package / "lib" / "troupe" / library.name)
        toolchain.run("strip", "--strip-debug", copy)
        # SQLiteCpp names SQLite by a path.
        for needed in map(Path, toolchain.output_of("patchelf", "--print-needed", copy).splitlines()):
            if needed.is_absolute():
                soname = toolchain.output_of("patchelf", "--print-soname", library.with_name(needed.name))
                toolchain.run("patchelf", "--replace-needed", needed, soname.strip(), copy)
        for folder in (downloaded / "info" / "licenses", downloaded / "share" / "licenses"):
            if folder.is_dir():
                shutil.copytree(folder, package / "share/doc/troupe/licences" / name, dirs_exist_ok=True)


def add_cuda_module(toolchain: Toolchain, package: Path, major: int, for_all_gpus: bool) -> None:
    folder = WORK / f"cuda{major}"
    options = ["-DTROUPE_ARROW=OFF", *conda_packages.cuda_options(major)]
    toolchain.build(folder, "troupe_cuda_all" if for_all_gpus else "troupe_cuda", options)
    built = folder / ("all-gpus" if for_all_gpus else "") / "libtroupe_cuda.so"
    toolchain.run("strip", built, "-o", package / "lib" / "troupe" / f"libtroupe_cuda{major}.so")


def make_package() -> Path:
    gpus = os.environ.get("TROUPE_WHEEL_GPUS", "local")
    if gpus not in ("local", "all"):
        raise ValueError(f"TROUPE_WHEEL_GPUS is {gpus}; it takes local or all")
    if platform.machine() != "x86_64" or sys.platform != "linux":
        raise ValueError(
            "the wheel is for Linux on x86-64; docs/install.md has the other ways to build troupe"
        )
    toolchain = Toolchain()
    package = WORK / "package"
    shutil.rmtree(package, ignore_errors=True)
    toolchain.build(WORK / "program", "troupe", ["-DTROUPE_CUDA=OFF", "-DTROUPE_ARROW=REQUIRED"])
    toolchain.run(
        "cmake", "--install", WORK / "program", "--prefix", package, "--strip", "--component", "program"
    )
    for major in conda_packages.CUDA_MAJORS:
        if gpus == "all" or major == conda_packages.cuda_of_driver():
            add_cuda_module(toolchain, package, major, for_all_gpus=gpus == "all")
    bundle_libraries(toolchain, package)

    # Nothing may be looked for in the build's folders, which anyone could make again once they are gone.
    toolchain.run(
        "patchelf", "--force-rpath", "--set-rpath", "$ORIGIN/../lib/troupe", package / "bin" / "troupe"
    )
    for module in package.glob("lib/troupe/libtroupe_*.so"):
        toolchain.run("patchelf", "--force-rpath", "--set-rpath", "$ORIGIN", module)
    toolchain.run(package / "bin" / "troupe", "--version")
    return package


class WheelHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        build_data["force_include"][str(make_package())] = "troupe_command"
        build_data["pure_python"] = False
        build_data["tag"] = "py3-none-manylinux_2_28_x86_64"
