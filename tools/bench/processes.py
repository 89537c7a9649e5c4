"""Runs and times child processes, each under a timeout."""

import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

Command = Sequence[str | Path]


@contextmanager
def child(
    command: Command, timeout: float, variables: Mapping[str, str] | None = None, logs_to_stdout: bool = False
) -> Iterator[tuple[int, IO[bytes]]]:
    """Yields the process id and its stdout. On leaving, waits for it, and raises with its stderr if it failed."""
    environment = {**os.environ, **(variables or {})}
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if logs_to_stdout else log,
            env=environment,
            process_group=0,
        ) as process,
    ):

        def kill() -> None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)

        timer = threading.Timer(timeout, kill)
        deadline = time.monotonic() + timeout
        timer.start()
        try:
            assert process.stdout is not None
            yield process.pid, process.stdout
            process.communicate()
        finally:
            timer.cancel()
            if process.poll() is None:
                kill()
        if process.returncode != 0:
            log.seek(0)
            end = f"ran past {timeout:g} s" if time.monotonic() >= deadline else f"exited with {process.returncode}"
            raise RuntimeError(f"{Path(command[0]).name} {end}: {log.read()[-1500:].decode(errors='replace').strip()}")


def output_of(command: Command, timeout: float) -> str:
    with child(command, timeout) as (_, stdout):
        return stdout.read().decode()


def ms_to_first_byte(command: Command, timeout: float) -> float:
    start = time.perf_counter()
    with child(command, timeout) as (_, stdout):
        stdout.read(1)
        return (time.perf_counter() - start) * 1e3


def anonymous_bytes(pid: int) -> int | None:
    """None once the process has exited."""
    found = re.search(r"RssAnon:\s+(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 if found else None


def ms_and_peak_heap(command: Command, timeout: float, variables: Mapping[str, str]) -> tuple[float, int | None]:
    """Wall time, and the most anonymous memory seen in bytes. The kernel's own peak would count mapped files too."""
    start = time.perf_counter()
    samples = []
    with child(command, timeout, variables) as (pid, _):
        while os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None:
            if size := anonymous_bytes(pid):
                samples.append(size)
            time.sleep(0.005)
    return (time.perf_counter() - start) * 1e3, max(samples, default=None)
