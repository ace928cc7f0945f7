"""Moves files to and from a service, a piece at a time."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .connection import Connection, FilePath
from .errors import TroupeError

PIECE_BYTES = 1 << 20
# A service that restarts begins an upload again.
MOST_SETBACKS = 8


def files_under(path: Path, name: str) -> Iterator[tuple[Path, str]]:
    """Each with its name in the service. A folder's hidden files stay behind."""
    if not path.is_dir():
        yield path, name
        return
    for inner in sorted(path.iterdir()):
        if not inner.name.startswith("."):
            yield from files_under(inner, f"{name}/{inner.name}")


def upload_file(connection: Connection, path: Path, name: str, overwrite: bool) -> None:
    with path.open("rb") as file:
        checksum = hashlib.sha256()
        while piece := file.read(PIECE_BYTES):
            checksum.update(piece)
        whole = {"path": name, "size": file.tell(), "sha256": checksum.hexdigest(), "overwrite": overwrite}
        offset = setbacks = 0
        while setbacks <= MOST_SETBACKS:
            file.seek(offset)
            reply = connection.ask(
                {"op": "upload", **whole, "offset": offset, "data": file.read(PIECE_BYTES)}
            )
            if reply["done"]:
                return
            setbacks += reply["received"] <= offset
            offset = reply["received"]
    raise TroupeError(f"the upload of {name} was set back {setbacks} times; has the file changed?")


def listing(connection: Connection, request: Mapping[str, Any]) -> dict[str, Any]:
    """The first page's reply, with the files of all pages."""
    first = page = connection.ask({"op": "files", **request})
    while page["next"] is not None:
        page = connection.ask({"op": "files", **request, "after": page["next"]})
        first["files"] += page["files"]
    return first


def download_file(
    connection: Connection, source: Mapping[str, Any], listed: Mapping[str, Any], folder: Path
) -> None:
    """`folder` is new and gets no links, so a plain name cannot lead out of it."""
    name = listed["name"]
    # On Windows, a backslash or a colon could name another folder.
    if {"", ".", ".."} & set(name.split("/")) or (os.name == "nt" and {"\\", ":"} & set(name)):
        raise TroupeError(f"the service names a file {name!r}, which is not inside the folder")
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    request = {"op": "download", **source, "name": name, "revision": listed["revision"]}
    with (folder / name).open("xb") as file:
        while (offset := file.tell()) < listed["bytes"] or listed["kind"] != "file":
            reply = connection.ask({**request, "offset": offset})
            data = reply["data"]
            if (
                not 0 < len(data) <= listed["bytes"] - offset
                or hashlib.sha256(data).hexdigest() != reply["sha256"]
            ):
                raise TroupeError(f"{name} arrived damaged, at byte {offset}; download it again")
            file.write(data)
        file.flush()
        os.fsync(file.fileno())


def download(connection: Connection, source: Mapping[str, Any], folder: FilePath) -> Path:
    target = Path(folder).resolve()
    if target.exists() and (not target.is_dir() or any(target.iterdir()) or target == Path.cwd()):
        raise FileExistsError(f"{folder} is in use; name a new folder")
    files = listing(connection, {**source, "recursive": True})["files"]
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="troupe-", dir=target.parent) as staging:
        fresh = Path(staging, "download")
        fresh.mkdir()
        for listed in files:
            download_file(connection, source, listed, fresh)
        if target.exists():
            target.rmdir()
        fresh.rename(target)
    return target
