"""Follow a posted bisect's instructions, as a reader who has only the text."""

import re
import subprocess
from collections.abc import Mapping
from pathlib import Path

from markdown_it import MarkdownIt


def follow(markdown: str, folder: Path, env: Mapping[str, str]) -> dict[str, tuple[int, str]]:
    """Each side's exit code and output. A block is for whatever the text above it names."""
    folder.mkdir()
    above, ran = "", {}
    for token in MarkdownIt().parse(markdown.partition("#### To run it yourself")[2]):
        if token.type != "fence":
            above = token.content or above
        elif side := re.match(r"The (good|bad) side", above):
            shell = ["bash", "-ec", token.content]
            done = subprocess.run(shell, cwd=folder, env=env, capture_output=True, text=True)
            ran[side[1]] = done.returncode, done.stdout + done.stderr
        else:
            path = folder / re.findall(r"(?:`|<code>)(.+?)(?:`|</code>)", above)[0]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(token.content)
    return ran
