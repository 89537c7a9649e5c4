"""Runs the examples as their headers say to."""

import json
import os
import socket
import subprocess
from pathlib import Path

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_serve_and_ask(bin_dir, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {**os.environ, "PATH": f"{bin_dir}:{os.environ['PATH']}", "PORT": str(port)}
    reply = subprocess.check_output([EXAMPLES / "serve_and_ask.sh"], env=environment, cwd=tmp_path, timeout=600)
    assert "Paris" in json.loads(reply)["choices"][0]["message"]["content"]
