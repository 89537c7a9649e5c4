"""Runs `vlmrun` as a server for a test."""

import base64
import contextlib
import dataclasses
import queue
import re
import subprocess
import threading

import httpx


@dataclasses.dataclass
class Server:
    process: subprocess.Popen
    url: str
    http: httpx.Client
    log: str  # What it wrote before it began to serve.
    later_lines: queue.SimpleQueue

    def log_line(self, request_id):
        lines = iter(lambda: self.later_lines.get(timeout=60), None)
        return next(line for line in lines if line.startswith(f"{request_id}: "))


def data_url(content):
    return "data:application/octet-stream;base64," + base64.b64encode(content).decode()


def image_part(source, **fields):
    """`source` is a URL, or a file's content."""
    return {
        "type": "image_url",
        "image_url": {"url": source if isinstance(source, str) else data_url(source), **fields},
    }


@contextlib.contextmanager
def serve(bin_dir, plan, *flags, env=None):
    command = [bin_dir / "vlmrun", plan, "--port", "0", *map(str, flags)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=env) as process:
        try:
            log = ""
            while not (address := re.search(r"^Serving .* on (http://\S+)$", log, re.MULTILINE)):
                line = process.stderr.readline()
                assert line, f"vlmrun ended before serving:\n{log}"
                log += line
            # A full pipe would block the server.
            lines = queue.SimpleQueue()
            reader = threading.Thread(target=lambda: [lines.put(line) for line in process.stderr], daemon=True)
            reader.start()
            with httpx.Client(base_url=address[1], timeout=120, trust_env=False) as http:
                yield Server(process, address[1], http, log, lines)
            process.terminate()
            reader.join(timeout=60)
            assert process.wait(timeout=60) == 0, "".join(lines.get() for _ in range(lines.qsize()))
        finally:
            process.kill()
