"""The fields and flags of the API that need no real model, through the official client."""

import json
import re
import subprocess

import openai
import pytest
import torch
from serving import image_part
from tiny_api_model import CONTEXT, END, POISON, RECIPE, SPARE, noise, user
from tiny_api_model import tiny as tiny

# Logits stay below 5, and only the order of f32 sums of up to 512 terms differs.
ROUNDING = 1e-4
TOKENIZER = RECIPE.tokenizer()
A, B, C = TOKENIZER.encode("abc").ids
LOOP = {"logit_bias": {A: 100, B: 80, C: 60}}  # Left alone, the model writes "aaa...".
PAGE_IMAGE = image_part(noise(112, 140))
TOOL_TEMPLATE = (
    "{{ greeting }}{% if tools %}{{ tools | tojson }} Call one with <tool_call>.{% endif %}"
    "{% for m in messages %}{{ m | tojson }}{% endfor %}"
    "{% if enable_thinking %}<think>{% elif false %}</think>{% endif %}"
)
CITY = {"type": "object", "properties": {"city": {"enum": ["Oslo", "Kraków"]}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY | {"additionalProperties": False}}}


@pytest.fixture(scope="module")
def api(tiny):
    with tiny.serve("--max-num-batched-tokens", 48) as running:
        yield running


@pytest.fixture(scope="module")
def configured(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    (folder / "tools.jinja").write_text(TOOL_TEMPLATE)
    (folder / "generation_config.json").write_text('{"temperature": 0.5, "top_k": 7, "do_sample": true}')
    flags = {
        "--chat-template": folder / "tools.jinja",
        "--default-chat-template-kwargs": '{"greeting": "Hello."}',
        "--generation-config": folder,
        "--override-generation-config": '{"temperature": 0, "presence_penalty": 0.25, "max_new_tokens": 120}',
    }
    with tiny.serve(*(item for pair in flags.items() for item in pair)) as running:
        yield running


@torch.no_grad()
def reference_logprobs(tiny, tokens):
    """Row i is the distribution of token i + 1."""
    return tiny.reference(torch.tensor([tokens])).logits[0].log_softmax(-1)


def refusal(call, *arguments, **fields):
    with pytest.raises(openai.BadRequestError) as caught:
        call(*arguments, **fields)
    assert caught.value.type == "invalid_request_error"
    return caught.value.param, caught.value.body["message"]


def joined(chunks, index, read):
    return "".join(read(part) or "" for chunk in chunks for part in chunk.choices if part.index == index)


@pytest.mark.parametrize("max_tokens", [0, 1])
def test_echo_scores_prompts_as_an_evaluation_harness_asks(tiny, api, max_tokens):
    start = list(range(2, 140))
    prompts = [start + api.tokens(prompt=start, max_tokens=5, ignore_eos=True), [7], start[::-1]]
    reply = api.complete(prompts, temperature=0, max_tokens=max_tokens, logprobs=1, seed=1234, echo=True)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (sum(map(len, prompts)), 3 * max_tokens)
    for prompt, choice in zip(prompts, reply.choices, strict=True):
        expected, scores = reference_logprobs(tiny, prompt), choice.logprobs
        assert {len(values) for values in scores.to_dict().values()} == {len(prompt) + max_tokens}
        assert scores.token_logprobs[0] is scores.top_logprobs[0] is None
        given = [row[token].item() for row, token in zip(expected, prompt[1:] + [expected[-1].argmax()], strict=True)]
        assert scores.token_logprobs[1:] == pytest.approx(given[: len(prompt) - 1 + max_tokens], abs=ROUNDING)
        pairs = zip(scores.token_logprobs[1 : len(prompt)], scores.top_logprobs[1 : len(prompt)], strict=True)
        is_greedy = [logprob == max(top.values()) for logprob, top in pairs]
        assert is_greedy == (expected[:-1].argmax(-1) == torch.tensor(prompt[1:])).tolist()
        assert choice.text.startswith(TOKENIZER.decode(prompt, skip_special_tokens=False))


def test_echo_of_text_has_offsets_and_streams_the_same(api):
    fields = {"prompt": 'né "x"\n', "echo": True, "logprobs": 2, "max_tokens": 3} | LOOP
    [whole] = api.complete(**fields).choices
    assert whole.text == 'né "x"\naaa'
    assert whole.logprobs.text_offset == [0, 1, 2, 2, 3, 4, 5, 6, 7, 8, 9]
    parts = [chunk.choices[0] for chunk in api.complete(stream=True, **fields)]
    assert "".join(part.text for part in parts) == whole.text
    for name, values in whole.logprobs:
        assert [value for part in parts for value in getattr(part.logprobs, name)] == values
    [bare] = api.complete("abc", echo=True, max_tokens=0).choices
    assert (bare.text, bare.logprobs, bare.finish_reason) == ("abc", None, "length")


def test_prompt_logprobs_have_the_shape_of_vllm(tiny, api):
    fields = {"prompt_logprobs": 2, "max_tokens": 1, "return_token_ids": True}
    for holder in (api.complete(**fields).choices[0], api.chat("Hello", **fields)):
        prompt, (first, *rest) = holder.prompt_token_ids, holder.prompt_logprobs
        assert first is None
        for entries, token, row in zip(rest, prompt[1:], reference_logprobs(tiny, prompt)[:-1], strict=True):
            top = row.topk(2).indices.tolist()
            assert list(map(int, entries)) == list(dict.fromkeys([token, *top]))
            assert [entries[str(id)]["rank"] for id in top] == [1, 2]
            assert entries[str(token)]["decoded_token"] == TOKENIZER.decode([token])
            for id, entry in entries.items():
                assert entry["logprob"] == pytest.approx(row[int(id)].item(), abs=ROUNDING)
    pictured = api.chat(PAGE_IMAGE, "Hello", **fields)
    assert len(pictured.prompt_logprobs) == pictured.usage.prompt_tokens


@pytest.mark.parametrize("stream", [False, True])
def test_every_choice_has_the_scores_of_its_own_prompt(api, stream):
    prompts = [list(range(150, 250)), [9, 8, 7]]
    fields = {"echo": True, "logprobs": 0, "max_tokens": 0}
    expected = [api.complete(prompt, **fields).choices[0].logprobs.token_logprobs for prompt in prompts]
    reply = api.complete(prompts, n=3, stream=stream, **fields)
    choices = [chunk.choices[0] for chunk in reply] if stream else reply.choices
    assert sorted(choice.index for choice in choices) == list(range(6))
    for choice in choices:
        assert choice.logprobs.token_logprobs == pytest.approx(expected[choice.index // 3], abs=ROUNDING)


def test_generation_as_an_evaluation_harness_asks(api):
    fields = {"max_tokens": 5, "temperature": 0, "stop": ["Question:", "<|endoftext|>"], "seed": 1234} | LOOP
    assert [choice.text for choice in api.complete([[2, 3], [4]], **fields).choices] == ["aaaaa"] * 2
    messages = [{"role": "user", "content": "Go", "type": "text"}]
    assert api.chat(messages=messages, **fields).choices[0].message.content == "aaaaa"


def test_a_seed_repeats_unless_it_is_minus_one(api):
    def draw(seed):
        return api.tokens(seed=seed, temperature=100, ignore_eos=True, logit_bias={POISON: -100}, top_k=300)

    assert draw(-2) == draw(-2) != draw(2**63)
    assert draw(-1) != draw(-1)


def test_min_tokens_puts_off_every_kind_of_stop(api):
    eager = {"logit_bias": {END: 100, A: 50}}
    assert api.tokens(**eager) == [END]
    assert api.tokens(min_tokens=3, **eager) == [A, A, A, END]
    assert api.tokens(min_tokens=2, stop_token_ids=[A], **LOOP) == [B, B, A]
    assert api.complete(min_tokens=4, stop="a", **LOOP).choices[0].text == "aaaa"


def test_the_stop_can_stay_in_the_text(api):
    for stop, text in (({"stop": "aaa"}, "aaa"), ({"stop_token_ids": [A]}, "a")):
        assert api.complete(**stop, **LOOP).choices[0].text == ""
        fields = stop | LOOP | {"include_stop_str_in_output": True}
        [choice] = api.complete(**fields).choices
        assert (choice.text, choice.finish_reason) == (text, "stop")
        assert joined(api.complete(stream=True, **fields), 0, lambda part: part.text) == text


@pytest.mark.parametrize(
    ("fields", "text"),
    [
        ({"no_repeat_ngram_size": 3}, "aaabaacaa"),
        ({"vllm_xargs": {"no_repeat_ngram_size": 3, "debug": False}}, "aaabaacaa"),
        ({"vllm_xargs": {"ngram_size": 3, "window_size": 4}}, "aaabaaaba"),
        ({"vllm_xargs": {"ngram_size": 3, "whitelist_token_ids": [B]}}, "aaabaabba"),
    ],
    ids=str,
)
def test_ngrams_of_the_reply_do_not_repeat(api, fields, text):
    assert api.complete("aaaa", max_tokens=9, **fields, **LOOP).choices[0].text == text


def test_a_loop_ends_with_its_own_finish_reason(api):
    fields = {"repetition_detection": {"max_pattern_size": 4, "min_pattern_size": 2, "min_count": 3}} | LOOP
    [choice] = api.chat("Go", **fields).choices
    assert (choice.message.content, choice.finish_reason) == ("aaaaaa", "repetition")
    assert list(api.chat("Go", stream=True, **fields))[-1].choices[0].finish_reason == "repetition"


def test_ids_with_no_text_emit_nothing(api):
    fields = {"logit_bias": {SPARE: 100}, "max_tokens": 5}
    assert api.chat("Go", **fields).choices[0].message.content == ""
    [last] = api.chat("Go", stream=True, **fields)
    assert (last.choices[0].delta.content, last.choices[0].finish_reason) == ("", "length")


@pytest.mark.parametrize("seed", range(4))
def test_streamed_text_equals_unstreamed(api, seed):
    """Random bytes: controls, quotes, and characters that are whole, broken or unfinished."""
    fields = {"temperature": 1.5, "seed": seed, "n": 8, "max_tokens": 100, "stop": ["ab", "\ufffd\ufffdz", "é", "%"]}
    fields |= {"logit_bias": {POISON: -100}, "skip_special_tokens": seed % 2 == 0, "return_token_ids": seed > 1}
    whole = api.chat("Go", **fields)
    usage = {"include_usage": True, "continuous_usage_stats": True}
    chunks = list(api.chat("Go", stream=True, stream_options=usage, **fields))
    assert chunks[-1].usage == whole.usage
    counts = [chunk.usage.completion_tokens for chunk in chunks]
    assert counts == sorted(counts)
    for choice in whole.choices:
        assert joined(chunks, choice.index, lambda part: part.delta.content) == choice.message.content
        assert joined(chunks, choice.index, lambda part: part.finish_reason) == choice.finish_reason
        if seed > 1:
            text = TOKENIZER.decode(choice.token_ids, skip_special_tokens=fields["skip_special_tokens"])
            assert text.startswith(choice.message.content)


def test_a_top_k_of_1_in_the_checkpoint_leaves_temperature_in_force(api):
    assert "temperature 0, top_p 1, top_k 0" in api.server.log
    assert len({choice.text for choice in api.complete(n=4, seed=0).choices}) == 1
    assert len({choice.text for choice in api.complete(n=4, seed=0, temperature=1, max_tokens=4).choices}) == 4


def test_priority_goes_first(tiny):
    fields = {"ignore_eos": True, "stream": True, "return_token_ids": True}
    with tiny.serve("--max-num-seqs", 1) as api, api.complete(n=500, max_tokens=400, **fields) as backlog:
        next(backlog)
        api.complete(priority=-1, max_tokens=2)
        metrics = api.server.http.get("/metrics").text
        assert float(re.search(r"^vllm:num_requests_waiting\S* (.*)$", metrics, re.MULTILINE)[1]) > 0


def test_the_bodies_of_mineru_and_olmocr(api):
    mineru = {"temperature": 0.0, "top_p": 0.01, "top_k": 1, "presence_penalty": 1.0, "frequency_penalty": 0.005}
    mineru |= {"repetition_penalty": 1.0, "vllm_xargs": {"no_repeat_ngram_size": 100, "debug": False}, "priority": 3}
    mineru |= {"max_completion_tokens": 20, "max_tokens": 20, "skip_special_tokens": False}
    system = {"role": "system", "content": "You are a helpful assistant."}
    marker = TOKENIZER.token_to_id("<|vision_end|>")
    reply = api.chat(messages=[system, user(PAGE_IMAGE, "\nTable Recognition:")], logit_bias={marker: 100}, **mineru)
    assert reply.choices[0].message.content == "<|vision_end|>" * 20

    flag = "(?:True|False|true|false)"
    header = rf"---\nprimary_language: (?:[a-z]{{2}}|null)\nis_rotation_valid: {flag}\n"
    header += rf"rotation_correction: (?:0|90|180|270)\nis_table: {flag}\nis_diagram: {flag}\n(?:---|---\n[\s\S]+)"
    olmocr = {"max_tokens": 200, "temperature": 0.1, "guided_regex": header}
    [choice] = api.chat("Attached is one page.", PAGE_IMAGE, logit_bias={END: 100}, **olmocr).choices
    assert choice.finish_reason == "stop"
    assert re.fullmatch(header, choice.message.content)


def test_tokenize_and_detokenize(api):
    text = "né <|vision_end|>"
    ids = TOKENIZER.encode(text).ids
    names = ["n", r"bytes:\xc3", r"bytes:\xa9", " ", "<|vision_end|>"]
    reply = api.post("/tokenize", model="tiny", prompt=text, return_token_strs=True)
    assert reply == {"count": 5, "max_model_len": CONTEXT, "tokens": ids, "token_strs": names}
    assert api.post("/detokenize", tokens=[*ids, SPARE]) == {"prompt": text}
    assert api.post("/tokenize", prompt="")["tokens"] == []
    assert api.post("/tokenize", prompt="a" * 2 * CONTEXT)["count"] == 2 * CONTEXT

    messages = [user("Read", PAGE_IMAGE)]
    used = api.chat(messages=messages, max_tokens=1, return_token_ids=True).prompt_token_ids
    assert api.post("/tokenize", messages=messages)["tokens"] == used
    assert api.rendered(messages=[user("a")], add_generation_prompt=False) == "[user]a[end]"
    begun = [user("a"), {"role": "assistant", "content": "It is "}]
    assert api.rendered(messages=begun, continue_final_message=True) == "[user]a[end][assistant]It is "

    assert refusal(api.post, "/tokenize")[0] == "prompt"
    assert refusal(api.post, "/tokenize", prompt="a", messages=messages)[0] == "prompt"
    assert refusal(api.post, "/detokenize", tokens=[400]) == ("tokens", "tokens: an id must be from 0 to 399, not 400")
    with pytest.raises(openai.NotFoundError):
        api.post("/detokenize", model="other", tokens=[])


def test_calls_results_and_reasoning_reach_the_template(configured):
    call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": '{"city":"Kraków"}'}}
    messages = [
        {"role": "developer", "content": "Be brief."},
        {"role": "assistant", "content": None, "reasoning": "Hm.", "tool_calls": [call], "refusal": None},
        {"role": "tool", "tool_call_id": "call_1", "content": [{"type": "text", "text": "Rain"}]},
        {"role": "assistant", "content": "Rain.", "reasoning_content": "Wet.", "tool_calls": []},
    ]
    text = configured.rendered(messages=messages, tools=[WEATHER])
    opening = f"Hello.{json.dumps([WEATHER], ensure_ascii=False)} Call one with <tool_call>."
    assert text.startswith(opening)
    printed = json.loads("[" + text.removeprefix(opening).replace('}{"role"', '},{"role"') + "]")
    parsed_call = call | {"function": {"name": "weather", "arguments": {"city": "Kraków"}}}
    assert printed == [
        {"role": "system", "content": "Be brief."},
        {"role": "assistant", "content": "", "reasoning": "Hm.", "reasoning_content": "Hm."}
        | {"tool_calls": [parsed_call]},
        {"role": "tool", "content": "Rain", "tool_call_id": "call_1"},
        {"role": "assistant", "content": "Rain.", "reasoning": "Wet.", "reasoning_content": "Wet."},
    ]
    assert configured.rendered(messages=messages, chat_template_kwargs={"greeting": "Hi."}).startswith("Hi.{")


@pytest.mark.parametrize(
    ("given", "printed"),
    [('{"a": 1}', {"a": 1}), ({"a": 1}, {"a": 1}), ("", {}), (None, {}), ('{"a": ', '{"a": '), ("[1]", "[1]")],
    ids=repr,
)
def test_arguments_are_parsed_if_they_can_be(configured, given, printed):
    call = {"index": 0, "function": {"arguments": given, "name": "f", "parsed_arguments": None}}
    text = configured.rendered(messages=[{"role": "assistant", "tool_calls": [call]}])
    assert json.dumps([{"type": "function", "function": {"name": "f", "arguments": printed}}]) in text


def test_inputs_at_the_limits(configured, api):
    tools = [{"type": "function", "function": {"name": f"f{index}", "parameters": CITY}} for index in range(1024)]
    keys = {f"key{index}": index for index in range(4000)}
    messages = [{"role": "user", "content": str(index)} for index in range(10_000)]
    messages[-1] |= keys
    text = configured.rendered(messages=messages, tools=tools, chat_template_kwargs=keys)
    assert text == f"Hello.{json.dumps(tools, ensure_ascii=False)} Call one with <tool_call>." + "".join(
        map(json.dumps, messages)
    )
    assert "maximum context length is 512" in refusal(configured.chat, messages=messages)[1]
    assert "prompt has 512," in refusal(api.complete, [[2], [2] * CONTEXT, "never read"], echo=True)[1]

    fields = {"prompt": [2] * (CONTEXT - 1), "max_tokens": 1, "logprobs": 20}
    choices = api.post("/v1/completions", n=1024, **fields)["choices"]
    assert [len(choice["logprobs"]["top_logprobs"][0]) for choice in choices] == [20] * 1024
    assert "over 8388608 log-probabilities" in refusal(api.complete, n=1024, echo=True, **fields)[1]


def test_tool_calls_streamed_and_not(configured):
    fields = {"tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False}
    fields |= {"logit_bias": dict.fromkeys(TOKENIZER.encode(" \n\t\rh").ids, -100)}  # Nor <think>.
    [choice] = configured.chat("Oslo?", **fields).choices
    [call] = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.content, call.function.name) == ("tool_calls", None, "weather")
    assert json.loads(call.function.arguments)["city"] in CITY["properties"]["city"]["enum"]
    # The client's own accumulator puts the deltas together.
    with configured.client.chat.completions.stream(model="tiny", messages=[user("Oslo?")], extra_body=fields) as stream:
        [streamed] = stream.get_final_completion().choices
    [other] = streamed.message.tool_calls
    assert (streamed.finish_reason, other.function.name) == ("tool_calls", "weather")
    assert other.function.arguments == call.function.arguments


def test_reasoning_is_apart_from_content(configured):
    fields = {"reasoning_effort": "low", "max_tokens": 4} | LOOP
    message = configured.chat("Go", **fields).choices[0].message
    assert (message.reasoning, message.reasoning_content, message.content) == ("aaaa", "aaaa", "")
    chunks = list(configured.chat("Go", stream=True, **fields))
    assert joined(chunks, 0, lambda part: part.delta.reasoning) == "aaaa"
    assert {chunk.choices[0].delta.content for chunk in chunks} == {None}
    assert configured.chat("Go", include_reasoning=False, **fields).choices[0].message.model_extra == {}
    assert configured.chat("Go", **fields | {"reasoning_effort": "none"}).choices[0].message.content == "aaaa"


def test_defaults_and_the_cap_come_from_flags(configured):
    final = "temperature 0, top_p 1, top_k 7, min_p 0, repetition_penalty 1, presence_penalty 0.25"
    assert f"Sampling defaults: {final}, max_tokens at most 120\n" in configured.server.log
    firsts = configured.complete(temperature=100, n=200, max_tokens=1, seed=0, return_token_ids=True).choices
    assert len({choice.token_ids[0] for choice in firsts}) == 7
    for wanted, given in ((None, 120), (10**6, 120), (5, 5)):
        reply = configured.chat("Go", max_tokens=wanted, ignore_eos=True)
        assert (reply.usage.completion_tokens, reply.choices[0].finish_reason) == (given, "length")


def test_limits_on_media_and_output(tiny):
    caps = ["--max-output-tokens", 3, "--override-generation-config", '{"max_new_tokens": 4}']
    with tiny.serve("--limit-mm-per-prompt", '{"image": 1, "video": {"count": 0}}', *caps) as api:
        assert api.chat(PAGE_IMAGE, ignore_eos=True).usage.completion_tokens == 3
        param, message = refusal(api.chat, messages=[user(PAGE_IMAGE), user("and", PAGE_IMAGE)])
        assert (param, "at most 1 image in" in message) == ("messages[1].content[1].image_url", True)
        video = {"type": "video_url", "video_url": {"url": [PAGE_IMAGE["image_url"]["url"]]}}
        assert "at most 0 videos" in refusal(api.chat, video)[1]


def test_a_template_that_works_too_long_fails_its_request(tiny):
    template = "{% for i in range(turns) %}{% for j in range(turns) %}{% endfor %}{% endfor %}Go"
    with tiny.serve("--chat-template", template) as api:
        param, message = refusal(api.chat, "a", chat_template_kwargs={"turns": 100_000})
        assert (param, "the chat template failed" in message) == ("messages", True)
        assert api.chat("a", chat_template_kwargs={"turns": 2}, max_tokens=1).usage.prompt_tokens == 2


@pytest.mark.parametrize(
    ("flag", "value", "message"),
    [
        ("--chat-template", "missing.jinja", "missing.jinja"),
        ("--chat-template", "{% if %}", "line 1"),
        ("--generation-config", "missing", "missing"),
        ("--override-generation-config", '{"top_p": 2}', "top_p: must be from 0 to 1"),
        ("--override-generation-config", '{"num_beams": 2}', "num_beams"),
        ("--limit-mm-per-prompt", '{"image": -1}', "image: must be at least 0"),
        ("--default-chat-template-kwargs", "[]", "must be a JSON object"),
    ],
)
def test_bad_settings_name_their_flag(tiny, flag, value, message):
    command = [tiny.bin_dir / "vlmrun", tiny.plan, "--port", "0", flag, value]
    result = subprocess.run(command, capture_output=True, text=True, timeout=60, check=False)
    assert result.returncode != 0
    assert re.search(f"{flag}: .*{message}", result.stderr)


@pytest.mark.parametrize(
    "fields",
    [
        {"use_beam_search": True},
        {"bad_words": ["a"]},
        {"allowed_token_ids": [A]},
        {"truncate_prompt_tokens": 4},
        {"chat_template": "{{ messages }}"},
        {"echo": True},
        {"vllm_xargs": {"another_processor": 1}},
        {"vllm_xargs": {"ngram_size": 2, "whitelist_token_ids": [A] * 1025}},
        {"repetition_detection": {"patterns": 1}},
        {"min_tokens": CONTEXT},
        {"prompt_logprobs": 21},
        {"priority": "high"},
        {"cache_salt": "s" * 1025},
        {"tools": [WEATHER]},  # The template would not show them.
    ],
    ids=lambda fields: next(iter(fields)),
)
def test_what_cannot_be_done_is_refused_by_name(api, fields):
    assert refusal(api.chat, "Go", **fields)[0] == next(iter(fields))


def test_harmless_fields_pass(api):
    harmless = {"user": "me", "store": False, "metadata": {"a": "b"}, "service_tier": "auto", "request_id": "1"}
    harmless |= {"tools": [], "tool_choice": "none", "response_format": {"type": "text"}, "echo": False, "stop": None}
    replies = [api.chat("Go", max_tokens=8, **fields).choices for fields in (harmless, {})]
    assert replies[0] == replies[1]
