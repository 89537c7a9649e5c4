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
from random_checkpoint import Weights, write_awq_checkpoint, write_config, write_weightless_vision_checkpoint
from shapes import CONTEXT, PROMPT, SHAPES, SHAPES_WITHOUT_PEER, Shape, Tower

HERE = Path(__file__).resolve().parent
PEER = HERE / "torch_peer.py"
TINY = Shape(128, 2, 2, 1, 256, 2048, tied=False)
TINY_TOWER = Tower(width=160, blocks=2, heads=2, ffn=204)
TINY_SCALE = 7  # Divides the sides of images.
TINY_CONTEXT_SCALE = 32  # Divides long contexts.
PHOTO = Visual((1008, 1008), runs=21)
PEER_PREPROCESSING_MS = 17  # Recorded; torch_peer.py starts from pixel values.
DECODE_STEPS = 64
SHORT_CONTEXT = 64  # A step at this context stands for all that is not attention.
READY_RUNS = 3
BYTES_A_MS = 3.13e9  # The most that an H100 was measured to stream.
Result = dict[str, Any]


@dataclass(frozen=True)
class Row:
    id: str
    kind: Literal["decode", "prefill", "attention", "ready", "compile", "vision", "first-token"]
    model: str
    weights: Weights
    target_ms: float | None = None
    recorded_peer_ms: float | None = None
    peer_weights: tuple[str, ...] = ()  # The fastest of these modes of torch_peer.py counts.
    batch: int = 1
    visual: Visual | None = None
    target_share: float | None = None  # Of the floor, instead of a target in ms.
    long_context: int = 0
    kv_cache: Literal["auto", "fp8"] = "auto"
    slow: bool = False  # Runs only when named, and gets three times the timeout.

    @property
    def shape(self) -> Shape:
        return (SHAPES | SHAPES_WITHOUT_PEER)[self.model]

    @property
    def floor_ms(self) -> float:
        """The time to stream what an attention row, or a decode row of one sequence, must read."""
        if self.kind == "attention":
            values = self.shape.kv_values(self.long_context - SHORT_CONTEXT)
            return values * (1 if self.kv_cache == "fp8" else 2) / BYTES_A_MS
        return self.shape.active_bytes(1 if self.weights == "fp8" else 2) / BYTES_A_MS

    @property
    def peer_parts(self) -> tuple[str, ...]:
        """The figures of torch_peer.py that add up to this row."""
        return ("vision", "prefill") if self.kind == "first-token" else (self.kind,)

    @property
    def checkpoint(self) -> str:
        """Rows with the same checkpoint share its files."""
        if self.visual:
            return f"{self.model}-{self.weights}-vision"
        if self.long_context:
            return self.id
        return f"{self.model}-{self.weights}" + ("-dummy" if self.kind in ("decode", "prefill") else "")


# The recorded peer is the fastest of torch_peer.py, the same with the Marlin kernel, and llama.cpp b7700.
ROWS = [
    Row("decode-0.5b-int4", "decode", "0.5B", "int4", 0.36, 0.73, ("int4",)),
    Row("decode-3b-int4", "decode", "3B", "int4", 0.97, 1.95, ("int4",)),
    Row("decode-7b-int4", "decode", "7B", "int4", 1.75, 2.93, ("int4",)),
    Row("decode-7b-fp8", "decode", "7B", "fp8", 2.80, 3.50, ("fp8",)),
    Row("decode-7b-bf16", "decode", "7B", "bf16", 5.05, 5.77, ("bf16",)),
    Row("decode-7b-int4-b16", "decode", "7B", "int4", 2.30, 3.56, ("int4",), batch=16),
    Row("decode-7b-int4-b64", "decode", "7B", "int4", 3.90, 6.27, ("int4", "int4-dequant"), batch=64),
    Row("decode-7b-fp8-b256", "decode", "7B", "fp8", 8.7, 9.73, ("fp8",), batch=256),
    Row("decode-8x7b-fp8", "decode", "8x7B", "fp8", target_share=0.80),
    Row("decode-30b-a3b-bf16", "decode", "30B-A3B", "bf16", target_share=0.65),
    Row("attention-128k-bf16", "attention", "8B-cut", "bf16", target_share=0.85, long_context=128 << 10),
    Row("attention-128k-fp8", "attention", "8B-cut", "bf16", target_share=0.85, long_context=128 << 10, kv_cache="fp8"),
    Row("prefill-7b-bf16", "prefill", "7B", "bf16", 27.5, 29.4, ("bf16",)),
    Row("prefill-7b-int4", "prefill", "7B", "int4", 29, 34.1, ("int4-dequant",)),
    Row("prefill-7b-fp8", "prefill", "7B", "fp8", 15.5, 17.5, ("fp8",)),
    Row("prefill-8x7b-fp8", "prefill", "8x7B", "fp8"),
    Row("prefill-30b-a3b-bf16", "prefill", "30B-A3B", "bf16"),
    Row("prefill-512k", "prefill", "8B", "fp8", long_context=512 << 10, kv_cache="fp8", slow=True),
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


def figure(report: Result, key: str, *other_keys: str) -> Result:
    """A row's result, from a report of `vlmrun --bench`."""
    others = {name: round(report[name], 3) for name in other_keys}
    return {"ms": round(report[key], 3), **others, "device": report["device"]}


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
        flags = [] if row.kv_cache == "auto" else ["--kv-cache-dtype", row.kv_cache]
        if row.long_context:
            flags += ["--max-model-len", str(self.long_context(row) + DECODE_STEPS + 1), "--allow-long-max-model-len"]
        return [self.bin_dir / "vlmc", "compile", folder, "--target", self.target, "-o", self.plan(row), *flags]

    def long_context(self, row: Row) -> int:
        return row.long_context // (TINY_CONTEXT_SCALE if self.tiny else 1)

    def prepare(self, row: Row) -> None:
        folder, shape = self.scratch / row.checkpoint, row.shape
        if self.tiny:
            shape = replace(TINY, family=shape.family, experts=shape.experts // 2, chosen_experts=shape.chosen_experts)
        if row.kind in ("ready", "compile"):
            write_awq_checkpoint(folder, shape)
            if row.kind == "ready":
                output_of(self.compile_command(row), self.timeout)
            return
        if row.visual:
            write_weightless_vision_checkpoint(folder, shape, TINY_TOWER if self.tiny else Tower(), row.weights)
        else:
            write_config(folder, shape, row.weights)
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
            return figure(self.bench(row, "--image-size", f"{width}x{height}"), "vision_ms")
        if row.kind == "attention":
            long, short = self.bench_text(row, self.long_context(row)), self.bench_text(row, SHORT_CONTEXT)
            attention_ms = round(long["decode_ms"] - short["decode_ms"], 3)
            return figure(long, "decode_ms", "decode_ms", "prefill_ms") | {"ms": attention_ms}
        if row.long_context:
            return figure(self.bench_text(row, self.long_context(row)), "prefill_ms", "decode_ms")
        if row.kind == "decode":
            return figure(self.bench_text(row, CONTEXT), "decode_ms")
        return figure(self.bench_text(row, PROMPT, steps=1), "prefill_ms")

    def bench_text(self, row: Row, prompt: int, steps: int = DECODE_STEPS) -> Result:
        return self.bench(row, f"--input-len={prompt}", f"--output-len={steps + 1}", f"--batch-size={row.batch}")

    def bench(self, row: Row, *flags: str) -> Result:
        command: Command = [self.bin_dir / "vlmrun", self.plan(row), "--bench", "--json", *flags]
        report: Result = json.loads(output_of(command, self.timeout * (3 if row.slow else 1)))
        return report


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
    line = {
        "peer_ms": peer_ms,
        "live_peer_ms": live_peer_ms,
        "recorded_peer_ms": row.recorded_peer_ms,
        "target_ms": row.target_ms,
        "speedup": round(peer_ms / ms, 2) if peer_ms and ms else None,
    }
    if row.target_share:
        line["floor_ms"] = round(row.floor_ms, 3)
        line["target_ms"] = round(row.floor_ms / row.target_share, 3)
        line["share_of_floor"] = round(row.floor_ms / ms, 3) if ms else None
    return line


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
        if line.get("share_of_floor"):
            notes.append(f"{line['share_of_floor']:.1%} of the floor")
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
    usual = [row.id for row in ROWS if not row.slow]
    described = f"default: all of {', '.join(usual)}; only when named: {', '.join(row.id for row in ROWS if row.slow)}"
    parser.add_argument("ids", nargs="*", default=usual, metavar="ID", help=described)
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
