"""Makes up the soak's requests, each with what must come of it. The same seed gives the same requests."""

import base64
import json
import random
import re
import string
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

from connection import Response, http_request
from first_token import Visual
from pictures import page, photo
from replies import Choice, expect, expect_status, read_choices

CONTEXT = 1024
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
CANARIES = 12
CITIES = ["Oslo", "Zürich"]
SCHEMA_VALUES = [{"city": city, "warm": warm} for city in CITIES for warm in (False, True)]
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": CITIES}, "warm": {"type": "boolean"}},
    "required": ["city", "warm"],
    "additionalProperties": False,
}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("weather", "news")]
Body = dict[str, Any]


@dataclass(frozen=True)
class HangUp:
    after: Literal["sending", "first-event"]
    delay: float
    reset: bool


@dataclass(frozen=True)
class Call:
    kind: str
    data: bytes
    check: Callable[[Response], object]
    hang_up: HangUp | None = None


def generation(kind: str, body: Body, check: Callable[[Choice], object] = lambda _: None) -> Call:
    data = http_request(CHAT if "messages" in body else COMPLETIONS, json.dumps(body).encode())
    return Call(kind, data, lambda response: [check(choice) for choice in read_choices(body, response)])


def streamed(body: Body) -> Body:
    return body | {"stream": True, "stream_options": {"include_usage": True}}


def user_says(content: object) -> Body:
    return {"messages": [{"role": "user", "content": content}]}


def image_part(url: str) -> Body:
    return {"type": "image_url", "image_url": {"url": url}}


def follows_schema(choice: Choice, text: str) -> None:
    if choice.finish != "length":  # Random weights may spend all their tokens on white space.
        expect(json.loads(text) in SCHEMA_VALUES, f"{text!r} is not of the schema")


class Traffic:
    def __init__(self, seed: int) -> None:
        self._random = random.Random(seed)
        self._prefixes = [self._text(100, 200) for _ in range(8)]
        self._familiar_pictures = [self._new_picture() for _ in range(8)]
        contents = [self._image_content() if index % 2 else self._prompt() for index in range(CANARIES)]
        self._canaries = [user_says(content) | {"max_tokens": 32, "temperature": 0} for content in contents]
        self._canary_texts: dict[int, str] = {}

    def canaries(self) -> list[Call]:
        """Greedy requests to answer alone first. They come again among the rest, and must get the same text."""
        return [self._canary(index) for index in range(CANARIES)]

    def long_stream(self) -> Call:
        body = user_says(self._text(1, 20)) | {"max_tokens": 400, "ignore_eos": True, "return_token_ids": True}
        return generation("drain", streamed(body))

    def call(self) -> Call:
        shares: dict[Callable[[], Call], int] = {
            self._chat: 20,
            self._completion: 12,
            self._image: 15,
            self._grammar: 8,
            self._tools: 6,
            lambda: self._canary(self._random.randrange(CANARIES)): 8,
            self._disconnect: 16,
            self._malformed: 11,
            self._probe: 4,
        }
        return self._random.choices(list(shares), list(shares.values()))[0]()

    def _text(self, least: int, most: int) -> str:
        return "".join(
            self._random.choices(string.ascii_lowercase * 2 + "    \né水", k=self._random.randint(least, most))
        )

    def _prompt(self) -> str:
        return self._random.choice(["", self._random.choice(self._prefixes)]) + self._text(1, 100)

    def _new_picture(self) -> Body:
        size = (self._random.choice([30, 84, 150, 300]), self._random.choice([60, 112, 200]))
        visual = self._random.choices([Visual(size), Visual(size, page), Visual((56, 56), frames=4)], [6, 2, 1])[0]
        return visual.part(self._random.randrange(1 << 20))

    def _image_content(self) -> list[Body]:
        pictures = [
            self._new_picture() if self._random.random() < 0.5 else self._random.choice(self._familiar_pictures)
            for _ in range(self._random.choice([1, 1, 1, 3]))
        ]
        return [*pictures, {"type": "text", "text": self._text(1, 60)}]

    def _sometimes(self, body: Body, *options: Body) -> Body:
        for option in options:
            if self._random.random() < 0.15:
                body = body | option
        return body

    def _scheduled(self, body: Body) -> Body:
        """Adds the fields that suit any request."""
        pick = self._random
        body = self._sometimes(body, {"priority": pick.randint(-2, 2)}, {"cache_salt": pick.choice("ab")})
        return streamed(body) if pick.random() < 0.5 else body

    def _sampled(self, body: Body) -> Body:
        pick = self._random
        body = body | {"max_tokens": pick.choice([1, 8, 16, 32, 100]), "seed": pick.randrange(1 << 30)}
        options: list[Body] = [
            {"n": pick.randint(2, 4)},
            {"temperature": 0},
            {"top_p": 0.8, "top_k": 20, "min_p": 0.01},
            {"repetition_penalty": 1.2, "frequency_penalty": 0.5, "logit_bias": {"7": 5}},
            {"stop": ["a", "zz"], "min_tokens": 1},
            {"ignore_eos": True},
            {"no_repeat_ngram_size": 3},
            {"logprobs": True, "top_logprobs": 2} if "messages" in body else {"logprobs": 2},
        ]
        return self._scheduled(self._sometimes(body, *options))

    def _chat(self) -> Call:
        return generation("chat", self._sampled(user_says(self._prompt())))

    def _completion(self) -> Call:
        ids = self._random.choices(range(1000), k=self._random.randint(1, 400))
        body = self._sampled({"prompt": self._random.choice([self._prompt(), ids])})
        return generation("completion", self._sometimes(body, {"echo": True, "logprobs": 1}))

    def _image(self) -> Call:
        return generation("image", self._sampled(user_says(self._image_content())))

    def _canary(self, index: int) -> Call:
        def check(choice: Choice) -> None:
            alone = self._canary_texts.setdefault(index, choice.text)
            expect(choice.text == alone, f"canary {index} said {choice.text!r}, and alone {alone!r}")

        return generation("canary", self._scheduled(self._canaries[index]), check)

    def _constrained(self, fields: Body) -> Body:
        body = user_says(self._prompt()) | {"max_tokens": 100, "seed": self._random.randrange(1 << 30), **fields}
        return self._scheduled(self._sometimes(body, {"n": 2}))

    def _grammar(self) -> Call:
        if self._random.random() < 0.4:
            schema = {"response_format": {"type": "json_schema", "json_schema": {"name": "w", "schema": SCHEMA}}}
            return generation("grammar", self._constrained(schema), lambda choice: follows_schema(choice, choice.text))
        pattern = f"[a-f]{{{self._random.randint(1, 12)}}}-[0-9]{{2}}"
        body = self._constrained({"structured_outputs": {"regex": pattern}})
        return generation("grammar", body, lambda c: expect(re.fullmatch(pattern, c.text), f"{c.text!r} is no match"))

    def _tools(self) -> Call:
        choice = self._random.choice(["auto", "required", {"type": "function", "function": {"name": "news"}}])
        body = self._constrained({"tools": TOOLS, "tool_choice": choice, "parallel_tool_calls": False})
        if choice == "auto":
            return generation("tools", body)
        return generation("tools", body, lambda reply: follows_schema(reply, reply.arguments))

    def _disconnect(self) -> Call:
        """While it is sent, parsed, queued, read or answered."""
        pick = self._random
        body = user_says(pick.choice([self._prompt, self._image_content])()) | {"max_tokens": 300, "ignore_eos": True}
        body = self._sometimes(body, {"n": 3}, {"structured_outputs": {"regex": "[a-z]{900}"}, "ignore_eos": False})
        hang_up = HangUp("sending", pick.choice([0, 0.001, 0.01, 0.1, 1]), reset=pick.random() < 0.5)
        stage = pick.choice(["header", "body", "waiting", "waiting", "streaming", "streaming"])
        if stage == "streaming":
            body, hang_up = streamed(body), replace(hang_up, after="first-event", delay=hang_up.delay / 10)
        call = generation(f"disconnect-{stage}", self._scheduled(body))
        cut = {"header": pick.randrange(40), "body": len(call.data) - pick.randint(1, 50)}.get(stage)
        return replace(call, data=call.data[:cut], hang_up=hang_up)

    def _malformed(self) -> Call:
        pick = self._random
        good = user_says(self._prompt()) | {"max_tokens": 8}
        text, jpeg = json.dumps(good).encode(), photo((84, 60), 0)
        fields: list[Body] = [
            {"messages": pick.choice([[], "hello", [{"role": "user", "content": 5}]])},
            {"temperature": pick.choice([-1, "hot", [1]])},
            {"max_tokens": pick.choice([-1, 10 * CONTEXT, 1e30])},
            {"n": pick.choice([0, 1 << 20])},
            {"logit_bias": {"99999999": 1}},
            {"structured_outputs": {"regex": "(["}},
            {"tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "absent"}}},
            user_says("7" * 2 * CONTEXT),
            user_says([image_part("data:image/png;base64,@@@@")]),
            user_says([image_part("data:image/jpeg;base64," + base64.b64encode(jpeg[: pick.randrange(100)]).decode())]),
        ]
        bodies = [text[: pick.randrange(len(text))], b"\xff" + pick.randbytes(100), b"[" * 1000]
        bodies += [json.dumps(good | field).encode() for field in fields]
        cases = [
            *((http_request(CHAT, body), 400) for body in bodies),
            (http_request(CHAT, json.dumps(good | {"model": "absent"}).encode()), 404),
            (http_request("/absent"), 404),
            (http_request(CHAT), 405),
            (http_request(CHAT, headers=f"Content-Length: {1 << 40}\r\n"), 413),
            (http_request(CHAT, text, f"X-Padding: {'x' * 20000}\r\n"), 431),
            (b"\x16\x03\x01 not HTTP\r\n\r\n", 400),
        ]
        data, status = pick.choice(cases)
        return Call("malformed", data, partial(expect_status, status=status))

    def _probe(self) -> Call:
        requests = [http_request(path) for path in ("/", "/health", "/metrics", "/version", "/v1/models")]
        requests.append(http_request("/tokenize", json.dumps({"prompt": self._prompt()}).encode()))
        return Call("probe", self._random.choice(requests), partial(expect_status, status=200))
