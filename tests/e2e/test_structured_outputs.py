"""A random model would write anything, so only the constraint can make its replies valid."""

import datetime
import enum
import json
import re
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Literal

import jsonschema
import openai
import pydantic
import pytest
from tiny_api_model import POISON
from tiny_api_model import tiny as tiny

# The bias towards closing marks keeps replies short.
CLOSERS = '"]}'
RANDOM = {"temperature": 1, "seed": 1, "n": 8}


class Colour(enum.StrEnum):
    RED = "red"
    GREEN = "grün"


class Cat(pydantic.BaseModel):
    kind: Literal["cat"]
    lives: int = pydantic.Field(ge=1, le=9)


class Dog(pydantic.BaseModel):
    kind: Literal["dog"]
    tag: str = pydantic.Field(pattern=r"^[A-Z]{2}\d{3}$")


class Owner(pydantic.BaseModel):
    name: str = pydantic.Field(min_length=1, max_length=6)
    born: datetime.date
    colour: Colour | None
    pets: list[Annotated[Cat | Dog, pydantic.Field(discriminator="kind")]] = pydantic.Field(min_length=1, max_length=2)


class Tree(pydantic.BaseModel):
    leaf: bool
    children: list["Tree"] = pydantic.Field(max_length=1)


@pytest.fixture(scope="module", params=["--async-scheduling", "--no-async-scheduling"])
def api(tiny, request):
    with tiny.serve(request.param) as running:
        yield running


@pytest.fixture(scope="module")
def replies(api):
    brevity = dict.fromkeys(api.post("/tokenize", prompt=CLOSERS)["tokens"], 3)
    brevity |= dict.fromkeys(api.post("/tokenize", prompt=" \n\t\r")["tokens"], -3)

    def ask(**fields):
        choices = api.chat("Hi", logit_bias=brevity, **RANDOM | fields).choices
        assert [choice.finish_reason for choice in choices] == ["stop"] * len(choices)
        texts = [choice.message.content for choice in choices]
        assert len(set(texts)) > 1
        return texts

    return ask


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


@pytest.mark.parametrize("model", [Owner, Tree])
def test_replies_follow_a_pydantic_schema(replies, model):
    schema = model.model_json_schema()
    for text in replies(response_format=schema_format(schema)):
        jsonschema.validate(json.loads(text), schema, format_checker=jsonschema.FormatChecker())
        model.model_validate_json(text)


def test_the_client_parses_a_reply(api):
    reply = api.client.chat.completions.parse(
        model="tiny", messages=[{"role": "user", "content": "Hi"}], response_format=Dog, temperature=1, seed=1
    )
    assert re.fullmatch(r"[A-Z]{2}\d{3}", reply.choices[0].message.parsed.tag)


def test_json_object(replies):
    assert all(isinstance(json.loads(text), dict) for text in replies(response_format={"type": "json_object"}))


@pytest.mark.parametrize(
    ("member", "value", "pattern"),
    [
        ("regex", r"\d{3}-[a-cé]{1,4}", r"\d{3}-[a-cé]{1,4}"),
        ("choice", ["yes", "no", 'say "水"'], 'yes|no|say "水"'),
        ("grammar", 'root ::= "(" [0-9] ("+" [0-9])? ")"', r"\(\d(\+\d)?\)"),
        ("json", {"type": "integer", "minimum": 10, "maximum": 99}, r"[1-9]\d"),
    ],
)
def test_structured_outputs_and_the_guided_fields(replies, member, value, pattern):
    texts = replies(structured_outputs={member: value})
    assert all(re.fullmatch(pattern, text) for text in texts)
    assert replies(**{f"guided_{member}": value}) == texts


def test_a_constraint_changes_nothing_else_in_its_batch_and_streams_the_same(api):
    requests = [
        {"guided_regex": "[a-zé水]{60}", "seed": 1},
        {"seed": 2, "logit_bias": {POISON: -100}},
        {"guided_regex": "[0-9]{40}", "seed": 3},
    ]

    def text(fields):
        return api.complete(temperature=1, max_tokens=200, **fields).choices[0].text

    def streamed(fields):
        return "".join(c.choices[0].text for c in api.complete(stream=True, temperature=1, max_tokens=200, **fields))

    with ThreadPoolExecutor(len(requests)) as pool:
        assert list(pool.map(streamed, requests)) == list(map(text, requests))


@pytest.mark.parametrize(
    ("fields", "param", "cause"),
    [
        ({"guided_regex": "(a"}, "guided_regex", "not closed"),
        ({"response_format": schema_format({"uniqueItems": True})}, "response_format", "uniqueItems"),
        ({"structured_outputs": {"grammar": "root ::= absent"}}, "structured_outputs.grammar", "absent"),
        ({"guided_regex": "a", "guided_choice": ["a"]}, "guided_choice", "cannot be combined"),
    ],
)
def test_what_cannot_be_enforced_is_refused(api, fields, param, cause):
    with pytest.raises(openai.BadRequestError, match=cause) as refusal:
        api.chat("Hi", **fields)
    assert refusal.value.param == param
