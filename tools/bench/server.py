"""Runs vlmrun as a server on loopback, and reads its log and its metrics."""

import json
import os
import re
import signal
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import IO, Any

from processes import Command, child

HOST = "127.0.0.1"
SERVING_LINE = r"^Serving .*:(\d+)$"
REQUEST_LINE = rb"; ms: "
KEPT_LOG_LINES = 200


def read_log_through(log: IO[bytes], pattern: str) -> str:
    """Returns the pattern's group, from the next line that has it."""
    skipped = ""
    for line in map(bytes.decode, log):
        if found := re.search(pattern, line):
            return found[1]
        skipped += line
    raise RuntimeError(f"vlmrun ended early: {skipped[-1500:].strip()}")


@dataclass(frozen=True)
class Server:
    pid: int
    port: int

    def get(self, path: str, timeout: float = 10) -> str:
        return self._request("GET", path, None, timeout)

    def post(self, path: str, body: object, timeout: float) -> Any:
        return json.loads(self._request("POST", path, json.dumps(body), timeout))

    def _request(self, method: str, path: str, sent: str | None, timeout: float) -> str:
        with closing(HTTPConnection(HOST, self.port, timeout=timeout)) as connection:
            connection.request(method, path, sent)
            response = connection.getresponse()
            body = response.read().decode()
        if response.status != 200:
            raise RuntimeError(f"{path} answered {response.status}: {body}")
        return body

    def metrics(self, timeout: float = 10) -> dict[str, float]:
        """Each metric, summed over its labels."""
        totals: dict[str, float] = {}
        for name, value in re.findall(r"^([\w:]+)(?:\{.*\})? (\S+)$", self.get("/metrics", timeout), re.MULTILINE):
            totals[name] = totals.get(name, 0) + float(value)
        return totals

    def terminate(self) -> None:
        os.kill(self.pid, signal.SIGTERM)


@contextmanager
def serve(vlmrun: Command, timeout: float, variables: Mapping[str, str] | None = None) -> Iterator[Server]:
    """The caller ends it with `terminate`. Raises, with the end of the log, unless it then exits with 0."""
    lines: deque[bytes] = deque(maxlen=KEPT_LOG_LINES)

    def keep_notable(descriptor: int) -> None:
        with open(descriptor, "rb") as log:
            lines.extend(line for line in log if not re.search(REQUEST_LINE, line))

    command = [*vlmrun, "--host", HOST, "--port", "0"]
    reader = None
    try:
        with child(command, timeout, variables, logs_to_stdout=True) as (pid, log):
            port = int(read_log_through(log, SERVING_LINE))
            # A full pipe would block the server.
            reader = threading.Thread(target=keep_notable, args=[os.dup(log.fileno())], daemon=True)
            reader.start()
            yield Server(pid, port)
            reader.join()
    except (RuntimeError, OSError, HTTPException) as error:
        if reader:
            reader.join()
        notable = b"".join(lines)
        raise RuntimeError(f"{error}\n{notable.decode(errors='replace')}".strip()) from error
