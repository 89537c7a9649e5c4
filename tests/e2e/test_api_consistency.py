"""On the CPU in f32, a greedy reply depends on its own request and on nothing else that the server does."""

import random
import string
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from serving import image_part
from tiny_api_model import CONTEXT, PAGE, POISON, noise, user
from tiny_api_model import tiny as tiny

# Logits stay below 5, and only the order of f32 sums of up to 512 terms differs.
ROUNDING = 1e-4
GREEDY = {"temperature": 0, "ignore_eos": True, "logprobs": True, "return_token_ids": True}
# Two layers of keys and values, of one head of 32 floats.
ONE_CONTEXT = ["--kv-cache-memory-bytes", CONTEXT * 2 * 2 * 32 * 4]


def words(count, seed):
    return "".join(random.Random(seed).choices(string.ascii_lowercase + " ", k=count))


SQUARE = noise(280, 280)  # 100 tokens
REQUESTS = [
    {"messages": [user("Hi")]},
    {"messages": [user(words(PAGE - 22, 0))]},  # With the template's, exactly one page.
    {"messages": [user(words(200, 1))]},
    {"messages": [user(words(200, 1), "and more")]},
    {"messages": [user(image_part(SQUARE), "What is it?")]},
    {"messages": [user(image_part(SQUARE), words(70, 2))]},
    {"messages": [user(words(50, 3), image_part(noise(224, 112, 1)), "or", image_part(noise(112, 252, 2)), "?")]},
    {"messages": [user(words(90, 4))], "repetition_penalty": 1.3, "frequency_penalty": 0.5, "no_repeat_ngram_size": 2},
]


def ask(api, request, **fields):
    return api.chat(**{"max_tokens": 150} | GREEDY | request | fields)


def crowd(api, requests=REQUESTS):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda request: ask(api, request), requests))


def logprobs(reply):
    return [entry.logprob for entry in reply.choices[0].logprobs.content]


def cached(reply):
    return reply.usage.prompt_tokens_details.cached_tokens


def whole_pages(reply):
    """The last token is always computed, for its logits."""
    return (reply.usage.prompt_tokens - 1) // PAGE * PAGE


def assert_same(replies, expected):
    for reply, other in zip(replies, expected, strict=True):
        assert reply.choices[0].token_ids == other.choices[0].token_ids
        assert logprobs(reply) == pytest.approx(logprobs(other), abs=ROUNDING)


def preemptions(api):
    return api.metric("vllm:num_preemptions_total")


@pytest.fixture(scope="module")
def uncached(tiny):
    with tiny.serve("--no-enable-prefix-caching") as api:
        yield api


@pytest.fixture(scope="module")
def alone(uncached):
    replies = [ask(uncached, request) for request in REQUESTS]
    assert len({tuple(reply.choices[0].token_ids) for reply in replies}) == len(REQUESTS)
    assert replies[1].usage.prompt_tokens == PAGE
    assert not any(map(cached, replies))
    return replies


@pytest.fixture(scope="module")
def api(tiny):
    with tiny.serve() as running:
        yield running


@pytest.mark.parametrize("overlap", ["--async-scheduling", "--no-async-scheduling"])
@pytest.mark.parametrize("chunk", [1, 7, 64, 100, 512])
def test_in_a_crowd_at_every_chunk_size(tiny, alone, chunk, overlap):
    with tiny.serve("--max-num-batched-tokens", chunk, overlap) as api:
        assert_same(crowd(api), alone)


@pytest.mark.parametrize("overlap", ["--async-scheduling", "--no-async-scheduling"])
@pytest.mark.parametrize("caching", ["--enable-prefix-caching", "--no-enable-prefix-caching"])
def test_after_preemption(tiny, alone, caching, overlap):
    with tiny.serve(*ONE_CONTEXT, caching, overlap) as api:
        # The choices of one request arrive together, and outgrow the cache together.
        for request, expected in zip(REQUESTS, alone, strict=True):
            before = preemptions(api)
            reply = ask(api, request, n=6)
            assert_same([reply.model_copy(update={"choices": [choice]}) for choice in reply.choices], [expected] * 6)
            assert preemptions(api) > before
        ranked = [request | {"priority": -index} for index, request in enumerate(REQUESTS)]
        assert_same(crowd(api, ranked), alone)


def test_after_a_cache_hit(api, alone):
    first = [ask(api, request) for request in REQUESTS]
    assert_same(first, alone)
    assert [cached(reply) for reply in first] == [0, 0, 0, 3 * PAGE, 0, PAGE, 0, 0]
    again = crowd(api)
    assert_same(again, alone)
    assert list(map(cached, again)) == list(map(whole_pages, again))


def test_a_reply_is_cached_for_the_next_turn(api, uncached):
    prompt = list(range(2, 42))
    longer = prompt + api.tokens(prompt=prompt, max_tokens=100, ignore_eos=True) + [5]
    assert cached(api.complete(longer, max_tokens=1)) == 2 * PAGE
    assert api.tokens(prompt=longer, max_tokens=30) == uncached.tokens(prompt=longer, max_tokens=30)


def test_another_image_size_or_salt_never_hits(api, uncached):
    def about(picture, **fields):
        return {"messages": [user(image_part(picture), words(80, 5))], "max_tokens": 8, **fields}

    wide = noise(392, 196, 7)
    others = [
        about(wide),
        about(noise(392, 196, 8)),
        about(noise(196, 392, 7)),  # The same bytes of pixels, and as many tokens.
        about(wide, mm_processor_kwargs={"max_pixels": 80 * 28 * 28}),
        about(wide, cache_salt="one"),
        about(wide, cache_salt="two"),
    ]
    expected = [ask(uncached, request) for request in others]
    for hits in (False, True):
        replies = [ask(api, request) for request in others]
        assert [cached(reply) for reply in replies] == [hits * whole_pages(reply) for reply in replies]
        assert_same(replies, expected)


@pytest.mark.parametrize("flags", [[], [*ONE_CONTEXT, "--async-scheduling"]], ids=["roomy", "reusing pages"])
def test_nan_logits_fail_that_request_alone(tiny, alone, flags):
    with tiny.serve(*flags) as api, ThreadPoolExecutor(1) as pool:
        others = pool.submit(crowd, api)
        for length in (1, 70, 300, 500):
            with pytest.raises(openai.InternalServerError, match="not finite"):
                api.complete([POISON] * length, max_tokens=4)
        # Here the first token is fine, and it poisons the next.
        stream = api.complete(stream=True, logit_bias={POISON: 100}, return_token_ids=True)
        assert next(stream).choices[0].token_ids == [POISON]
        with pytest.raises(openai.APIError, match="not finite"):
            next(stream)
        with pytest.raises(openai.InternalServerError, match="not finite"):
            api.complete([2, POISON, 3, 4], echo=True, logprobs=1, max_tokens=0)
        assert_same(others.result(), alone)
        assert_same(crowd(api), alone)
        assert api.server.http.get("/health").status_code == 200
