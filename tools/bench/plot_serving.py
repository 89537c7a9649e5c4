#!/usr/bin/env python3
"""Draws throughput against latency from the JSON lines of serving.py."""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

PANELS = {"token_ms": "Median time a token, ms", "first_token_ms": "Median time to the first token, ms"}
KINDS = {"text": "Text", "image": "Image"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("logs", nargs="+", type=Path, help="other lines are skipped; a part's last line counts")
    parser.add_argument("-o", "--output", type=Path, required=True, help="an SVG file")
    args = parser.parse_args()
    lines = [json.loads(line) for log in args.logs for line in log.read_text().splitlines() if line.startswith("{")]
    points = sorted({line["id"]: line for line in lines if "clients" in line}.values(), key=lambda p: p["clients"])
    if not points:
        parser.error("found no text-N or image-N line; run those parts of serving.py")

    # Text stays text, which keeps the file small, and the same figures give the same bytes.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "", "font.size": 9})
    figure = Figure(figsize=(8, 3), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    for axes, (key, title) in zip(panels, PANELS.items(), strict=True):
        for kind, name in KINDS.items():
            if curve := [point for point in points if point["kind"] == kind]:
                places = [(point[key], point["tokens_per_second"]) for point in curve]
                label = f"{name}, {curve[0]['prompt_tokens']} tokens in, {curve[0]['output_tokens']} out"
                (drawn,) = axes.plot(*zip(*places, strict=True), marker="o", markersize=4, label=label)
                offset = (-8, 5) if kind == "text" else (4, -10)
                for point, place in zip(curve, places, strict=True):
                    axes.annotate(point["clients"], place, offset, textcoords="offset points", color=drawn.get_color())
        axes.set(xscale="log", xlabel=title)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter(NullFormatter())
        axes.margins(0.08)
        axes.grid(alpha=0.3)
    panels[0].set_ylabel("Output tokens a second")
    panels[0].set_ylim(bottom=0)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=2, frameon=False)
    figure.suptitle("Points are numbered by clients", x=0.99, ha="right", fontsize=9)
    figure.savefig(args.output, metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
