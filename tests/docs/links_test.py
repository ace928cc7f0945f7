"""Links and paths lead somewhere: from the manual, and into it from the sources."""

import os
import re

import pytest
from pages import PAGES, ROOT, read_page

SOURCE_FOLDERS = ".ci|actors|api|cmake|comm|config|core|examples|io|job|kernels|model|tests"
SOURCE_SUFFIXES = {
    "",
    ".cmake",
    ".cpp",
    ".cu",
    ".cuh",
    ".hpp",
    ".js",
    ".py",
    ".service",
    ".sh",
    ".txt",
    ".yaml",
}


def resolves(folder, link):
    path, _, anchor = link.partition("#")
    target = folder / path
    return target.exists() and (not anchor or anchor in read_page(os.path.relpath(target, ROOT)).anchors)


@pytest.mark.parametrize("name", [*PAGES, "CHANGELOG.md"])
def test_relative_links_resolve(name):
    path = ROOT / name
    links = [link for link in read_page(name).links() if not re.match(r"\w+:", link)]
    links = [path.name + link if link.startswith("#") else link for link in links]
    assert [link for link in links if not resolves(path.parent, link)] == []


@pytest.mark.parametrize("name", PAGES)
def test_named_sources_exist(name):
    pattern = rf"(?:{SOURCE_FOLDERS})/[a-z0-9_./-]*"
    paths = [span for span in read_page(name).spans() if re.fullmatch(pattern, span)]
    assert [path for path in paths if not (ROOT / path).exists()] == []


def test_the_readme_lists_every_page():
    listed = {link.partition("#")[0] for link in read_page("README.md").links()}
    assert set(PAGES[1:]) - listed == set()


def test_pages_that_the_sources_name_exist():
    sources = [ROOT / "Makefile", ROOT / "CMakeLists.txt"]
    for folder in SOURCE_FOLDERS.split("|"):
        sources += [path for path in (ROOT / folder).rglob("*") if path.suffix in SOURCE_SUFFIXES]
    named = {
        (link, str(path.relative_to(ROOT)))
        for path in sources
        if path.is_file() and "fixtures" not in path.relative_to(ROOT).parts
        for link in re.findall(
            r"(?:docs/|manual's )([\w-]+\.md(?:#[\w-]+)?)", path.read_text(errors="replace")
        )
    }
    assert named
    assert [(link, source) for link, source in named if not resolves(ROOT / "docs", link)] == []
