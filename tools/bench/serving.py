#!/usr/bin/env python3
"""Times one server under load, over HTTP with streaming, on random int4 weights at Qwen2.5-VL-7B's shapes.

Prints a JSON line for each figure as soon as it is known. No two requests share a prompt or an image.

  bare-N     The engine's decode step at batch size N, from `vlmrun --bench`
  streams-N  The time a token while N streams decode; at 16 and 256, also their longest gap as new requests arrive
  pages      Pages a second, and the share of the time that the GPU is busy
  text-N     Throughput and latency for N clients; image-N is the same with a photograph in each request
"""

import argparse
import bisect
import gc
import itertools
import json
import random
import shlex
import signal
import statistics
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path
from typing import Any

from benchmark import PHOTO, TINY, TINY_SCALE, TINY_TOWER, Result, add_common_flags, log
from first_token import Visual, chat_body
from gpu_usage import watch_gpu
from pictures import page
from processes import Command, output_of
from random_checkpoint import write_weightless_vision_checkpoint
from server import Server, serve
from shapes import CONTEXT, SHAPES, TEXT_TOKENS, Tower
from streams import Client, Stream

MAX_SEQUENCES = 256  # vlmc's default.
BATCHES = (1, 16, 64, MAX_SEQUENCES)
STALLED_BATCHES = (16, MAX_SEQUENCES)
PARTS = [
    *(f"bare-{count}" for count in BATCHES),
    *(f"streams-{count}" for count in BATCHES),
    "pages",
    *(f"text-{count}" for count in (1, 4, 16, 64, 256)),
    *(f"image-{count}" for count in (1, 4, 16, 64)),
]
OUTPUT_TOKENS = 256
LONG_PROMPT = 8000
ARRIVALS = 2  # Of each kind.
LARGE_PHOTO = Visual((4032, 3024))
A4_PAGE = Visual((1240, 1754), page)
PAGES, PAGES_AT_ONCE, PAGE_OUTPUT_TOKENS = 64, 32, 16
SETTLE_SECONDS = 0.3  # For nvidia-smi to start, and for the streams of the part before to be cancelled.
TINY_LENGTH_SCALE = 16
Picture = dict[str, Any]


@dataclass(frozen=True)
class Part:
    id: str

    @property
    def kind(self) -> str:
        return self.id.partition("-")[0]

    @property
    def count(self) -> int:
        return int(self.id.partition("-")[2])

    def visuals(self, rounds: int) -> list[Visual]:
        if self.kind == "streams" and self.count in STALLED_BATCHES:
            return [LARGE_PHOTO] * ARRIVALS
        if self.kind == "image":
            return [PHOTO] * self.count * rounds
        return [A4_PAGE] * PAGES if self.kind == "pages" else []


def ms(seconds: float) -> float:
    return round(seconds * 1e3, 3)


def gaps(streams: Iterable[Stream], start: float, end: float) -> list[float]:
    """The times between consecutive tokens of each stream, within the period."""
    found = []
    for times in (stream.token_times for stream in streams):
        inside = times[bisect.bisect_left(times, start) : bisect.bisect_right(times, end)]
        found += [later - earlier for earlier, later in itertools.pairwise(inside)]
    return found


def sizes_of(stream: Stream, has_image: bool) -> Result:
    sizes = {"prompt_tokens": stream.field("usage")["prompt_tokens"]}
    if has_image:
        sizes["processed_size"] = "{width}x{height}".format(**stream.field("media")[0]["processed_size"])
    return sizes


class Benchmark:
    def __init__(self, vlmrun: Command, args: argparse.Namespace) -> None:
        self._vlmrun = vlmrun
        self._timeout: float = args.timeout
        self._rounds: int = args.rounds
        scale = TINY_LENGTH_SCALE if args.tiny else 1
        self._inputs, self._outputs, self._long_inputs = (n // scale for n in (CONTEXT, OUTPUT_TOKENS, LONG_PROMPT))
        self._random = random.Random(0)
        self._template_tokens = 0
        self._bare_ms: dict[int, float] = {}

    def bare(self, part: Part) -> Iterator[Result]:
        sizes = ["--input-len", str(self._inputs), "--output-len", str(self._outputs), "--batch-size", str(part.count)]
        report = json.loads(output_of([*self._vlmrun, "--bench", "--json", *sizes], self._timeout))
        self._bare_ms[part.count] = round(report["decode_ms"], 3)
        yield {"ms": self._bare_ms[part.count], "steps": report["decode_steps"], "device": report["device"]}

    def warm_up(self, server: Server, picture: Picture) -> None:
        with closing(Client(server.port, self._timeout)) as client:
            probe = client.complete(self._body(self._inputs, 4))
            self._template_tokens = probe.field("usage")["prompt_tokens"] - self._inputs
            client.complete(self._body(TEXT_TOKENS, 4, picture))

    def served(self, part: Part, server: Server, pictures: list[Picture]) -> Iterator[Result]:
        with closing(Client(server.port, self._timeout)) as client:
            if part.kind == "streams":
                yield from self._streams(client, part.count, pictures)
            elif part.kind == "pages":
                yield self._pages(client, server, pictures)
            else:
                yield self._clients(client, part, pictures)

    def _body(self, inputs: int, outputs: int | None, picture: Picture | None = None) -> bytes:
        digits = "".join(self._random.choices("0123456789", k=inputs - self._template_tokens))
        return chat_body([picture] if picture else [], digits, outputs)

    def _streams(self, client: Client, count: int, pictures: list[Picture]) -> Iterator[Result]:
        """As in `vlmrun --bench`, the early streams run on until the last has had all its tokens."""
        streams = [client.start(body) for body in [self._body(self._inputs, None) for _ in range(count)]]
        client.run_until(lambda: all(stream.token_times for stream in reversed(streams)))
        last = max(streams, key=lambda stream: stream.token_times[0])
        wall, processor = time.perf_counter(), time.thread_time()
        client.run_until(lambda: len(last.token_times) >= self._outputs)
        client_busy = (time.thread_time() - processor) / (time.perf_counter() - wall)
        steps = gaps(streams, last.token_times[0], last.token_times[self._outputs - 1])
        line = {"ms": ms(statistics.median(steps)), "mean_ms": ms(statistics.fmean(steps))}
        if bare := self._bare_ms.get(count):
            line |= {"bare_ms": bare, "over_bare": round(line["ms"] / bare, 3)}
        yield line | {"longest_gap_ms": ms(max(steps)), "client_busy": round(client_busy, 2)}
        if not pictures:
            return
        if count == MAX_SEQUENCES:
            client.drop(streams.pop())
        yield self._stall(client, streams, "prompt", [self._body(self._inputs, 2) for _ in pictures])
        yield self._stall(client, streams, "long-prompt", [self._body(self._long_inputs, 2) for _ in pictures])
        yield self._stall(client, streams, "image", [self._body(TEXT_TOKENS, 2, picture) for picture in pictures])

    def _stall(self, client: Client, streams: list[Stream], name: str, bodies: list[bytes]) -> Result:
        """The longest gap in the running streams, as each request arrives and is answered."""

        def let_all_step() -> float:
            now = time.perf_counter()
            client.run_until(lambda: all(stream.token_times[-2] > now for stream in reversed(streams)))
            return now

        arrivals, longest = [], []
        for body in bodies:
            let_all_step()  # Tokens that came while we were busy would look like a stall.
            start = let_all_step()
            arrivals.append(client.complete(body))
            let_all_step()
            longest.append(ms(max(gaps(streams, start, time.perf_counter()))))
        return {
            "id": f"stall-{len(streams)}-{name}",
            "longest_gap_ms": max(longest),
            "runs_ms": longest,
            "first_token_ms": [round(arrival.first_token_ms, 1) for arrival in arrivals],
            **sizes_of(arrivals[0], has_image=name == "image"),
        }

    def _pages(self, client: Client, server: Server, pictures: list[Picture]) -> Result:
        bodies = [self._body(TEXT_TOKENS, PAGE_OUTPUT_TOKENS, picture) for picture in pictures]
        with watch_gpu() as usage:
            time.sleep(SETTLE_SECONDS)
            before, start = server.metrics(), time.time()
            streams = client.complete_all(bodies, PAGES_AT_ONCE)
            end, after = time.time(), server.metrics()
        busy = after["vlmc:busy_seconds_total"] - before["vlmc:busy_seconds_total"]
        return {
            "pages_per_second": round(len(bodies) / (end - start), 2),
            "gpu_busy": round(busy / (end - start), 3),
            "nvidia_smi_busy": usage.share(start, end),
            "pages": len(bodies),
            "output_tokens": PAGE_OUTPUT_TOKENS,
            **sizes_of(streams[0], has_image=True),
        }

    def _clients(self, client: Client, part: Part, pictures: list[Picture]) -> Result:
        bodies = [self._body(TEXT_TOKENS, self._outputs, picture) for picture in pictures]
        bodies = bodies or [self._body(self._inputs, self._outputs) for _ in range(part.count * self._rounds)]
        streams = client.complete_all(bodies, part.count)
        if counts := {len(stream.token_times) for stream in streams} - {self._outputs}:
            raise RuntimeError(f"a reply of {self._outputs} tokens came in {counts.pop()} events")
        seconds = max(stream.token_times[-1] for stream in streams) - streams[0].started
        spans = [stream.token_times[-1] - stream.token_times[0] for stream in streams]
        return {
            "kind": part.kind,
            "clients": part.count,
            "tokens_per_second": round(len(streams) * self._outputs / seconds, 1),
            "token_ms": ms(statistics.median(spans) / (self._outputs - 1)),
            "first_token_ms": round(statistics.median(stream.first_token_ms for stream in streams), 1),
            "request_ms": ms(statistics.median(stream.token_times[-1] - stream.started for stream in streams)),
            "requests": len(streams),
            "output_tokens": self._outputs,
            **sizes_of(streams[0], has_image=bool(pictures)),
        }


def report(part: Part, lines: Iterator[Result]) -> bool:
    """Prints the lines of a part, and returns whether it came to its end."""
    start = time.monotonic()
    try:
        for line in lines:
            print(json.dumps({"id": part.id} | line), flush=True)
    except (RuntimeError, OSError, ValueError, LookupError, HTTPException) as error:
        print(json.dumps({"id": part.id, "error": f"{type(error).__name__}: {error}"}), flush=True)
        return False
    finally:
        log(f"{part.id} took {time.monotonic() - start:.1f} s")
    return True


def compile_plan(plan: Path, scratch: Path, args: argparse.Namespace) -> None:
    folder = scratch / "checkpoint"
    shape, tower = (TINY, TINY_TOWER) if args.tiny else (SHAPES["7B"], Tower())
    write_weightless_vision_checkpoint(folder, shape, tower, "int4")
    flags = ["--target", args.target, "--load-format", "dummy"]
    output_of([args.bin / "vlmc", "compile", folder, *flags, "-o", plan], 4 * args.timeout)


def prepare(parts: list[Part], plan: Path, scratch: Path, args: argparse.Namespace) -> list[list[Picture]]:
    """Draws one picture to warm up with, and those of each part, while the plan compiles."""
    seeds, scale = itertools.count(), TINY_SCALE if args.tiny else 1
    with ProcessPoolExecutor() as pool:
        drawn = [
            [pool.submit(replace(v, size=(v.size[0] // scale, v.size[1] // scale)).part, next(seeds)) for v in visuals]
            for visuals in [[PHOTO], *(part.visuals(args.rounds) for part in parts)]
        ]
        if not plan.exists():
            compile_plan(plan, scratch, args)
        return [[picture.result() for picture in pictures] for pictures in drawn]


def run(parts: list[Part], scratch: Path, args: argparse.Namespace) -> bool:
    start, plan = time.monotonic(), args.plan or scratch / "model.plan"
    served = [part for part in parts if part.kind != "bare"]
    (warm_up,), *pictures = prepare(served, plan, scratch, args)
    log(f"Preparing took {time.monotonic() - start:.1f} s")
    gc.disable()  # A collection would look like a stall.

    vlmrun = [args.bin / "vlmrun", plan, *shlex.split(args.vlmrun_flags)]
    benchmark = Benchmark(vlmrun, args)
    # These go first, since the server takes all of the GPU's memory.
    passed = [report(part, benchmark.bare(part)) for part in parts if part not in served]
    if served:
        with serve(vlmrun, (len(served) + 2) * args.timeout) as server:
            benchmark.warm_up(server, warm_up)
            passed += [report(p, benchmark.served(p, server, own)) for p, own in zip(served, pictures, strict=True)]
            server.terminate()
    return all(passed)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="PART", help=f"a part or a kind; default: {', '.join(PARTS)}")
    add_common_flags(parser, scratch_gb=7)
    parser.add_argument("--plan", type=Path, help="use this plan, and compile it first if it is not there")
    parser.add_argument("--rounds", type=int, default=1, help="requests from each client of text-N and image-N")
    parser.add_argument("--vlmrun-flags", default="", metavar="FLAGS", help="as in --vlmrun-flags='--threads 2'")
    parser.add_argument("--timeout", type=float, default=30, help="seconds for each part (default: 30)")
    args = parser.parse_args()
    parts = list(map(Part, PARTS))
    if unknown := set(args.names) - {name for part in parts for name in (part.id, part.kind)}:
        parser.error(f"unknown part {', '.join(sorted(unknown))}; the parts are {', '.join(PARTS)}")
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    parts = [part for part in parts if not args.names or {part.id, part.kind} & set(args.names)]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, to end children and free the scratch folder.
    with tempfile.TemporaryDirectory(prefix="vlmc-bench-", dir=args.scratch) as scratch:
        try:
            return int(not run(parts, Path(scratch), args))
        except (RuntimeError, OSError) as error:
            log(f"serving.py: {error}")
            return 1


if __name__ == "__main__":
    sys.exit(main())
