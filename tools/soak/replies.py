"""Checks responses. A check raises `Unexpected`, or whatever a body of another shape leads to."""

import json
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from connection import Response


class Unexpected(Exception):
    pass


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise Unexpected(problem)


def expect_status(response: Response, status: int) -> None:
    expect(response.status == status, f"expected {status}, found {response.status}: {response.body[:300]!r}")
    if status >= 400:
        expect(json.loads(response.body)["error"]["message"], "the error has no message")


@dataclass
class Choice:
    text: str = ""
    arguments: str = ""  # Of its first tool call.
    finish: str | None = None


def read_choices(body: dict[str, Any], response: Response) -> list[Choice]:
    """Joins up a reply, streamed or not, and checks its counts against the request's body."""
    expect_status(response, 200)
    events = response.events() if body.get("stream") else [json.loads(response.body)]
    choices: dict[int, Choice] = defaultdict(Choice)
    for event in events:
        expect("error" not in event, f"the stream failed: {event}")
        for piece in event["choices"]:
            choice, message = choices[piece["index"]], piece.get("delta") or piece.get("message") or {}
            expect(choice.finish is None, "a choice went on after its end")
            choice.text += piece.get("text") or message.get("content") or ""
            for position, call in enumerate(message.get("tool_calls") or []):
                if call.get("index", position) == 0:
                    choice.arguments += call["function"].get("arguments") or ""
            choice.finish = piece["finish_reason"]
    count = body.get("n", 1)
    expect(sorted(choices) == list(range(count)), f"expected {count} choices, found {sorted(choices)}")
    expect(all(choice.finish for choice in choices.values()), "a choice has no finish_reason")
    tokens, most = events[-1]["usage"]["completion_tokens"], count * body["max_tokens"]
    exact = all(choice.finish == "length" for choice in choices.values())
    expect(tokens == most if exact else count <= tokens <= most, f"{tokens} tokens for a limit of {most}")
    return [choices[index] for index in range(count)]
