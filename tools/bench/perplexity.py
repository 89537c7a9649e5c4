#!/usr/bin/env python3
"""Prints the perplexity of plans on Python's reference manual, as the standard library holds it."""

import argparse
import json
import math
import os
import statistics
from pathlib import Path
from pydoc_data.topics import topics

from server import Server, serve

WINDOW = 512
WINDOWS = 16
TIMEOUT_SECONDS = 1800


def text() -> str:
    return "\n".join(topics[name] for name in sorted(topics))


def windows(tokens: list[int]) -> list[list[int]]:
    """Spread evenly over the text."""
    stride = len(tokens) // WINDOWS
    return [tokens[index * stride :][:WINDOW] for index in range(WINDOWS)]


def perplexity(server: Server) -> float:
    tokens = server.post("/tokenize", {"prompt": text()}, TIMEOUT_SECONDS)["tokens"]
    body = {"prompt": windows(tokens), "echo": True, "logprobs": 0, "max_tokens": 0}
    choices = server.post("/v1/completions", body, TIMEOUT_SECONDS)["choices"]
    return math.exp(-statistics.fmean(score for c in choices for score in c["logprobs"]["token_logprobs"][1:]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plans", nargs="+", type=Path)
    parser.add_argument("--bin", type=Path, default=Path(os.environ.get("VLMC_BUILD_DIR", "build"), "bin"))
    args = parser.parse_args()
    for plan in args.plans:
        with serve([args.bin / "vlmrun", plan], TIMEOUT_SECONDS) as server:
            print(json.dumps({"plan": str(plan), "perplexity": round(perplexity(server), 4)}), flush=True)
            server.terminate()


if __name__ == "__main__":
    main()
