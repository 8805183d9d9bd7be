"""Runs the commands on docs/benchmarks.md, and puts their output in place of the figures there.

python -m benchmarks.run WORK [--cifar DIR] [--data DIR] [--only TEXT]
"""

import argparse
import compileall
import re
import shlex
import subprocess
import sys
from pathlib import Path
from string import Template

ROOT = Path(__file__).parent.parent
PAGE = ROOT / "docs" / "benchmarks.md"
BLOCK = re.compile(r"^`python (-m benchmarks\.[^`\n]+)`\n\n(.*?)<!-- end -->$", re.DOTALL | re.MULTILINE)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path, help="a folder for the benchmarks' data, which later calls reuse")
    parser.add_argument("--cifar", type=Path, help="CIFAR-10 as {train,test}/CLASS/*.jpg")
    parser.add_argument("--data", type=Path, help="holds text/polarity.csv")
    parser.add_argument("--only", default="", help="run only the commands that hold this text")
    options = parser.parse_args()
    given = {name.upper(): path.resolve() for name in ("cifar", "data") if (path := getattr(options, name))}
    for package in ROOT.glob("*/py.typed"):  # as pip has compiled the peers
        compileall.compile_dir(package.parent, quiet=1)
    failed = []
    for command, _ in BLOCK.findall(PAGE.read_text(encoding="utf-8")):
        if options.only not in command:
            continue
        if lacking := set(Template(command).get_identifiers()) - {"WORK", *given}:
            print(f"Left as it was, for lack of --{min(lacking).lower()}: {command}", file=sys.stderr)
            continue
        print(command, file=sys.stderr)
        work = options.work.resolve() / command.split()[1].removeprefix("benchmarks.")
        work.mkdir(parents=True, exist_ok=True)
        words = [Template(word).substitute(given, WORK=work) for word in shlex.split(command)]
        output = subprocess.run([sys.executable, *words], cwd=ROOT, stdout=subprocess.PIPE, text=True)
        if output.returncode:
            failed.append(command)
            continue
        # Read again, so that edits made during a long benchmark are kept.
        page = PAGE.read_text(encoding="utf-8")
        start, end = next(block for block in BLOCK.finditer(page) if block[1] == command).span(2)
        PAGE.write_text(f"{page[:start]}{output.stdout.strip()}\n\n{page[end:]}", encoding="utf-8")
    if failed:
        sys.exit("These failed, and keep their earlier figures:\n" + "\n".join(failed))


if __name__ == "__main__":
    main()
