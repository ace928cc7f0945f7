"""Checks that the given C++ files, named from the repository's root, include only what their folder may."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each may include itself and those before it.
LAYERS = ["core", "config", "kernels", "comm", "io", "model", "job", "actors", "api", "tests"]
VISIBLE = {folder: LAYERS[: index + 1] for index, folder in enumerate(LAYERS)}
VISIBLE["examples"] = []
CAF_USERS = ["actors", "tests", "examples", "api/include/troupe/job_actor.hpp"]
INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)[">]')


def objection(path: Path, header: str, quoted: bool) -> str | None:
    folder = path.parts[0]
    parts = header.split("/")
    if ".." in parts or (quoted and parts[0] not in [*VISIBLE, "caf"]):
        return "name the project's headers from the root, and put others in angle brackets"
    if parts[0] == "caf" and not any(path.is_relative_to(user) for user in CAF_USERS):
        return f"only {', '.join(CAF_USERS)} may use CAF"
    if parts[0] in VISIBLE and (folder == "examples" or path.is_relative_to("api/include")):
        return "examples and public headers may include only the public headers"
    if parts[0] in VISIBLE and parts[0] not in VISIBLE[folder]:
        return f"{folder} may include only {', '.join(VISIBLE[folder])}"
    return None


def problems_in(path: Path) -> Iterator[str]:
    folder = path.parts[0]
    if folder not in VISIBLE:
        yield f"{path}: sources belong in one of {', '.join(VISIBLE)}"
        return
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        match = INCLUDE.match(line)
        if match and (reason := objection(path, match[2], quoted=match[1] == '"')):
            yield f"{path}:{number}: includes {match[2]}, but {reason}"


def main() -> int:
    problems = [problem for name in sys.argv[1:] for problem in problems_in(Path(name))]
    for problem in problems:
        print(problem)
    return 1 if problems else 0


if __name__ == "__main__":
    sys.exit(main())
