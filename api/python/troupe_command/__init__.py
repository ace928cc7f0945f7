"""The wheel's `troupe` command: tells the program where pip has put what it needs, and becomes it."""

from __future__ import annotations

import ctypes
import os
import signal
import ssl
import sys
from pathlib import Path

import certifi

PACKAGE = Path(__file__).resolve().parent

# The folders under nvidia/ that NVIDIA's wheels fill, by CUDA's major version. The first holds cuBLASLt.
NVIDIA_FOLDERS = {
    12: ("cublas", "cuda_runtime", "cuda_nvrtc", "nccl", "cudnn"),
    13: ("cu13", "nccl", "cudnn"),
}


def library_folders(major: int, sites: list[Path]) -> list[Path]:
    """Empty unless that CUDA is installed. PyTorch's copies may lie in another site than troupe."""
    homes = [
        site
        for site in sites
        if (site / f"nvidia/{NVIDIA_FOLDERS[major][0]}/lib/libcublasLt.so.{major}").is_file()
    ]
    if not homes:
        return []
    # NCCL and cuDNN have the same names for every CUDA, so those beside its cuBLASLt come first.
    folders = (site / "nvidia" / name / "lib" for site in homes + sites for name in NVIDIA_FOLDERS[major])
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def cuda_of_driver() -> int:
    """0 without a driver. Asking starts no GPU."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return 0
    return version.value // 1000


def cuda_variables(package: Path, sites: list[Path], driver: int) -> dict[str, str]:
    """Prefers a module that has its libraries, then the newest that the driver runs."""
    modules = {major: package / f"lib/troupe/libtroupe_cuda{major}.so" for major in NVIDIA_FOLDERS}
    folders = {major: library_folders(major, sites) for major, module in modules.items() if module.is_file()}
    if not folders:
        return {}
    chosen = max(folders, key=lambda major: (bool(folders[major]), major <= driver, -abs(major - driver)))
    search_path = [*map(str, folders[chosen]), os.environ.get("LD_LIBRARY_PATH")]
    variables = {
        "TROUPE_CUDA_MODULE": str(modules[chosen]),
        "LD_LIBRARY_PATH": ":".join(filter(None, search_path)),
    }
    return {name: value for name, value in variables.items() if value}


def main() -> None:
    environment = dict(os.environ)
    if not environment.get("TROUPE_CUDA_MODULE"):
        sites = [Path(entry).absolute() for entry in sys.path]
        environment.update(cuda_variables(PACKAGE, sites, cuda_of_driver()))
    # Python knows where the system keeps its certificates: in a file, a folder or both.
    system = ssl.get_default_verify_paths()
    for name, default in ("SSL_CERT_FILE", system.cafile or certifi.where()), ("SSL_CERT_DIR", system.capath):
        if default and not environment.get(name):
            environment[name] = default
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = str(PACKAGE / "bin" / "troupe")
    os.execve(program, [program, *sys.argv[1:]], environment)


if __name__ == "__main__":
    main()
