"""Reads the kernels' machine code with cuobjdump."""

import os
import re
import subprocess

import pytest


def dump(library, *options):
    command = ["cuobjdump", *options, os.environ[library]]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def instructions_by_kernel(library, architecture):
    functions = dump(library, "-sass", "-arch", f"sm_{architecture}").split("Function : ")[1:]
    opcode = re.compile(r"\*/\s+(?:@\S+ )?([A-Z][A-Z0-9_.]*)")
    return {function.split()[0]: set(opcode.findall(function)) for function in functions}


def has(instructions, prefix):
    return any(instruction.startswith(prefix) for instruction in instructions)


@pytest.mark.parametrize("architecture", [75, 80, 89, 90])
def test_attention_is_on_tensor_cores_and_spills_nothing(architecture):
    turing = architecture == 75
    kernels = instructions_by_kernel("FLASH_CODE", architecture)
    flash = {name: code for name, code in kernels.items() if re.search(r"\dflash_", name)}
    # Three kernels in three widths, two types, and with extras or not. The fourth width always has them.
    # Backward has four more for SM75.
    assert len(flash) == 3 * 3 * 2 * 2 + 3 * 2 + 4
    for name, code in flash.items():
        bf16 = "bfloat16" in name
        assert not has(code, "LDL") and not has(code, "STL"), name
        assert not has(code, "RED.") and not has(code, "REDG") and not has(code, "ATOM"), name
        if turing and bf16:
            continue
        product = "HMMA.1688.F32" if turing else "HMMA.16816.F32" + (".BF16" if bf16 else "")
        assert product in code, name
        assert has(code, "LDSM.16.M88.4") and has(code, "LDSM.16.MT88.4"), name
        assert has(code, "LDGSTS") != turing, name
        assert has(code, "STG.E.128"), name

    stacks = re.findall(r"STACK:(\d+)", dump("FLASH_CODE", "-res-usage", "-arch", f"sm_{architecture}"))
    assert len(stacks) == len(kernels) and set(stacks) == {"0"}


def test_kernels_on_rows_move_16_bytes_at_a_time():
    kernels = {
        name: code for name, code in instructions_by_kernel("ROW_CODE", 90).items() if "bfloat16" in name
    }
    assert len(kernels) == 7
    for name, code in kernels.items():
        assert has(code, "LDG.E.128") and has(code, "STG.E.128"), name
