"""Runs `vlmrun` as a server for a test."""

import contextlib
import dataclasses
import re
import subprocess

import httpx


@dataclasses.dataclass
class Server:
    process: subprocess.Popen
    url: str
    http: httpx.Client
    log: str  # What it wrote before it began to serve.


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
            with httpx.Client(base_url=address[1], timeout=120, trust_env=False) as http:
                yield Server(process, address[1], http, log)
            process.terminate()
            assert process.wait(timeout=60) == 0, process.stderr.read()
        finally:
            process.kill()
