"""Reading the manual's commands."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
_BLOCK = re.compile(r"```(\w*)\n(.*?)```", re.DOTALL)


def blocks(page, language):
    return [text for kind, text in _BLOCK.findall(page.read_text()) if kind == language]


def commands(page):
    """The arguments of each `remnant` command in a page's shell blocks, also behind `torchrun` or in a loop."""
    lines = "\n".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    return _arguments_in(lines)


def commands_in_prose(page):
    """The same for those within a sentence or a table, which may leave out what the command requires."""
    prose = _BLOCK.sub("", page.read_text())
    return _arguments_in(re.findall(r"`([^`]+)`", prose))


def _arguments_in(lines):
    found = []
    for line in lines:
        if command := re.search(r"(?:^|-m |do )remnant ([^>;]+)", line):
            found.append(shlex.split(command[1], comments=True))
    return found
