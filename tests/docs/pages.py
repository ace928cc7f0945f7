"""Reads the README and the manual: their code blocks, code spans, links and anchors."""

import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (ROOT / "docs").glob("*.md"))]


@dataclass
class Block:
    language: str
    line: int
    section: str  # The anchor of the heading above it.
    text: str = ""


@dataclass
class Page:
    blocks: list[Block] = field(default_factory=list)
    anchors: list[str] = field(default_factory=list)
    prose: str = ""

    def spans(self) -> list[str]:
        return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", self.prose)]

    def links(self) -> list[str]:
        return re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]+`", "", self.prose))


def read_page(name: str) -> Page:
    page = Page()
    block = None
    seen: Counter[str] = Counter()
    for number, line in enumerate((ROOT / name).read_text().splitlines(keepends=True), 1):
        if fence := re.match(r"\s*(?:```|~~~)(.*)", line):
            if block is None:
                block = Block(fence[1].strip(), number, page.anchors[-1] if page.anchors else "")
                page.blocks.append(block)
            else:
                block = None
        elif block is not None:
            block.text += line
        else:
            page.prose += line
            if heading := re.match(r"#+ (.*)", line):
                # GitHub's rule, which numbers a repeated heading.
                anchor = re.sub(r"[^\w\- ]", "", heading[1].strip().lower()).replace(" ", "-")
                page.anchors.append(f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor)
                seen[anchor] += 1
    assert block is None, f"{name} ends inside a code block"
    return page
