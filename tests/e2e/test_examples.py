"""Runs the examples as their headers say to."""

import json
import os
import socket
import subprocess
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def answer_of(bin_dir, tmp_path):
    def run(name, *arguments):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        environment = {**os.environ, "PATH": f"{bin_dir}:{os.environ['PATH']}", "PORT": str(port)}
        reply = subprocess.check_output([EXAMPLES / name, *arguments], env=environment, cwd=tmp_path, timeout=600)
        return json.loads(reply)["choices"][0]["message"]["content"]

    return run


def test_serve_and_ask(answer_of):
    assert "Paris" in answer_of("serve_and_ask.sh")


def test_ask_about_image(answer_of, photographs):
    assert "earth" in answer_of("ask_about_image.sh", photographs / "earth.gif").lower()
