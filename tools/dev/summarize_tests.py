"""Prints the failures and one line of totals for a folder of JUnit reports."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def main(folder: Path) -> None:
    reports = {path.stem: ElementTree.parse(path) for path in sorted(folder.glob("*.xml"))}
    # CTest calls a GoogleTest binary passed even if it skipped every case, so the binary's own report stands for it.
    cases = [
        case
        for report in reports.values()
        for case in report.iter("testcase")
        if case.get("name") not in reports or outcome(case) == "failed"
    ]
    print()
    for case in cases:
        if outcome(case) == "failed":
            print("FAILED", case.get("classname"), case.get("name"))
    counts = Counter(map(outcome, cases))
    print(f"Total: {counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
