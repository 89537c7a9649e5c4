"""An HTTP connection that can also send what a client library would not, and hang up at any point."""

import asyncio
import json
import re
import socket
import struct
from dataclasses import dataclass
from typing import Any

from server import HOST


def http_request(path: str, body: bytes | None = None, headers: str = "") -> bytes:
    if body is None:
        return f"GET {path} HTTP/1.1\r\nHost: {HOST}\r\n{headers}\r\n".encode()
    return f"POST {path} HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n{headers}\r\n".encode() + body


@dataclass
class Response:
    status: int
    headers: dict[str, str]
    body: bytes = b""

    def events(self) -> list[Any]:
        """Raises unless the stream is whole."""
        *events, last = re.findall(rb"data: (.*)\n\n", self.body) or [b""]
        if last != b"[DONE]":
            raise ValueError(f"the stream ends with {last[:200]!r}")
        return [json.loads(event) for event in events]


class Connection:
    """Connects when it is first written to, and again after it has closed."""

    def __init__(self, port: int) -> None:
        self._port = port
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    async def send(self, data: bytes) -> None:
        self._streams = self._streams or await asyncio.open_connection(HOST, self._port)
        self._streams[1].write(data)
        await self._streams[1].drain()

    @property
    def _reader(self) -> asyncio.StreamReader:
        assert self._streams is not None
        return self._streams[0]

    async def read_head(self) -> Response:
        status, *lines = (await self._reader.readuntil(b"\r\n\r\n")).decode().strip().lower().split("\r\n")
        return Response(int(status.split()[1]), dict(line.split(": ", 1) for line in lines))

    async def read_body(self, response: Response) -> Response:
        if response.headers.get("transfer-encoding") == "chunked":
            chunks = []
            while size := int(await self._reader.readline(), 16):
                chunks.append((await self._reader.readexactly(size + 2))[:-2])
            await self._reader.readline()
            response.body = b"".join(chunks)
        else:
            response.body = await self._reader.readexactly(int(response.headers["content-length"]))
        if response.headers.get("connection") == "close":
            self.close()
        return response

    def close(self, reset: bool = False) -> None:
        if self._streams is None:
            return
        writer, self._streams = self._streams[1], None
        if reset and not writer.is_closing():
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        writer.transport.abort()
