"""Reads hundreds of streamed replies on one thread, and notes when each token comes.

An event costs one `recv` and one search of its bytes. Nothing is parsed until a reply has ended.
"""

import json
import re
import select
import socket
import time
from collections.abc import Callable
from typing import Any

from server import HOST

TOKEN_MARK = b'"token_ids"'  # With `return_token_ids`, even a token that has no text is an event.
READ_BYTES = 1 << 16


class Stream:
    """One chat request, on a connection of its own. Times are those of `time.perf_counter`."""

    def __init__(self, port: int, body: bytes) -> None:
        self.started = time.perf_counter()
        self.token_times: list[float] = []
        self.ended = False
        self.socket = socket.create_connection((HOST, port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket.setblocking(False)
        head = (
            f"POST /v1/chat/completions HTTP/1.1\r\nHost: {HOST}\r\nConnection: close\r\n"
            f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
        )
        self._unsent = memoryview(head.encode() + body)
        self._received = bytearray()

    def send(self) -> bool:
        """Sends a piece small enough not to delay the other streams. Returns whether that was the last."""
        self._unsent = self._unsent[self.socket.send(self._unsent[: 4 * READ_BYTES]) :]
        return not self._unsent

    def receive(self) -> None:
        data = self.socket.recv(READ_BYTES)
        unsearched = max(0, len(self._received) - len(TOKEN_MARK) + 1)
        self._received += data
        self.token_times += [time.perf_counter()] * self._received.count(TOKEN_MARK, unsearched)
        if not data:
            self.ended = True
            if b"data: [DONE]" not in self._received[-64:] or b'"error":' in self._received:
                raise RuntimeError(f"a request failed: {self._received[-600:].decode(errors='replace')!r}")

    def field(self, name: str) -> Any:
        """Its value in the first event that has one."""
        for event in re.findall(rb"data: (\{.*)", self._received):
            if value := json.loads(event).get(name):
                return value
        raise RuntimeError(f"the reply has no {name}")

    @property
    def first_token_ms(self) -> float:
        return (self.token_times[0] - self.started) * 1e3


class Client:
    def __init__(self, port: int, timeout: float) -> None:
        self._port = port
        self._timeout = timeout
        self._deadline = time.monotonic() + timeout
        self._poller = select.epoll()
        self._streams: dict[int, Stream] = {}

    @property
    def open_streams(self) -> int:
        return len(self._streams)

    def start(self, body: bytes) -> Stream:
        stream = Stream(self._port, body)
        self._streams[stream.socket.fileno()] = stream
        self._poller.register(stream.socket, select.EPOLLIN if stream.send() else select.EPOLLOUT)
        return stream

    def drop(self, stream: Stream) -> None:
        """Disconnects, which cancels the request."""
        del self._streams[stream.socket.fileno()]
        self._poller.unregister(stream.socket)
        stream.socket.close()

    def run_until(self, done: Callable[[], object]) -> None:
        while not done():
            left = self._deadline - time.monotonic()
            if left <= 0:
                raise TimeoutError(f"ran past {self._timeout:g} s with {self.open_streams} streams open")
            for descriptor, events in self._poller.poll(left):
                stream = self._streams[descriptor]
                if events != select.EPOLLOUT:
                    stream.receive()
                    if stream.ended:
                        self.drop(stream)
                elif stream.send():
                    self._poller.modify(descriptor, select.EPOLLIN)

    def complete(self, body: bytes) -> Stream:
        stream = self.start(body)
        self.run_until(lambda: stream.ended)
        return stream

    def complete_all(self, bodies: list[bytes], at_once: int) -> list[Stream]:
        streams = []
        for body in bodies:
            self.run_until(lambda: self.open_streams < at_once)
            streams.append(self.start(body))
        self.run_until(lambda: self.open_streams == 0)
        return streams

    def close(self) -> None:
        for stream in list(self._streams.values()):
            self.drop(stream)
        self._poller.close()
