"""Sends calls over many connections at once, and keeps the score."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator

from connection import Connection
from replies import Unexpected, expect_status
from traffic import Call


class Clients:
    def __init__(self, port: int, patience: float) -> None:
        self._port = port
        self._patience = patience  # Seconds for a call, with its retries.
        self.passed: Counter[str] = Counter()
        self.overloads = 0
        self.failures: list[str] = []

    async def run(self, calls: list[Call], connections: int, on_head: Callable[[], None] = lambda: None) -> None:
        queue = iter(calls)
        await asyncio.gather(*(self._work(queue, on_head) for _ in range(connections)))

    async def _work(self, queue: Iterator[Call], on_head: Callable[[], None]) -> None:
        connection = Connection(self._port)
        for call in queue:
            try:
                await asyncio.wait_for(self._make(call, connection, on_head), self._patience)
                self.passed[call.kind] += 1
            except (Unexpected, OSError, EOFError, ValueError, LookupError, TypeError) as error:
                self.failures.append(f"{call.kind}: {error!r}\n    sent {call.data[:40]!r}...{call.data[-300:]!r}")
                connection.close()
        connection.close()

    async def _make(self, call: Call, connection: Connection, on_head: Callable[[], None]) -> None:
        while True:
            await connection.send(call.data)
            if call.hang_up and call.hang_up.after == "sending":
                break
            response = await connection.read_head()
            if response.status == 429:
                expect_status(await connection.read_body(response), 429)
                self.overloads += 1
                await asyncio.sleep(int(response.headers["retry-after"]))
            elif call.hang_up and response.status == 200:
                break
            else:
                on_head()
                call.check(await connection.read_body(response))
                return
        await asyncio.sleep(call.hang_up.delay)
        connection.close(call.hang_up.reset)
