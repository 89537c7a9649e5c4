#!/usr/bin/env python3
"""Times vlmc and vlmrun on random weights at real shapes, beside torch_peer.py on the same GPU.

Prints a JSON line for each row, then a table. `peer_ms` is the lower of the peer's live figure and the best one
recorded on an H100. Targets and peers are for sm_90 at full size, and are left out otherwise.
"""

import argparse
import json
import os
import signal
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from first_token import Visual, time_first_token
from pictures import page
from processes import Command, child, ms_and_peak_heap, ms_to_first_byte, output_of
from random_checkpoint import write_awq_checkpoint, write_config, write_weightless_vision_checkpoint
from shapes import CONTEXT, PROMPT, SHAPES, Shape, Tower

HERE = Path(__file__).resolve().parent
PEER = HERE / "torch_peer.py"
TINY = Shape(128, 2, 2, 1, 256, 2048, tied=False)
TINY_TOWER = Tower(width=160, blocks=2, heads=2, ffn=204)
TINY_SCALE = 7  # Divides the sides of images.
PHOTO = Visual((1008, 1008), runs=21)
PEER_PREPROCESSING_MS = 17  # Recorded; torch_peer.py starts from pixel values.
DECODE_STEPS = 64
READY_RUNS = 3
Result = dict[str, Any]


@dataclass(frozen=True)
class Row:
    id: str
    kind: Literal["decode", "prefill", "ready", "compile", "vision", "first-token"]
    model: str
    weights: str
    target_ms: float | None = None
    recorded_peer_ms: float | None = None
    peer_weights: tuple[str, ...] = ()  # The fastest of these modes of torch_peer.py counts.
    batch: int = 1
    visual: Visual | None = None

    @property
    def peer_parts(self) -> tuple[str, ...]:
        """The figures of torch_peer.py that add up to this row."""
        return ("vision", "prefill") if self.kind == "first-token" else (self.kind,)

    @property
    def checkpoint(self) -> str:
        """Rows with the same checkpoint share its files."""
        if self.visual:
            return f"{self.model}-{self.weights}-vision"
        return f"{self.model}-{self.weights}" + ("-dummy" if self.kind in ("decode", "prefill") else "")


# The recorded peer is the fastest of torch_peer.py, the same with the Marlin kernel, and llama.cpp b7700.
ROWS = [
    Row("decode-0.5b-int4", "decode", "0.5B", "int4", 0.36, 0.73, ("int4",)),
    Row("decode-3b-int4", "decode", "3B", "int4", 0.97, 1.95, ("int4",)),
    Row("decode-7b-int4", "decode", "7B", "int4", 1.75, 2.93, ("int4",)),
    Row("decode-7b-bf16", "decode", "7B", "bf16", 5.05, 5.77, ("bf16",)),
    Row("decode-7b-int4-b16", "decode", "7B", "int4", 2.30, 3.56, ("int4",), batch=16),
    Row("decode-7b-int4-b64", "decode", "7B", "int4", 3.90, 6.27, ("int4", "int4-dequant"), batch=64),
    Row("prefill-7b-bf16", "prefill", "7B", "bf16", 27.5, 29.4, ("bf16",)),
    Row("prefill-7b-int4", "prefill", "7B", "int4", 29, 34.1, ("int4-dequant",)),
    Row("vision-7b", "vision", "7B", "int4", 13, 16.4, ("int4-dequant",), visual=PHOTO),
    Row("first-token-7b-int4", "first-token", "7B", "int4", 48, 68, ("int4-dequant",), visual=PHOTO),
    Row("first-token-224", "first-token", "7B", "int4", visual=Visual((224, 224), runs=21)),
    Row("first-token-a4-150", "first-token", "7B", "int4", visual=Visual((1240, 1754), page)),
    Row("first-token-a4-300", "first-token", "7B", "int4", visual=Visual((2480, 3508), page, runs=3)),
    Row("first-token-video", "first-token", "7B", "int4", visual=Visual((1280, 720), frames=64, runs=3)),
    Row("ready-3b-int4", "ready", "3B", "int4", 1500),
    Row("compile-7b-int4", "compile", "7B", "int4", 20000),
]


def log(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


@dataclass(frozen=True)
class Ours:
    bin_dir: Path
    scratch: Path
    target: str
    tiny: bool
    timeout: float

    def plan(self, row: Row) -> Path:
        return self.scratch / f"{row.checkpoint}.plan"

    def compile_command(self, row: Row) -> Command:
        folder = self.scratch / row.checkpoint
        return [self.bin_dir / "vlmc", "compile", folder, "--target", self.target, "-o", self.plan(row)]

    def prepare(self, row: Row) -> None:
        folder, shape = self.scratch / row.checkpoint, TINY if self.tiny else SHAPES[row.model]
        if row.kind in ("ready", "compile"):
            write_awq_checkpoint(folder, shape)
            if row.kind == "ready":
                output_of(self.compile_command(row), self.timeout)
            return
        if row.visual:
            write_weightless_vision_checkpoint(
                folder, shape, TINY_TOWER if self.tiny else Tower(), row.weights == "int4"
            )
        else:
            write_config(folder, shape, awq=row.weights == "int4")
        output_of([*self.compile_command(row), "--load-format", "dummy"], self.timeout)

    def measure(self, row: Row) -> Result:
        vlmrun: Command = [self.bin_dir / "vlmrun", self.plan(row)]
        if row.kind == "compile":
            # NVRTC keeps a cache of its own.
            cold = {"VLMC_CACHE_DIR": tempfile.mkdtemp(dir=self.scratch), "CUDA_CACHE_DISABLE": "1"}
            ms, heap_bytes = ms_and_peak_heap(self.compile_command(row), self.timeout, cold)
            return {"ms": round(ms), "heap_bytes": heap_bytes, "processors": len(os.sched_getaffinity(0))}
        if row.kind == "ready":
            command = [*vlmrun, "--prompt", "Why is the sky blue?", "--max-tokens", "1"]
            runs = [round(ms_to_first_byte(command, self.timeout)) for _ in range(READY_RUNS)]
            return {"ms": statistics.median(runs), "runs_ms": runs}
        if row.visual:
            width, height = (side // TINY_SCALE if self.tiny else side for side in row.visual.size)
            if row.kind == "first-token":
                return time_first_token(vlmrun, replace(row.visual, size=(width, height)), self.timeout)
            return self.bench(row, ["--image-size", f"{width}x{height}"])
        inputs, outputs = (CONTEXT, DECODE_STEPS + 1) if row.kind == "decode" else (PROMPT, 2)
        sizes = ["--input-len", str(inputs), "--output-len", str(outputs), "--batch-size", str(row.batch)]
        return self.bench(row, sizes)

    def bench(self, row: Row, flags: list[str]) -> Result:
        command: Command = [self.bin_dir / "vlmrun", self.plan(row), "--bench", "--json", *flags]
        report = json.loads(output_of(command, self.timeout))
        return {"ms": round(report[f"{row.kind}_ms"], 3), "device": report["device"]}


def measure_ours(rows: list[Row], ours: Ours) -> dict[Row, Result]:
    log(f"Preparing checkpoints and plans in {ours.scratch}")
    with ThreadPoolExecutor(len(rows)) as pool:
        prepared = {name: pool.submit(ours.prepare, row) for name, row in {r.checkpoint: r for r in rows}.items()}
    results = {}
    for row in rows:
        try:
            prepared[row.checkpoint].result()
            results[row] = ours.measure(row)
            log(f"{row.id}: {results[row]['ms']} ms")
        except (RuntimeError, OSError, ValueError, KeyError) as error:
            results[row] = {"ms": None, "error": str(error)}
            log(f"{row.id}: failed: {error}")
    return results


class Peer:
    """Runs torch_peer.py once for all the rows of a model and a mode, since each start costs many seconds."""

    def __init__(self, rows: list[Row], timeout: float) -> None:
        self._rows = rows
        self._timeout = timeout
        self._reports: dict[tuple[str, str], list[Result]] = {}

    def ms(self, row: Row) -> float | None:
        reports = [report for weights in row.peer_weights for report in self._run(row.model, weights)]
        total: float = PEER_PREPROCESSING_MS if row.kind == "first-token" else 0
        for key in (f"{part}_ms" for part in row.peer_parts):
            times = [r[key] for r in reports if key in r and r.get("batch", 1) == row.batch]
            if not times:
                return None
            total += min(times)
        return round(total, 3)

    def _run(self, model: str, weights: str) -> list[Result]:
        if (model, weights) not in self._reports:
            reports = self._reports[model, weights] = []
            rows = [row for row in self._rows if row.model == model and weights in row.peer_weights]
            batches = [str(row.batch) for row in rows if row.kind == "decode"] or ["1"]
            flags = [
                *sorted({part for row in rows for part in row.peer_parts}),
                "--models",
                model,
                "--weights",
                weights,
                "--batches",
                *batches,
            ]
            log(f"Running the peer: {' '.join(flags)}")
            try:
                with child([sys.executable, PEER, *flags], self._timeout) as (_, stdout):
                    reports.extend(json.loads(line) for line in stdout if line.startswith(b"{"))
            except RuntimeError as error:
                log(f"The peer failed: {error}")
        return self._reports[model, weights]


def compare(row: Row, ms: float | None, live_peer_ms: float | None) -> Result:
    peer_ms = min(filter(None, (live_peer_ms, row.recorded_peer_ms)), default=None)
    return {
        "peer_ms": peer_ms,
        "live_peer_ms": live_peer_ms,
        "recorded_peer_ms": row.recorded_peer_ms,
        "target_ms": row.target_ms,
        "speedup": round(peer_ms / ms, 2) if peer_ms and ms else None,
    }


def print_table(lines: list[Result]) -> None:
    columns = {
        "ms": "ms",
        "target": "target_ms",
        "live peer": "live_peer_ms",
        "peer": "peer_ms",
        "peer/ours": "speedup",
    }
    print(f"\n{'id':<20}" + "".join(f"{title:>11}" for title in columns))
    for line in lines:
        notes = ["failed"] if "error" in line else []
        if line["ms"] and line.get("target_ms"):
            notes.append("met" if line["ms"] <= line["target_ms"] else "missed")
        if line.get("heap_bytes"):
            notes.append(f"{line['heap_bytes'] / 1e9:.2f} GB of heap")
        notes += [f"{stage} {ms}" for stage, ms in line.get("stages_ms", {}).items()]
        cells = "".join(f"{line.get(key) or '-':>11}" for key in columns.values())
        print(f"{line['id']:<20}{cells}  {', '.join(notes)}".rstrip())


def add_common_flags(parser: argparse.ArgumentParser, scratch_gb: int) -> None:
    def folder(name: str) -> Path:
        if not Path(name).is_dir():
            raise argparse.ArgumentTypeError(f"{name} is not a folder")
        return Path(name)

    top = HERE.parents[1]
    build = Path(os.environ.get("VLMC_BUILD_DIR", top if (top / "bin").is_dir() else top / "build"))
    parser.add_argument("--scratch", type=folder, default="/dev/shm", help=f"needs {scratch_gb} GB (default: /dev/shm)")
    parser.add_argument("--bin", type=Path, default=build / "bin", help="the folder of vlmc and vlmrun")
    parser.add_argument("--target", default="sm_90")
    parser.add_argument("--tiny", action="store_true", help="use one tiny model throughout, to try the benchmark out")


def parse_arguments() -> argparse.Namespace:
    ids = [row.id for row in ROWS]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("ids", nargs="*", default=ids, metavar="ID", help=f"default: all of {', '.join(ids)}")
    parser.add_argument("--no-peer", action="store_true", help="compare with the recorded peer alone")
    add_common_flags(parser, scratch_gb=17)
    parser.add_argument("--timeout", type=float, default=180, help="seconds for each process (default: 180)")
    args = parser.parse_args()
    if unknown := set(args.ids) - set(ids):
        parser.error(f"unknown id {', '.join(sorted(unknown))}; the ids are {', '.join(ids)}")
    return args


def main() -> int:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, to end children and free the scratch folder.
    rows = [row for row in ROWS if row.id in args.ids]
    with tempfile.TemporaryDirectory(prefix="vlmc-bench-", dir=args.scratch) as scratch:
        results = measure_ours(rows, Ours(args.bin, Path(scratch), args.target, args.tiny, args.timeout))
    peer = Peer(rows, args.timeout)
    lines = []
    for row, result in results.items():
        line = {"id": row.id, "ms": result["ms"], "peer_ms": None, **result}
        if args.target == "sm_90" and not args.tiny:
            line |= compare(row, result["ms"], None if args.no_peer else peer.ms(row))
        print(json.dumps(line), flush=True)
        lines.append(line)
    print_table(lines)
    return int(any("error" in line for line in lines))


if __name__ == "__main__":
    sys.exit(main())
