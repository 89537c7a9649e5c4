"""Runs clang-tidy on the translation units among the files given, skipping those that are unchanged since they passed.

`./dev lint` runs this from the repository's root.
"""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

# clang-tidy cannot read a header that GCC precompiled.
PRECOMPILED_HEADER = re.compile(r" -Winvalid-pch| -fpch-preprocess| -include \S*cmake_pch\S*")


GCC_DIALECT = ["--extra-arg=-Wno-c23-extensions"]  # GCC takes #embed in C++23 without a warning.


@dataclass(frozen=True)
class Unit:
    source: Path
    command: str
    object_file: str  # Relative to the build folder, as Ninja names it.


def find_units(build: Path, sources: set[Path]) -> list[Unit]:
    return [
        Unit(
            Path(entry["file"]),
            PRECOMPILED_HEADER.sub("", entry["command"]),
            os.path.relpath(build / entry["output"], build),
        )
        for entry in json.loads((build / "compile_commands.json").read_text())
        if Path(entry["file"]).resolve() in sources
    ]


@functools.cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


def fingerprint(unit: Unit, build: Path) -> str:
    """Covers the checks, the checker, the flags and every file that the compiler read, wherever the checkout is."""
    listing = subprocess.check_output(["ninja", "-C", build, "-t", "deps", unit.object_file], text=True)
    inputs = [build / line.strip() for line in listing.splitlines() if line.startswith(" ")]
    settings = [Path("toolchain/check.yml"), *(folder / ".clang-tidy" for folder in unit.source.parents)]
    files = [unit.source, *filter(Path.exists, settings), *(path for path in inputs if "cmake_pch" not in path.name)]
    command = unit.command.replace(str(build), "").replace(os.getcwd(), "")
    return hashlib.sha256(" ".join([command, *sorted(map(digest, files))]).encode()).hexdigest()


def check(unit: Unit, build: Path, stamps: Path) -> bool:
    stamp = stamps / fingerprint(unit, build)
    if stamp.exists():
        return True
    result = subprocess.run(
        ["clang-tidy", "--quiet", *GCC_DIALECT, "-p", build / "tidy", unit.source], capture_output=True, text=True
    )
    if result.returncode != 0:
        print(result.stdout or result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--stamps", type=Path, required=True, help="the folder that records what has passed")
    parser.add_argument("files", nargs="+", type=Path)
    args = parser.parse_args()

    units = find_units(args.build, {path.resolve() for path in args.files})
    # Building makes the generated headers and tells Ninja what each unit includes.
    if units and subprocess.run(["ninja", "-C", args.build, *(unit.object_file for unit in units)]).returncode != 0:
        return 1
    for folder in (args.stamps, args.build / "tidy"):
        folder.mkdir(parents=True, exist_ok=True)
    database = [{"directory": str(args.build), "file": str(unit.source), "command": unit.command} for unit in units]
    (args.build / "tidy/compile_commands.json").write_text(json.dumps(database))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda unit: check(unit, args.build, args.stamps), units))
    print(f"clang-tidy: {sum(results)} of {len(results)} units are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
