"""The OpenAI API on a real model, through the official client and against transformers."""

import os
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
import torch
from serving import serve
from transformers import AutoModelForCausalLM, AutoTokenizer

KEY = "a key"
QUESTION = [{"role": "user", "content": "What is the capital of France?"}]
STORY = "Once upon a time"
# Both sides are f32. Logits reach 30, and sums of up to 1536 terms run in another order through 30 layers.
LOGPROB_TOLERANCE = 1e-3


@pytest.fixture(scope="module")
def server(bin_dir, smollm_plan):
    flags = ["--served-model-name", "smol", "--max_model_len=512"]
    with serve(bin_dir, smollm_plan, *flags, env={**os.environ, "VLMRUN_API_KEY": KEY}) as running:
        yield running


@pytest.fixture(scope="module")
def client(server):
    return openai.OpenAI(base_url=f"{server.url}/v1", api_key=KEY, max_retries=0)


@pytest.fixture(scope="module")
def chat(client):
    defaults = {"model": "smol", "messages": QUESTION, "temperature": 0, "max_tokens": 12}
    return lambda **fields: client.chat.completions.create(**defaults | fields)


@pytest.fixture(scope="module")
def complete(client):
    defaults = {"model": "smol", "prompt": STORY, "temperature": 0, "max_tokens": 12}
    return lambda **fields: client.completions.create(**defaults | fields)


@pytest.fixture(scope="module")
def tokenizer(smollm_dir):
    return AutoTokenizer.from_pretrained(smollm_dir)


@pytest.fixture(scope="module")
def reference_logits(smollm_dir):
    """The logits from which each generated token was drawn."""
    model = AutoModelForCausalLM.from_pretrained(smollm_dir, dtype=torch.float32)

    @torch.no_grad()
    def logits(prompt, generated):
        return model(torch.tensor([prompt + generated[:-1]])).logits[0, len(prompt) - 1 :]

    return logits


def test_models_health_and_the_key(server, client):
    [model] = client.models.list()
    assert (model.id, model.max_model_len) == ("smol", 512)
    assert server.http.get("/health").status_code == 200
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="another").models.list()


def test_chat_matches_transformers(chat, tokenizer, reference_logits):
    reply = chat(logprobs=True, top_logprobs=5, max_tokens=40, extra_body={"return_token_ids": True})
    [choice] = reply.choices
    assert "Paris" in choice.message.content
    assert (choice.message.role, choice.finish_reason) == ("assistant", "stop")
    assert choice.message.content == tokenizer.decode(choice.token_ids, skip_special_tokens=True)
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(prompt), len(choice.token_ids))

    expected = reference_logits(prompt, choice.token_ids).log_softmax(-1).topk(5)
    for entry, values, tokens in zip(choice.logprobs.content, expected.values, expected.indices, strict=True):
        assert [top.token for top in entry.top_logprobs] == [tokenizer.decode(token) for token in tokens]
        assert [top.logprob for top in entry.top_logprobs] == pytest.approx(values.tolist(), abs=LOGPROB_TOLERANCE)
        assert (entry.token, entry.logprob) == (entry.top_logprobs[0].token, entry.top_logprobs[0].logprob)
        assert bytes(entry.bytes).decode() == entry.token


def test_sampled_logprobs_are_those_of_the_raw_logits(complete, tokenizer, reference_logits):
    [choice] = complete(temperature=1.5, seed=1, logprobs=2, extra_body={"top_k": 5, "return_token_ids": True}).choices
    expected = reference_logits(tokenizer.encode(STORY), choice.token_ids).log_softmax(-1)
    chosen = expected[range(len(expected)), choice.token_ids]
    assert choice.logprobs.token_logprobs == pytest.approx(chosen.tolist(), abs=LOGPROB_TOLERANCE)
    ranks = (expected > chosen[:, None]).sum(-1)
    assert 0 < ranks.max() < 5
    for token, offset in zip(choice.logprobs.tokens, choice.logprobs.text_offset, strict=True):
        assert choice.text[offset:].startswith(token)


@pytest.mark.parametrize(
    "penalties", [{"repetition_penalty": 1.5}, {"presence_penalty": 2}, {"frequency_penalty": 1.5}], ids=str
)
def test_penalties(complete, tokenizer, reference_logits, penalties):
    text = "Animals I like: the cat, the dog,"
    [choice] = complete(prompt=text, max_tokens=16, extra_body={**penalties, "return_token_ids": True}).choices
    prompt, generated = tokenizer.encode(text), choice.token_ids
    raw = reference_logits(prompt, generated)
    assert raw.argmax(-1).tolist() != generated
    for index, logits in enumerate(raw):
        seen, factor = list(set(prompt + generated[:index])), penalties.get("repetition_penalty", 1)
        logits[seen] = torch.where(logits[seen] > 0, logits[seen] / factor, logits[seen] * factor)
        counts = torch.bincount(torch.tensor(generated[:index], dtype=torch.long), minlength=len(logits))
        logits -= penalties.get("frequency_penalty", 0) * counts + penalties.get("presence_penalty", 0) * (counts > 0)
        assert logits.argmax() == generated[index]


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0}, {"min_p": 1}], ids=str)
def test_filters_can_leave_the_likeliest_token_alone(complete, narrow):
    assert complete(temperature=2, extra_body=narrow).choices[0].text == complete().choices[0].text


def test_streamed_chat_equals_unstreamed(chat):
    fields = {"n": 2, "temperature": 1, "seed": 5, "logprobs": True, "top_logprobs": 1}
    whole = chat(**fields)
    *chunks, last = chat(**fields, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage) == ([], whole.usage)
    for choice in whole.choices:
        parts = [part for chunk in chunks for part in chunk.choices if part.index == choice.index]
        assert parts[0].delta.role == "assistant"
        assert "".join(part.delta.content for part in parts) == choice.message.content
        assert [entry for part in parts for entry in part.logprobs.content] == choice.logprobs.content
        assert [part.finish_reason for part in parts] == [None] * (len(parts) - 1) + [choice.finish_reason]


def test_streams_hold_back_partial_characters(complete):
    prompt = "🦊🦉🦊🦉🦊🦉🦊🦉"
    [whole] = complete(prompt=prompt).choices
    pieces = [chunk.choices[0].text for chunk in complete(prompt=prompt, stream=True)]
    assert "".join(pieces) == whole.text
    assert set(whole.text) <= set(prompt)
    assert len(pieces) == len(whole.text) == 4  # Each takes three tokens.


def test_stop_strings_and_tokens(complete, tokenizer):
    [free] = complete(extra_body={"return_token_ids": True}).choices
    assert free.finish_reason == "length"
    cut = len(tokenizer.decode(free.token_ids[:5]))
    stop = free.text[cut - 2 : cut + 3]  # It spans two tokens.
    [stopped] = complete(stop=["never", stop]).choices
    assert (stopped.text, stopped.finish_reason) == (free.text[: free.text.index(stop)], "stop")
    assert "".join(chunk.choices[0].text for chunk in complete(stop=stop, stream=True)) == stopped.text
    [stopped] = complete(extra_body={"stop_token_ids": [free.token_ids[5]]}).choices
    assert (stopped.text, stopped.finish_reason) == (free.text[:cut], "stop")


def test_logit_bias_and_the_end_token(complete, tokenizer):
    fields = {"logit_bias": {tokenizer.eos_token_id: 100}, "max_tokens": 3}
    assert complete(**fields).usage.completion_tokens == 1
    assert complete(**fields, extra_body={"ignore_eos": True}).choices[0].text == ""
    shown = complete(**fields, extra_body={"ignore_eos": True, "skip_special_tokens": False})
    assert shown.choices[0].text == tokenizer.eos_token * 3


def test_prompts_as_text_token_ids_and_lists(complete, tokenizer):
    texts = [STORY, "def fibonacci(n):"]
    alone = [complete(prompt=text).choices[0].text for text in texts]
    assert complete(prompt=tokenizer.encode(STORY)).choices[0].text == alone[0]
    for prompts in (texts, [tokenizer.encode(text) for text in texts]):
        assert [choice.text for choice in complete(prompt=prompts).choices] == alone


def test_content_parts_and_template_kwargs(chat):
    plain = chat()
    parts = [{"role": "user", "content": [{"type": "text", "text": QUESTION[0]["content"]}]}]
    assert chat(messages=parts).choices[0].message == plain.choices[0].message
    bare = chat(max_completion_tokens=1, extra_body={"chat_template_kwargs": {"add_generation_prompt": False}})
    assert bare.usage.prompt_tokens < plain.usage.prompt_tokens
    assert bare.usage.completion_tokens == 1


def test_seeds_give_the_same_text_alone_and_in_a_crowd(complete):
    def sample(seed):
        return complete(prompt=STORY + " and again" * seed, temperature=0.9, top_p=0.95, seed=seed).choices[0].text

    with ThreadPoolExecutor(6) as pool:
        crowd = list(pool.map(sample, range(6)))
    assert crowd == [sample(seed) for seed in range(6)]
    assert len({choice.text for choice in complete(temperature=1, n=4).choices}) > 1


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools"),
        ({"response_format": {"type": "yaml"}}, "response_format"),
        ({"messages": [{"role": "user", "content": "word " * 600}]}, "messages"),
        ({"max_tokens": 512}, "max_tokens"),
        ({"logit_bias": {10**6: 1}}, "logit_bias"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_client_understands_refusals(chat, fields, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        chat(**fields)
    assert refusal.value.param == param
    assert chat(max_tokens=1).choices[0].finish_reason == "length"
