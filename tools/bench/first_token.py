"""Times streamed chat requests with an image or a video, from the first byte sent to the first token received."""

import base64
import json
import os
import re
import signal
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection, HTTPException
from typing import IO, Any

from pictures import Size, photo
from processes import Command, child
from server import HOST, SERVING_LINE, read_log_through
from shapes import TEXT_TOKENS

WARM_UP_RUNS = 2


@dataclass(frozen=True)
class Visual:
    size: Size
    draw: Callable[[Size, int], bytes] = photo
    frames: int | None = None
    runs: int = 5

    def part(self, seed: int) -> dict[str, Any]:
        count = self.frames or 1
        files = [base64.b64encode(self.draw(self.size, seed * count + frame)).decode() for frame in range(count)]
        if self.frames:
            return {"type": "video_url", "video_url": {"url": "data:video/jpeg;base64," + ",".join(files)}}
        return {"type": "image_url", "image_url": {"url": "data:image/*;base64," + files[0]}}


def chat_body(parts: list[dict[str, Any]], digits: str, max_tokens: int | None = 2) -> bytes:
    """Each digit is one token."""
    message = {"role": "user", "content": [*parts, {"type": "text", "text": digits}]}
    streaming = {"stream": True, "stream_options": {"include_usage": True}, "return_token_ids": True}
    return json.dumps(
        {"messages": [message], "max_tokens": max_tokens, "ignore_eos": True, "temperature": 0, **streaming}
    ).encode()


@dataclass(frozen=True)
class Run:
    ms: float
    stages_ms: dict[str, float]
    prompt_tokens: int
    media: dict[str, Any]


def ask(connection: HTTPConnection, log: IO[bytes], body: bytes) -> Run:
    start = time.perf_counter()
    connection.request("POST", "/v1/chat/completions", body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    stream = response.readline()
    ms = (time.perf_counter() - start) * 1e3
    stream += response.read()
    if response.status != 200 or b'"error"' in stream:
        raise RuntimeError(f"the server answered {response.status}: {stream[-1500:].decode()}")
    first, *_, last = (json.loads(event) for event in re.findall(rb"data: (\{.*)", stream))
    stages = dict(map(str.split, read_log_through(log, r"; ms: (.*)").split(", ")))
    del stages["generate"]
    times = {name: float(value) for name, value in stages.items()}
    return Run(ms, times, last["usage"]["prompt_tokens"], first["media"][0])


def time_first_token(vlmrun: Command, visual: Visual, timeout: float) -> dict[str, Any]:
    """Medians, of the whole and of the stages in the server's log. No two requests have the same pixels."""
    with ThreadPoolExecutor() as pool:
        probe, *parts = [visual.part(0), *pool.map(visual.part, range(1, 1 + WARM_UP_RUNS + visual.runs))]
    with child([*vlmrun, "--port", "0"], timeout, logs_to_stdout=True) as (pid, log):
        port = int(read_log_through(log, SERVING_LINE))
        with closing(HTTPConnection(HOST, port, timeout=timeout)) as connection:
            try:
                bare = ask(connection, log, chat_body([probe], ""))
                digits = TEXT_TOKENS - (bare.prompt_tokens - bare.media["tokens"])
                bodies = [chat_body([part], "7" * digits) for part in parts]
                runs = [ask(connection, log, body) for body in bodies][WARM_UP_RUNS:]
            except HTTPException as error:
                raise RuntimeError(f"the response broke off: {error!r}") from error
        os.kill(pid, signal.SIGTERM)
    return {
        "ms": round(statistics.median(run.ms for run in runs), 2),
        "stages_ms": {name: statistics.median(run.stages_ms[name] for run in runs) for name in bare.stages_ms},
        "prompt_tokens": runs[-1].prompt_tokens,
        "processed_size": "{width}x{height}".format(**bare.media["processed_size"]),
        "body_bytes": len(bodies[-1]),
        "runs_ms": [round(run.ms, 2) for run in runs],
    }
