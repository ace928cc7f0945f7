"""Runs one job on this host by the `troupe` command, with no service."""

from __future__ import annotations

import codecs
import errno
import importlib.util
import json
import os
import pty
import signal
import subprocess
import sys
import tempfile
import termios
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Protocol, Union, runtime_checkable

from .errors import JobFailed, Refused

BAR_WIDTH = 80  # As the command takes a terminal without a size to be.
CLEAR_LINE = "\r\x1b[K"
MOST_KEPT_CHARACTERS = 1 << 16


@runtime_checkable
class SavedToDisk(Protocol):
    """A Dataset or a DatasetDict of the `datasets` package. Its folder keeps class names and splits."""

    def save_to_disk(self, path: str, /) -> None: ...


Rows = Union[Iterable[Mapping[str, Any]], SavedToDisk]


def train(
    rows: Rows | None = None,
    eval_rows: Rows | None = None,
    *,
    program: str | os.PathLike[str] | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Takes the settings of `troupe train`, and returns what it prints with --json.

    Raises Refused for bad input, and JobFailed for a run that fails. After a KeyboardInterrupt the job saves
    a checkpoint, and the same call then goes on from there.
    """
    with tempfile.TemporaryDirectory(prefix="troupe-rows-") as folder:
        for given, name, setting in (
            (rows, "rows", "dataset_name"),
            (eval_rows, "eval_rows", "eval_dataset_name"),
        ):
            if given is None:
                continue
            if settings.get(setting) is not None:
                raise Refused("invalid_job", f"{name} and {setting} are both given; leave one out")
            settings[setting] = write_rows(given, Path(folder, name))
        flags = [f"--{name}={text_of(value)}" for name, value in settings.items() if value is not None]
        return run([*command_of(program), "train", "--json", *flags])


def command_of(program: str | os.PathLike[str] | None) -> list[str]:
    """The wheel's own command comes first, since a notebook's PATH often lacks pip's folder of scripts."""
    if program is not None:
        return [os.fspath(program)]
    wheel = importlib.util.find_spec("troupe_command")
    # A clone has that package too, but no program in it.
    if wheel and wheel.origin and Path(wheel.origin).with_name("bin").is_dir():
        return [sys.executable, wheel.origin]
    return ["troupe"]


def plain(value: Any) -> Any:
    """For JSON: a path, a mapping that is no dict, or an array or a number of NumPy's or PyTorch's."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"a {type(value).__name__} cannot be written as JSON")


def text_of(value: Any) -> str:
    if isinstance(value, (str, os.PathLike)):
        return os.fsdecode(value)
    return json.dumps(value, default=plain, ensure_ascii=False)


def write_rows(rows: Rows, path: Path) -> Path:
    """Row N is line N of the file, so that the job's messages name it."""
    if isinstance(rows, SavedToDisk):
        rows.save_to_disk(str(path))
        return path
    file_path = path.with_suffix(".jsonl")
    with file_path.open("w", encoding="utf-8") as file:
        for number, row in enumerate(rows, start=1):
            where = f"row {number} of {path.name}"
            if not isinstance(row, Mapping):
                raise Refused(
                    "invalid_job",
                    f"{where} is a {type(row).__name__}; give a dict for each row, such as {{'text': ...}}, "
                    "or name a file in dataset_name",
                )
            try:
                file.write(json.dumps(row, default=plain) + "\n")
            except (TypeError, ValueError) as error:
                raise Refused("invalid_job", f"in {where}, {error}") from None
    return file_path


def open_log() -> tuple[int, int]:
    """The two ends of the job's standard error. It draws its progress bar only on a terminal."""
    if not sys.stderr.isatty() and "ipykernel" not in sys.modules:
        return os.pipe()
    reader, writer = pty.openpty()
    modes = termios.tcgetattr(writer)
    modes[1] &= ~termios.OPOST
    termios.tcsetattr(writer, termios.TCSANOW, modes)
    return reader, writer


class Log:
    """Passes the job's standard error on to Python's, which a notebook shows, and keeps its end."""

    def __init__(self, reader: int) -> None:
        self.reader = reader
        self.decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self.end = ""

    def follow(self) -> None:
        while chunk := self.read():
            text = self.decoder.decode(chunk)
            self.end = (self.end + text)[-MOST_KEPT_CHARACTERS:]
            # A notebook knows a carriage return, but no code that clears the line.
            blanked = text.replace(CLEAR_LINE, "\r" + " " * BAR_WIDTH + "\r")
            print(text if sys.stderr.isatty() else blanked, end="", file=sys.stderr, flush=True)

    def read(self) -> bytes:
        try:
            return os.read(self.reader, 1 << 16)
        except OSError as error:
            # A terminal ends in this way.
            if error.errno != errno.EIO:
                raise
            return b""

    def error(self) -> str | None:
        _, found, message = ("\n" + self.end.replace(CLEAR_LINE, "\n")).rpartition("\nerror: ")
        return message.strip() if found else None


def run(command: list[str]) -> dict[str, Any]:
    reader, writer = open_log()
    with open(reader, "rb", buffering=0), tempfile.TemporaryFile() as output:
        with open(writer, "wb", buffering=0):
            job = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=writer)
        log = Log(reader)
        try:
            log.follow()
        except BaseException:
            stop(job, log)
            raise
        status = job.wait()
        if status == 2:
            raise Refused("invalid_job", log.error() or log.end.strip())
        if status != 0:
            raise JobFailed(log.error() or f"the job ended with status {status}")
        output.seek(0)
        return dict(json.load(output))


def stop(job: subprocess.Popen[bytes], log: Log) -> None:
    """Waits for the job to save. A second interruption ends it at once."""
    try:
        job.send_signal(signal.SIGINT)
        log.follow()
        job.wait()
    finally:
        job.kill()
        job.wait()
