"""Prints the failures and one line of totals for the JUnit reports given."""

import sys
from collections import Counter
from xml.etree import ElementTree


def outcome(case: ElementTree.Element) -> str:
    tags = {child.tag for child in case}
    return "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"


def main(reports: list[str]) -> None:
    cases = [case for report in reports for case in ElementTree.parse(report).iter("testcase")]
    print()
    for case in cases:
        if outcome(case) == "failed":
            print("FAILED", case.get("name"))
    counts = Counter(map(outcome, cases))
    print(f"Total: {counts['passed']} passed, {counts['failed']} failed, {counts['skipped']} skipped")


if __name__ == "__main__":
    main(sys.argv[1:])
