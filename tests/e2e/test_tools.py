"""Tool calls and reasoning through the official client, on a model that says what each test tells it to."""

import contextlib
import dataclasses
import functools
import json
import re
import subprocess

import jsonschema
import numpy as np
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from safetensors.numpy import save_file
from serving import serve
from tokenizers.pre_tokenizers import ByteLevel

TEMPLATES = {
    "hermes": """
        {%- if tools %}<s>system {{ tools | tojson }}</s>{% endif %}
        {%- for m in messages %}<s>{{ m.role }} {{ m.content.split('</think>')[-1] }}
            {%- for call in m.tool_calls %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}</s>
        {%- endfor %}<s>assistant {{ opening }}""",
    "llama": """
        {%- if tools %}<s>system {{ tools | tojson }}</s>{% endif %}
        {%- for m in messages %}<s>{{ 'ipython' if m.role == 'tool' else m.role }} {{ m.content }}
            {%- if 'tool_calls' in m %}
                {%- if m.tool_calls | length != 1 %}{{ raise_exception('one call at a time') }}{% endif %}
                {%- set call = m.tool_calls[0].function -%}
                {"name": "{{ call.name }}", "parameters": {{ call.arguments | tojson }}}
            {%- endif %}</s>
        {%- endfor %}<s>assistant""",
    "mistral": """
        {%- macro id(text) %}{{ text if text | length == 9 else raise_exception('nine characters') }}{% endmacro %}
        {%- if tools %}{{ tools | tojson }}{% endif %}
        {%- for m in messages %}<s>{{ m.content }}
            {%- if m.role == 'tool' %} for {{ id(m.tool_call_id) }}{% endif %}
            {%- for call in m.tool_calls %}[TOOL_CALLS]{{ call.function | tojson }} as {{ id(call.id) }}{% endfor %}</s>
        {%- endfor %}""",
    "plain": "{% for m in messages %}<s>{{ m.role }} {{ m.content }}</s>{% endfor %}",
}
TEMPLATES["mistral_args"] = TEMPLATES["mistral"].replace("[TOOL_CALLS]", "[TOOL_CALLS][ARGS]")
SPECIAL = ["</s>", "<s>", "<|python_tag|>", "[TOOL_CALLS]", "[ARGS]"]

PLACE = {
    "$defs": {"city": {"enum": ["Zürich", "東京"]}},
    "type": "object",
    "properties": {"city": {"$ref": "#/$defs/city"}, "hourly": {"type": "boolean"}},
    "required": ["city"],
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "description": "The forecast", "parameters": PLACE}},
    {"type": "function", "function": {"name": "clock"}},
]
STRICT_TOOLS = [{"type": "function", "function": tool["function"] | {"strict": True}} for tool in TOOLS]
SCHEMAS = {"weather": PLACE, "clock": {"const": {}}}
QUESTION = {"role": "user", "content": "What is it like outside?"}

ARGUMENTS = '{"city": "Zürich", "hourly": true}'
WEATHER = f'{{"name": "weather", "arguments": {ARGUMENTS}}}'
CLOCK = '{"name": "clock", "arguments": {}}'
CALLS = [("weather", ARGUMENTS), ("clock", "{}")]
ONE_CALL = {
    "hermes": f"<tool_call>\n{WEATHER}\n</tool_call>",
    "llama": "<|python_tag|>" + WEATHER.replace("arguments", "parameters"),
    "mistral": f"[TOOL_CALLS][{WEATHER}]",
    "mistral_args": f"[TOOL_CALLS]weather[ARGS]{ARGUMENTS}",
}
TWO_CALLS = {
    "hermes": f"{ONE_CALL['hermes']}\n<tool_call>\n{CLOCK}\n</tool_call>",
    "llama": f"{WEATHER}; {CLOCK}".replace("arguments", "parameters"),
    "mistral": f"[TOOL_CALLS][{WEATHER}, {CLOCK}]",
    "mistral_args": ONE_CALL["mistral_args"] + "[TOOL_CALLS]clock[ARGS]{}",
}
BAD_CITY = {name: text.replace("Zürich", "Oslo") for name, text in ONE_CALL.items()}
UNKNOWN = {name: text.replace("weather", "climate") for name, text in ONE_CALL.items()}
ANSWER = "It is sunny in Zürich."
JSON_ANSWER = '{"sky": "clear"}'
THOUGHT = "I need\nthe forecast."
THINK = f"<think>\n{THOUGHT}\n</think>\n\n"
THINK_ANSWER, THINK_CALL, THINK_JSON = (THINK + text for text in (ANSWER, ONE_CALL["hermes"], JSON_ANSWER))
OPENED_ANSWER, OPENED_CALL = (text.removeprefix("<think>\n") for text in (THINK_ANSWER, THINK_CALL))
SCRIPTS = [ANSWER, JSON_ANSWER, THINK_ANSWER, THINK_CALL, THINK_JSON, OPENED_ANSWER, OPENED_CALL]
SCRIPTS += [text for group in (ONE_CALL, TWO_CALLS, BAD_CITY, UNKNOWN) for text in group.values()]

each_format = pytest.mark.parametrize("name", ONE_CALL)


def cut(text):
    """Pieces that all differ, and end anywhere. A special token is a piece the first time, and spelled after that."""
    pieces, piece = [], ""
    for part in re.split(f"({'|'.join(map(re.escape, SPECIAL))})", text):
        if part in SPECIAL and part not in pieces:
            pieces[-1:] = ["".join(pieces[-1:]) + piece] if pieces else []
            pieces, piece = [*pieces, part], ""
            continue
        for character in part:
            piece += character
            if len(piece) >= 3 and piece not in pieces:
                pieces, piece = [*pieces, piece], ""
    pieces[-1] += piece
    return pieces


def spell(text):
    """As a byte-level vocabulary does."""
    return "".join(part for part, _ in ByteLevel(add_prefix_space=False).pre_tokenize_str(text))


PIECES = [spell(piece) for text in SCRIPTS for piece in cut(text)]
TOKENS = list(dict.fromkeys(SPECIAL + sorted(ByteLevel.alphabet()) + PIECES))


def tokens_of(text):
    return [TOKENS.index(spell(piece)) for piece in [*cut(text), "</s>"]]


def saying(text):
    """The model's logits are all 0, so biases rank the pieces, and the penalty puts each one last once it is said."""
    bias = {str(token): 1.9 - 0.02 * rank for rank, token in enumerate(tokens_of(text))}
    return {"temperature": 0, "presence_penalty": 2, "logit_bias": bias}


def write_blank_model(folder, template):
    width = 16
    config = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "dtype": "float32", "eos_token_id": 0}
    config |= {"hidden_size": width, "intermediate_size": width, "num_hidden_layers": 1, "num_attention_heads": 1}
    config |= {"vocab_size": len(TOKENS), "max_position_embeddings": 2048, "tie_word_embeddings": True}
    matrices = [f"self_attn.{name}_proj" for name in "qkvo"] + [f"mlp.{name}_proj" for name in ("gate", "up", "down")]
    shapes = {"embed_tokens": (len(TOKENS), width), "norm": width}
    shapes |= {f"layers.0.{name}": (width, width) for name in matrices}
    shapes |= {f"layers.0.{name}_layernorm": width for name in ("input", "post_attention")}
    tokenizer = {
        "added_tokens": [{"id": index, "content": text, "special": True} for index, text in enumerate(SPECIAL)],
        "decoder": {"type": "ByteLevel"},
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
        "model": {"type": "BPE", "vocab": {token: index for index, token in enumerate(TOKENS)}, "merges": []},
    }
    weights = {f"model.{name}.weight": np.zeros(shape, np.float32) for name, shape in shapes.items()}
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "chat_template.jinja").write_text(template)


@pytest.fixture(scope="module")
def servers(bin_dir, tmp_path_factory):
    """Gives the server of a template and flags, which it starts the first time."""
    with contextlib.ExitStack() as stack:

        @functools.cache
        def start(name, *flags):
            folder = tmp_path_factory.mktemp(name)
            write_blank_model(folder, TEMPLATES[name])
            plan = folder / "model.plan"
            subprocess.run([bin_dir / "vlmc", "compile", folder, "-o", plan, "--target", "cpu"], check=True)
            return Chat(stack.enter_context(serve(bin_dir, plan, "--served-model-name", "m", *flags)))

        yield start


@dataclasses.dataclass
class Reply:
    content: str | None = None
    calls: list = dataclasses.field(default_factory=list)
    finish: str = "stop"
    reasoning: str | None = None


class Chat:
    def __init__(self, server):
        self.http = server.http
        self.client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)

    def create(self, **fields):
        return self.client.chat.completions.create(**{"model": "m", "messages": [QUESTION], "max_tokens": 400} | fields)

    def whole_and_streamed(self, **fields):
        """The first choice of each; the client puts the stream's together."""
        stream = ChatCompletionStreamState()
        finish = None
        for chunk in self.create(stream=True, **fields):
            finish = finish or chunk.choices[0].finish_reason
            chunk.choices[0].finish_reason = None  # It would refuse "length".
            stream.handle_chunk(chunk)
        streamed = stream.current_completion_snapshot.choices[0]
        streamed.finish_reason = finish
        return self.create(**fields).choices[0], streamed

    def reply(self, **fields):
        whole, streamed = (
            Reply(
                choice.message.content or None,
                [(call.function.name, call.function.arguments) for call in choice.message.tool_calls or []],
                choice.finish_reason,
                getattr(choice.message, "reasoning", None) or None,
            )
            for choice in self.whole_and_streamed(**fields)
        )
        assert streamed == whole
        return whole

    def prompt(self, messages):
        tokens = self.http.post("/tokenize", json={"messages": messages, "tools": TOOLS}).json()["tokens"]
        return self.http.post("/detokenize", json={"tokens": tokens}).json()["prompt"]


def results_of(ids):
    return [{"role": "tool", "tool_call_id": id, "content": f"result {index}"} for index, id in enumerate(ids)]


def check_calls(reply):
    assert reply.calls
    assert reply.content is None
    for function, arguments in reply.calls:
        jsonschema.validate(json.loads(arguments), SCHEMAS[function])


@each_format
def test_a_round_trip_of_calls_results_and_answer(servers, name):
    chat = servers(name)
    assert chat.reply(tools=TOOLS, **saying(TWO_CALLS[name])) == Reply(None, CALLS, "tool_calls")
    for choice in chat.whole_and_streamed(tools=TOOLS, **saying(TWO_CALLS[name])):
        ids = [call.id for call in choice.message.tool_calls]
        assert len(set(ids)) == 2
        assert [call.type for call in choice.message.tool_calls] == ["function"] * 2
        messages = [QUESTION, choice.message.model_dump(), *results_of(ids)]
        assert chat.reply(messages=messages, tools=TOOLS, **saying(ANSWER)) == Reply(ANSWER)
        wanted = [json.dumps(TOOLS, ensure_ascii=False), ARGUMENTS, '"clock"', "result 0", "result 1"]
        assert re.search(".*".join(map(re.escape, wanted)), chat.prompt(messages))


@each_format
def test_the_name_comes_first_and_the_arguments_as_they_are_written(servers, name):
    chunks = servers(name).create(tools=TOOLS, stream=True, **saying(ONE_CALL[name]))
    first, *rest = (call for chunk in chunks for call in chunk.choices[0].delta.tool_calls or [])
    assert (first.index, first.type, first.function.name) == (0, "function", "weather")
    assert len(rest) > 5
    assert {(call.index, call.id, call.function.name) for call in rest} == {(0, None, None)}


@each_format
def test_a_call_that_is_cut_off_or_unknown_loses_nothing(servers, name):
    chat, text = servers(name), ONE_CALL[name]
    assert chat.reply(tools=TOOLS, **saying(UNKNOWN[name])) == Reply(UNKNOWN[name])
    pieces = cut(text)
    assert chat.reply(tools=TOOLS, max_tokens=2, **saying(text)) == Reply("".join(pieces[:2]), finish="length")
    count = len(pieces) - 7
    written = "".join(pieces[:count])[text.index(ARGUMENTS) :]
    assert chat.reply(tools=TOOLS, max_tokens=count, **saying(text)) == Reply(None, [("weather", written)], "length")


@each_format
def test_no_calls_and_one_at_most(servers, name):
    chat = servers(name)
    visible = re.sub("|".join(map(re.escape, SPECIAL)), "", ONE_CALL[name])
    assert chat.reply(**saying(ONE_CALL[name])) == Reply(visible)
    assert chat.reply(tools=TOOLS, tool_choice="none", **saying(ONE_CALL[name])) == Reply(visible)
    assert chat.reply(tools=TOOLS, parallel_tool_calls=False, **saying(TWO_CALLS[name])).calls == CALLS[:1]


@each_format
def test_a_forced_call_is_in_the_models_own_format(servers, name):
    [choice] = (
        servers(name)
        .create(tools=TOOLS, tool_choice="required", extra_body={"return_token_ids": True}, **saying(ONE_CALL[name]))
        .choices
    )
    assert choice.token_ids == tokens_of(ONE_CALL[name])


@each_format
def test_a_random_model_is_made_to_call(servers, name):
    chat = servers(name)
    at_random = [{"temperature": 1, "seed": seed, "tools": TOOLS} for seed in range(4)]
    for fields in at_random:
        reply = chat.reply(tool_choice="required", **fields)
        check_calls(reply)
        assert reply.finish == "tool_calls"
        assert len(chat.reply(tool_choice="required", parallel_tool_calls=False, **fields).calls) == 1
        reply = chat.reply(tool_choice={"type": "function", "function": {"name": "weather"}}, **fields)
        check_calls(reply)
        assert ([function for function, _ in reply.calls], reply.finish) == (["weather"], "stop")


@each_format
def test_strict_binds_the_arguments_and_leaves_the_choice_free(servers, name):
    chat = servers(name)
    assert chat.reply(tools=STRICT_TOOLS, **saying(ANSWER)) == Reply(ANSWER)
    assert chat.reply(tools=STRICT_TOOLS, **saying(ONE_CALL[name])).calls == CALLS[:1]
    for tools, keeps_the_city in [(TOOLS, True), ([TOOLS[0], STRICT_TOOLS[1]], True), (STRICT_TOOLS, False)]:
        [(_, arguments), *_] = chat.reply(tools=tools, **saying(BAD_CITY[name])).calls
        assert ("Oslo" in arguments) == keeps_the_city


@each_format
def test_a_response_format_leaves_room_for_calls(servers, name):
    chat = servers(name)
    schema = {"name": "sky", "schema": {"properties": {"sky": {"enum": ["clear"]}}, "required": ["sky"]}}
    for wanted in [{"type": "json_object"}, {"type": "json_schema", "json_schema": schema}]:
        fields = {"tools": TOOLS, "response_format": wanted}
        assert chat.reply(**fields, **saying(JSON_ANSWER)) == Reply(JSON_ANSWER)
        assert chat.reply(**fields, **saying(ONE_CALL[name])).calls == CALLS[:1]
        assert chat.reply(**fields, **saying(ANSWER), max_tokens=1).content != cut(ANSWER)[0]


def test_each_choice_has_its_own_calls(servers):
    choices = servers("hermes").create(tools=TOOLS, n=3, **saying(TWO_CALLS["hermes"])).choices
    assert len({call.id for choice in choices for call in choice.message.tool_calls}) == 6


def test_mistral_takes_ids_from_elsewhere(servers):
    ids = ["call_a_123456789", "toolu_b_123456789", "abcDEF123"]
    calls = [{"id": id, "type": "function", "function": {"name": "clock", "arguments": "{}"}} for id in ids]
    messages = [QUESTION, {"role": "assistant", "tool_calls": calls}, *results_of(ids)]
    prompt = servers("mistral").prompt(messages)
    called, answered = re.findall(r" as (\w{9})", prompt), re.findall(r" for (\w{9})", prompt)
    assert called == answered
    assert (len(set(called)), called[2]) == (3, ids[2])
    with pytest.raises(openai.BadRequestError, match=r"messages\[2\]\.tool_call_id"):
        servers("mistral").create(messages=[*messages[:2], {"role": "tool", "content": "noon"}])


def test_reasoning_is_split_from_content(servers):
    chat = servers("hermes")
    opened, closed = ({"chat_template_kwargs": {"opening": text}} for text in ("<think>\n", "<think></think>\n"))
    assert chat.reply(**saying(THINK_ANSWER)) == Reply(ANSWER, reasoning=THOUGHT)
    assert chat.reply(extra_body=opened, **saying(OPENED_ANSWER)) == Reply(ANSWER, reasoning=THOUGHT)
    assert chat.reply(extra_body=closed, **saying(THINK_ANSWER)) == Reply(THINK_ANSWER)
    assert chat.reply(extra_body=opened, **saying(ANSWER)) == Reply(reasoning=ANSWER)

    called = Reply(None, CALLS[:1], "tool_calls", THOUGHT)
    for choice in ("auto", "required"):
        assert chat.reply(tools=TOOLS, tool_choice=choice, **saying(THINK_CALL)) == called
        assert chat.reply(tools=TOOLS, tool_choice=choice, extra_body=opened, **saying(OPENED_CALL)) == called
    assert chat.reply(tools=STRICT_TOOLS, **saying(THINK_CALL)) == called
    assert chat.reply(tools=STRICT_TOOLS, **saying(THINK_ANSWER)) == Reply(ANSWER, reasoning=THOUGHT)
    json_object = {"type": "json_object"}
    assert chat.reply(response_format=json_object, **saying(THINK_JSON)) == Reply(JSON_ANSWER, reasoning=THOUGHT)


def test_flags_override_the_template(servers):
    chat = servers("llama", "--tool-call-parser", "hermes", "--reasoning-parser", "deepseek_r1")
    assert chat.reply(tools=TOOLS, **saying(OPENED_CALL)) == Reply(None, CALLS[:1], "tool_calls", THOUGHT)


def test_a_template_that_ignores_tools_refuses_them(servers):
    chat = servers("plain")
    with pytest.raises(openai.BadRequestError, match="chat template ignores tools") as refusal:
        chat.create(tools=TOOLS)
    assert refusal.value.param == "tools"
    assert chat.reply(tools=TOOLS, tool_choice="none", **saying(THINK_ANSWER)) == Reply(THINK_ANSWER)
    assert chat.reply(tools=[], tool_choice="auto", **saying(ANSWER)) == Reply(ANSWER)


def function(**fields):
    return {"type": "function", "function": {"name": "f"} | fields}


def after_calls(calls):
    return {"messages": [QUESTION, {"role": "assistant", "tool_calls": calls}]}


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"tools": {"name": "f"}}, "tools"),
        ({"tools": [function(name=f"f{index}") for index in range(1025)]}, "tools"),
        ({"tools": ["f"]}, "tools[0]"),
        ({"tools": [{"type": "web_search"}]}, "tools[0].type"),
        ({"tools": [{"type": "function", "name": "f"}]}, "tools[0].function"),
        ({"tools": [function(name='a"b')]}, "tools[0].function.name"),
        ({"tools": [function(), function()]}, "tools[1].function.name"),
        ({"tools": [function(description=1)]}, "tools[0].function.description"),
        ({"tools": [function(strict="yes")]}, "tools[0].function.strict"),
        ({"tools": [function(parameters={"type": "array"})]}, "tools[0].function.parameters"),
        ({"tools": [function(parameters={"properties": {"a": {"type": "x"}}}, strict=True)]}, "tools"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": "any"}, "tool_choice"),
        ({"tools": TOOLS, "tool_choice": function()}, "tool_choice.function.name"),
        ({"tools": TOOLS, "parallel_tool_calls": 1}, "parallel_tool_calls"),
        (after_calls(function()), "messages[1].tool_calls"),
        (after_calls([function(), "f"]), "messages[1].tool_calls[1]"),
        (after_calls([function() | {"id": 1}]), "messages[1].tool_calls[0].id"),
        (after_calls([{"type": "custom"}]), "messages[1].tool_calls[0].type"),
        (after_calls([{"name": "f"}]), "messages[1].tool_calls[0].function"),
        (after_calls([function(name=None)]), "messages[1].tool_calls[0].function.name"),
        (after_calls([function(arguments=1)]), "messages[1].tool_calls[0].function.arguments"),
        ({"messages": results_of([1])}, "messages[0].tool_call_id"),
    ],
)
def test_bad_fields_are_named(servers, fields, param):
    with pytest.raises(openai.BadRequestError) as refusal:
        servers("hermes").create(extra_body=fields)
    assert refusal.value.param == param
