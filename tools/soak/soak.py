#!/usr/bin/env python3
"""Soaks vlmrun in mixed requests on loopback, with a tiny CPU plan. `./dev soak` builds it and runs this."""

import argparse
import asyncio
import json
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path

from benchmark import TINY, TINY_TOWER
from clients import Clients
from processes import Command, anonymous_bytes, output_of
from random_checkpoint import TEMPLATE, write_weightless_vision_checkpoint
from server import Server, serve
from traffic import CONTEXT, Traffic

WAVES = 5
WARM_WAVES = 2  # These fill the caches and take the heap to its height.
MOST_GROWTH = 0.1  # Of the memory, after them.
PATIENCE_SECONDS = 600
SETTLE_SECONDS = 30
IDLE_SECONDS = 2  # An idle server returns its free heap.
DRAINED_STREAMS = 8
SHOWN_FAILURES = 10
TOOLS_TEMPLATE = "{% for tool in tools or [] %}{{ tool.function.name }} {% endfor %}"
IDLE_GAUGES = [
    "vllm:num_requests_running",
    "vllm:num_requests_waiting",
    "vllm:kv_cache_usage_perc",
    "vlmc:pool_rows_in_use",
]
# A soak that reached none of these has proved nothing about them.
EXERCISED_COUNTERS = ["vllm:num_preemptions_total", "vllm:prefix_cache_hits_total", "vllm:mm_cache_hits_total"]
# Abseil's headers poison a table's free slots, and its prebuilt libraries fill them without undoing that.
SANITIZER_OPTIONS = {"ASAN_OPTIONS": "allow_user_poisoning=0", "TSAN_OPTIONS": "halt_on_error=1"}


def server_command(scratch: Path, args: argparse.Namespace) -> Command:
    """In f32, greedy text does not depend on the batch. The KV cache holds two full contexts, so it runs out."""
    folder, plan = scratch / "checkpoint", scratch / "soak.plan"
    write_weightless_vision_checkpoint(folder, TINY, TINY_TOWER, "int4")
    settings = {"eos_token": "<|im_end|>", "chat_template": TOOLS_TEMPLATE + TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    sizes = f"--max-model-len {CONTEXT} --max-num-seqs 32 --max-num-batched-tokens 256 --max-pixels 25088"
    flags = f"--target cpu --dtype f32 --load-format dummy {sizes}"
    output_of([args.vlmc, "compile", folder, "-o", plan, *flags.split()], PATIENCE_SECONDS)
    kv_bytes = 2 * CONTEXT * TINY.layers * 2 * TINY.kv_heads * TINY.head_dim * 4
    limits = f"--kv-cache-memory-bytes {kv_bytes} --max-queued-requests {max(32, args.connections // 2)}"
    return [args.vlmrun, plan, *f"--async-scheduling --threads 2 --tool-call-parser hermes {limits}".split()]


class Soak:
    def __init__(self, server: Server, args: argparse.Namespace) -> None:
        self._server = server
        self._traffic = Traffic(args.seed)
        self._clients = Clients(server.port, PATIENCE_SECONDS)
        self._args = args
        self._idle_files = self._open_files()

    @property
    def failures(self) -> list[str]:
        return self._clients.failures

    def run(self) -> None:
        asyncio.run(self._clients.run(self._traffic.canaries(), 1))
        self._clients.passed.clear()
        memory = []
        for wave in range(WAVES):
            if self.failures:
                return
            memory.append(self._wave(len(range(wave, self._args.requests, WAVES))))
        print("Passed:", ", ".join(f"{count} {kind}" for kind, count in sorted(self._clients.passed.items())))

        metrics = self._server.metrics(PATIENCE_SECONDS)
        counts = {"429s": self._clients.overloads} | {name: int(metrics[name]) for name in EXERCISED_COUNTERS}
        print("Reached:", ", ".join(f"{count} {name}" for name, count in counts.items()))
        self.failures.extend(f"there were no {name}; use more requests" for name, count in counts.items() if not count)
        growth = memory[-1] / max(memory[:WARM_WAVES]) - 1
        if not self._args.sanitize and growth > MOST_GROWTH:  # A sanitizer holds on to freed memory.
            self.failures.append(f"memory grew by {growth:.0%} after wave {WARM_WAVES}")

    def drain(self) -> None:
        """Sends SIGTERM once some long streams have all begun. Each must run to its end."""
        begun = iter(range(1, DRAINED_STREAMS + 1))

        def on_head() -> None:
            if next(begun) == DRAINED_STREAMS:
                self._server.terminate()

        calls = [self._traffic.long_stream() for _ in range(DRAINED_STREAMS)]
        asyncio.run(self._clients.run(calls, DRAINED_STREAMS, on_head))
        if next(begun, None):
            self._server.terminate()

    def _wave(self, requests: int) -> int:
        """Returns the server's memory once it is idle again."""
        calls, start = [self._traffic.call() for _ in range(requests)], time.monotonic()
        asyncio.run(self._clients.run(calls, self._args.connections))
        deadline = time.monotonic() + SETTLE_SECONDS
        while (held := self._still_held()) and time.monotonic() < deadline:
            time.sleep(0.1)
        if held:
            self.failures.append(f"with no client left, the server holds {held}")
        self._server.get("/health", PATIENCE_SECONDS)
        done, seconds = self._clients.passed.total(), time.monotonic() - start
        time.sleep(IDLE_SECONDS)
        memory = anonymous_bytes(self._server.pid) or 0
        print(f"{done:6} passed, {len(self.failures)} failed, {seconds:5.1f} s, {memory / 2**20:6.1f} MiB", flush=True)
        return memory

    def _open_files(self) -> int:
        return len(list(Path(f"/proc/{self._server.pid}/fd").iterdir()))

    def _still_held(self) -> dict[str, float]:
        held: dict[str, float] = {"files": max(0, self._open_files() - self._idle_files)}
        metrics = self._server.metrics(PATIENCE_SECONDS)
        held |= {name: metrics[name] for name in IDLE_GAUGES}
        return {name: value for name, value in held.items() if value}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="./dev soak", description=__doc__, allow_abbrev=False)
    parser.add_argument("--vlmc", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--vlmrun", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--sanitize", choices=["address", "thread"], help="build vlmrun with this sanitizer")
    parser.add_argument("--requests", type=int, help="default: 10000, or 1500 with a sanitizer")
    parser.add_argument("--connections", type=int, help="default: 1000, or 200 with a sanitizer")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    args.requests = args.requests or (1500 if args.sanitize else 10000)
    args.connections = args.connections or (200 if args.sanitize else 1000)
    return args


def main() -> int:
    args = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # Unwind, to end the server.
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    failures: list[str] = []
    ending = []
    with tempfile.TemporaryDirectory(prefix="vlmc-soak-") as scratch:
        try:
            with serve(server_command(Path(scratch), args), WAVES * PATIENCE_SECONDS, SANITIZER_OPTIONS) as server:
                soak = Soak(server, args)
                failures = soak.failures
                soak.run()
                soak.drain()
        except RuntimeError as error:
            ending.append(str(error))
    for failure in failures[:SHOWN_FAILURES] + ending:
        print(failure)
    print(f"The soak failed in {len(failures + ending)} ways" if failures or ending else "The soak passed")
    return int(bool(failures or ending))


if __name__ == "__main__":
    sys.exit(main())
