"""The code blocks of the documentation, so that tests run them as they are written."""

import re
import shlex
from pathlib import Path

ROOT = Path(__file__).parent.parent


def examples(page, language="python"):
    """The fenced blocks in one language of a page, given from the project's root, such as docs/tutorial.md."""
    return re.findall(
        rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def commands(block):
    """The arguments of each `penult` command in a shell block."""
    lines = (shlex.split(line, comments=True) for line in block.replace("\\\n", " ").splitlines())
    return [words[1:] for words in lines if words[:1] == ["penult"]]
