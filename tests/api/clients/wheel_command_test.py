"""The wheel's command, in folders that are laid out as pip would."""

import ast
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from served import ROOT, tiny_job
from troupe_command import cuda_variables

CUBLAS = {12: "nvidia/cublas/lib/libcublasLt.so.12", 13: "nvidia/cu13/lib/libcublasLt.so.13"}
NCCL = "nvidia/nccl/lib/libnccl.so.2"
MODULES = ["lib/troupe/libtroupe_cuda12.so", "lib/troupe/libtroupe_cuda13.so"]


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(
    ("installed", "driver", "chosen"),
    [
        ([12, 13], 12, 12),
        ([12, 13], 13, 13),
        ([12, 13], 14, 13),
        ([12], 13, 12),
        ([12], 0, 12),
        ([13], 0, 13),
        ([13], 12, 13),  # The program then says that the driver is too old.
        ([], 12, 12),
        ([], 13, 13),
    ],
)
def test_the_module_suits_the_libraries_and_the_driver(tmp_path, installed, driver, chosen):
    touch(tmp_path, *MODULES, *(CUBLAS[major] for major in installed))
    module = cuda_variables(tmp_path, [tmp_path], driver)["TROUPE_CUDA_MODULE"]
    assert module == str(tmp_path / f"lib/troupe/libtroupe_cuda{chosen}.so")


def test_each_cuda_keeps_its_own_nccl_and_the_users_path_comes_last(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "/mine")
    user = touch(tmp_path / "user", CUBLAS[13], NCCL)
    system = touch(tmp_path / "system", CUBLAS[12], NCCL)
    path = cuda_variables(touch(tmp_path, *MODULES), [user, system], 12)["LD_LIBRARY_PATH"]
    assert path == f"{system}/nvidia/cublas/lib:{system}/nvidia/nccl/lib:{user}/nvidia/nccl/lib:/mine"


def test_no_empty_entry_names_the_current_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("LD_LIBRARY_PATH", "")
    assert cuda_variables(tmp_path, [tmp_path], 13) == {}
    assert "LD_LIBRARY_PATH" not in cuda_variables(touch(tmp_path, *MODULES), [tmp_path], 13)
    path = cuda_variables(tmp_path, [touch(tmp_path, CUBLAS[13])], 13)["LD_LIBRARY_PATH"]
    assert path == f"{tmp_path}/nvidia/cu13/lib"


@pytest.fixture
def site(place):
    for package in ("troupe_client", "troupe_command"):
        shutil.copytree(ROOT / "api/python" / package, place.folder / "site" / package)
    Path("site/troupe_command/bin").mkdir()
    return place.folder / "site"


def python(site, script, **variables):
    environment = {"PATH": "/nowhere", "PYTHONPATH": str(site), "HOME": os.getcwd()} | variables
    return subprocess.run(
        [sys.executable, "-B", "-c", script], env=environment, capture_output=True, text=True
    )


def test_the_program_gets_arguments_signals_and_the_users_variables(site):
    program = site / "troupe_command/bin/troupe"
    program.write_text('#!/bin/sh\necho "$1|$TROUPE_CUDA_MODULE|$SSL_CERT_FILE"\nkill -PIPE $$\n')
    program.chmod(0o755)
    touch(site / "troupe_command", *MODULES)
    script = "import sys, troupe_command; sys.argv[1:] = ['a b']; troupe_command.main()"
    ended = python(site, script, TROUPE_CUDA_MODULE="own.so", SSL_CERT_FILE="own.pem")
    assert (ended.stdout, ended.returncode) == ("a b|own.so|own.pem\n", -13)
    _, module, certificates = python(site, script).stdout.strip().split("|")
    assert Path(module).is_file() and "BEGIN CERTIFICATE" in Path(certificates).read_text()


def test_the_command_trusts_a_system_that_has_only_a_folder_of_certificates(site):
    program = site / "troupe_command/bin/troupe"
    program.write_text('#!/bin/sh\necho "$SSL_CERT_DIR"\n')
    program.chmod(0o755)
    script = (
        "import ssl, troupe_command; paths = ssl.get_default_verify_paths();"
        "ssl.get_default_verify_paths = lambda: paths._replace(cafile=None, capath='/certs');"
        "troupe_command.main()"
    )
    assert python(site, script).stdout == "/certs\n"


def test_no_module_builds_a_union_that_python_3_9_cannot():
    sources = sorted((ROOT / "api/python").glob("troupe_*/*.py"))
    assert sources
    for source in sources:
        for statement in ast.parse(source.read_text(), feature_version=(3, 9)).body:
            if isinstance(statement, ast.Assign):
                assert not any(isinstance(node, ast.BitOr) for node in ast.walk(statement)), source


def test_train_finds_the_wheels_program_without_a_path(place, site):
    (site / "troupe_command/bin/troupe").symlink_to(place.program)
    job = json.dumps(tiny_job("out", use_cpu=True))
    ended = python(
        site, f"import json, troupe_client; print(troupe_client.train(**json.loads({job!r}))['steps'])"
    )
    assert ended.stdout == "4\n", ended.stderr
