"""Chat templates render exactly as transformers' `apply_chat_template` renders them, and fail where it fails."""

import json
import random
import subprocess
from datetime import datetime

import pytest

NOW = 1_772_712_245  # 5 March 2026
SPECIAL_TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}


@pytest.fixture(scope="module")
def ours(bin_dir):
    with subprocess.Popen(
        [bin_dir / "jinja_driver"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, encoding="utf-8"
    ) as driver:

        def render(template, variables):
            request = {"template": template, "variables": SPECIAL_TOKENS | variables, "now": NOW}
            print(json.dumps(request), file=driver.stdin, flush=True)
            return json.loads(driver.stdout.readline())

        yield render


@pytest.fixture(scope="module")
def theirs():
    from tokenizers import Tokenizer, models
    from transformers import PreTrainedTokenizerFast
    from transformers.utils import chat_template_utils

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=Tokenizer(models.BPE()), **SPECIAL_TOKENS)

    class Clock:
        @staticmethod
        def now():
            return datetime.fromtimestamp(NOW)

    def render(template, variables):
        others = {name: value for name, value in variables.items() if name != "messages"}
        return tokenizer.apply_chat_template(variables["messages"], chat_template=template, tokenize=False, **others)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(chat_template_utils, "datetime", Clock)
        yield render


@pytest.fixture
def check(ours, theirs):
    def compare(template, variables):
        assert ours(template, variables) == {"text": theirs(template, variables)}, template

    return compare


def lines(text):
    return [line for line in text.splitlines() if line]


DATA = {
    "messages": [{"role": "user", "content": "Hi"}],
    "s": " Héllo, wörld-wide 🌍 web\u00a0\n",
    "odd": 'it\'s "q" \\ <a&b> \t\r\n\b\f\x00\x1f\x7f\x85\xa0\u200b\u2028 é 中 🌍 \U000e0001',
    "n": [3, 1, 4, 1, 5],
    "words": ["pear", "Apple", "fig", "apple"],
    "d": {"b": 1, "a": [True, None, 2.5], "C": {}, "items": "key", "update": 0},
    "people": [
        {"name": "Bo", "age": 30, "pet": {"kind": "cat"}},
        {"name": "al", "age": 25, "pet": {"kind": "dog"}, "vip": True},
        {"name": "Cy", "age": 30, "pet": {"kind": "cat"}, "vip": False},
    ],
    "floats": [0.0, -0.0, 1.0, 0.1, 1e-4, 1e-5, 1.5e15, 1e16, 1.25e100, 123456.789, 5e-324],
    "huge": [2**63 - 1, -(2**63), 2**64 - 1],
    "nothing": None,
}

# Each line is printed as a tuple, which shows the type of every item.
EXPRESSIONS = lines(r"""
1, 1_000, 1.5, 2e3, 1.5E-7, true, False, none, None, (), (1,), [], [1,], {}, {'a': {'b': 1}}, {1: 2, 1: 3}
'a' "b", 'a\n\t\\\'\"', '\x41\u00e9\U0001F30D\101\0', '\q', '}} %} #}', "it's", 'é'
odd, floats, huge, d, missing, tools, documents, add_generation_prompt, bos_token
1 + 2 * 3, (1 + 2) * 3, 7 - 2 - 1, 7 / 2, 6 / 3, 2 ** 3 ** 2, 2 ** -1, -n[0] ** 2, +true, -1.5, - -2, true + true
7 // 2, -7 // 2, 7 // -2, 7 % 3, -7 % 3, 7 % -3, -6 % 3, 7.5 // 2, -7.5 // 2, -7.5 % 2, 0.1 + 0.2, 1 // 0.1
'ab' * 2, 2 * 'ab', 'ab' * -1, [1] * 3, n + [9], (1,) + (2,), n[::-1] + n[1:], 1 ~ 'a' ~ none ~ missing ~ [1], 1 ~ 2 * 3
1 < 2 < 3, 1 < 3 < 2, 1 == 1.0, 1 == true, 'a' != 'b', 'é' > 'z', [1, 2] < [1, 3], [1] <= [1, 0], 2 >= 2.5, [1] == (1,)
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, {'a': 1} == {'a': 2}, missing == missing, missing == none, '1' == 1
'é' in s, '' in s, 'x' not in s, 4 in n, 'b' in d, 1 in d, 1 in missing, missing in n, not 1 in n
0 or 'a', 'a' and '', none or [] or 0, 1 or missing.x, 0 and missing.x, not missing, not not s, not 1 == 2
'a' if n else 'b', 'a' if 0, 1 if 0 else 2 if 0 else 3, 1 if 1 if 0 else 5, (1 | nope) if 0 else 2
n[0], n[-1], n[9], n[-9], n.1, n['a'], n[true], [[1, 2]].0.1, s[2], s[-3], s[99], nothing.x, nothing[0], s.role
d.b, d['a'][2], d.x, d['items'], d.items is callable, d['keys'] is defined, d.update, d['update'], n.append is defined
n[1:], n[:-1], n[::-1], n[1:][::-2][1:], n[9:], n[-9:2], n[3:1], n[none:2], s[1:4], s[:-3], s[::-1], (1, 2)[1:]
missing is defined, missing is undefined, nothing is defined, nothing is none, missing is not none, not n is string
0 is false, false is false, 1 is true, true is true, true is boolean, true is integer, true is number, 1.0 is float
[s, n, d, missing, 1, none] | select('iterable') | list, [s, n, d, missing, 1, n | select] | select('sequence') | list
d is mapping, n is mapping, s is string, 3 is odd, 3 is even, 9 is divisibleby 3, 9 is divisibleby(2), 1 is in n
1 is eq 1, 1 is ne 1, 1 is lt 2, 1 is le 0, 1 is gt 0, 1 is ge 2, 'a' is lower, 'a1' is upper, 'trim' is filter
true is sameas true, 1 is sameas true, none is sameas none, d is sameas d, d is sameas people[0], 'odd' is test
s | trim, s | trim(' H\n'), 5 | trim, missing | trim, none | trim, s | length, d | count, missing | length
s | upper, s | lower, s | title, 'o\'neil (x) é' | title, 'hELLO wORLD' | capitalize, 'straße' | upper, none | upper
s | replace('l', 'L'), s | replace('l', '', 2), 'aé' | replace('', '-'), 'aé' | replace('', '-', 2), 11 | replace(1, 2)
'a\nb\n\nc\n' | indent, 'a\r\n\nb' | indent(2, true), 'a\n\nb' | indent('>', blank=true), '' | indent(first=true)
missing | default('x'), none | default('x'), '' | d('x', true), 0 | default(1, boolean=true), missing | default
'12' | int, ' -3 ' | int, '2.9' | int, 'x' | int(7), -2.9 | int, none | int, true | int, '1e3' | float, 'x' | float
-3 | abs, -2.5 | abs, 2.5 | round, 2.675 | round(2), 2.1 | round(0, 'ceil'), 2.19 | round(1, 'floor'), 3 | round
d | string, none | string, missing | string, 1.0 | string, s | list, d | list, missing | list, (1, 2) | list
(odd | e) ~ '', ('<' | safe + '<') ~ '', ('<' + '<' | safe) ~ '', '<' | safe ~ '<', ('<' | safe | trim | e) ~ ''
odd | tojson, odd | tojson(ensure_ascii=true), floats | tojson, huge | tojson, none | tojson, (1, 'a') | tojson
d | tojson, d | tojson(indent=2), d | tojson(indent='\t'), d | tojson(indent=0), [[], [{}]] | tojson(indent=1)
d | tojson(sort_keys=true, separators=(',', ':')), {1: 2, none: 3, true: 4, 1.5: 5} | tojson, 1e999 | tojson
n | first, n | last, [] | first, s | first, s | last, d | first, n | reverse | list, s | reverse, n | select | first
n | join, n | join(', '), people | join('/', attribute='name'), missing | join, n | sum, people | sum('age', 1)
n | sort, words | sort, words | sort(case_sensitive=true), words | sort(true), people | sort(attribute='age,name')
d | dictsort, d | dictsort(true), {'a': 2, 'b': 1} | dictsort(by='value'), d | dictsort(reverse=true) | first
n | min, n | max, words | min, people | max(attribute='age'), [] | max, d | items | list, missing | items | list
n | unique | list, words | unique | list, words | unique(true) | list, [1, 1.0, true, '1'] | unique | list
people | map(attribute='pet.kind') | list, people | map(attribute='vip', default=0) | list, none | map('trim') | list
words | map('replace', 'p', 'b') | map('upper') | list, d | items | map(attribute='0') | list, n | map('string') | list
n | select('odd') | list, n | reject('>', 3) | list, [0, 1, ''] | select | list, n | select('in', [1, 4]) | list
people | selectattr('vip') | list, people | rejectattr('vip', 'defined') | list, none | selectattr('x') | list
people | selectattr('pet.kind', 'equalto', 'cat') | map(attribute='name') | join, 'always' if [] | select else 'never'
s.strip(), s.lstrip(), s.rstrip(), s.strip('\n H'), 'éaé'.lstrip('é'), s.upper(), s.title(), "o'neil".title()
s.split(), s.split(none, 1), s.split('l'), s.split('l', 1), s.split(sep='ö'), ''.split(), ''.split(','), s.split(' ')
s.rsplit(), s.rsplit(none, 1), s.rsplit('l', 1), 'aaa'.rsplit('aa'), odd.splitlines(), odd.splitlines(true)
s.startswith(' H'), s.startswith(('x', ' ')), s.startswith('llo', 3), s.endswith('\n'), s.endswith(()), s.endswith('')
s.find('w'), s.find('w', 9), s.find('?'), s.rfind('w'), s.index('🌍'), s.count('l'), 'aaa'.count('aa'), s.count('')
s.partition('w'), s.rpartition('w'), s.partition('?'), s.rpartition('?'), s.removeprefix(' H'), s.removesuffix('x')
s.replace('w', 'v', 1), '-'.join(words), '12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' \n'.isspace()
'{}-{}'.format(1, 'a'), '{1}{0}{{}}'.format('a', 'b'), '{x!r} {y:.2f} {z:03d}'.format(x='a', y=1, z=7)
'%s=%d%%' % ('a', 1), '%s' % n, '%(b)s' % d, '%05.1f|%r|%x' | format(2.25, 'a', 255), '%(k)s' | format(k=1)
d.get('b'), d.get('x'), d.get('x', 2), d.keys() | list, d.values() | list, d.items() | list, n.index(4), n.count(1)
range(3) | list, range(1, 8, 3) | list, range(3, -1, -1) | list, range(0) | list, range(9)[2::3] | list, 2 in range(3)
dict(a=1), dict(people[0], age=1), dict([('a', 1)], **{'b': 2}), range(*[1, 3]) | list, namespace({'a': 1}, b=2).a
strftime_now('%d %b %Y'), strftime_now('%A, %B %-d, %y %H:%M:%S %%'), strftime_now is defined
""")

STATEMENTS = lines(r"""
{% if 0 %}a{% elif missing %}b{% elif n %}c{% else %}d{% endif %}{% if 0: %}e{% else: %}f{% endif %}
{% if 0 %}{{ 1 | nope }}{{ 1 is nope }}{% endif %}{{ 1, 2 }}{{ missing }}{{ none }}{{ 'a' if 0 }}
{% for x in n %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first, loop.last] }}{% endfor %}
{% for x in n if x > 1 %}{{ [loop.previtem, loop.nextitem, loop.last, loop.length, loop.depth] }}{% endfor %}
{% for x in n | sort %}{{ loop.cycle('a', 'b') }}{{ loop.changed(x) }}{% endfor %}
{% for x in 1, 2 %}{% for c in 'aé' if loop.first %}{{ loop.index }}{{ c }}{% endfor %}{{ loop.index }}{% endfor %}
{% for k, v in d.items() %}{{ k }}={{ v }};{% endfor %}{% for k in d %}{{ k }}{% endfor %}
{% for a, (b, c) in [[1, 'xy']] %}{{ c }}{{ b }}{{ a }}{% endfor %}{% set a, b = 1, 2 %}{{ b }}{{ a }}
{% for x in missing %}a{% else %}b{% endfor %}{% for x in n if x > 9 %}c{% else %}d{% endfor %}
{% for x in n %}{% if x == 1 %}{% continue %}{% elif x == 5 %}{% break %}{% endif %}{{ x }}{% else %}e{% endfor %}
{% for x in n %}{% break %}{% else %}e{% endfor %}
{% for x in n %}{% set t %}a{% if x == 4 %}{% break %}{% endif %}{% endset %}{{ t }}{% endfor %}
{% set ns = namespace(done=false) %}{% for x in n if not ns.done %}{{ x }}{% set ns.done = x == 4 %}{% endfor %}
{% set y = 0 %}{% for x in n %}{{ y }}{% set y = y + x %}{{ y }}{% endfor %}{{ y }}{{ x }}
{% if 1 %}{% set y = 1 %}{% endif %}{{ y }}{% set n = n[1:] %}{{ n }}
{% set a = namespace(t='', l=[]) %}{% for x in n %}{% set a.t, a.l = a.t ~ x, a.l + [x] %}{% endfor %}{{ a.t, a.l }}
{% set a = 'xx' + 'y' %}{% set b = a + '1' %}{% set c = a + '2' %}{{ a, b, c, b[1:] + '3', b[:2] + '4', b }}
{% set a = n + [0] %}{% set b = a + [1] %}{% set c = a + [2] %}{{ a, b, c, b[1:] + [b], b[:2] + [4], b }}
{% set t | trim | upper %} a{{ 1 }} {% set inner = 1 %}{% endset %}[{{ t }}{{ inner }}]
{% filter replace('a', 'b') | upper %}a{{ 'a' }}c{% endfilter %}
{% with a = 1, n = n[0] %}{{ a }}{{ n }}{% set b = 2 %}{% endwith %}{{ a }}{{ b }}{{ n }}
{% generation %}a{% set y = 1 %}{{ y }}{% endgeneration %}{{ y }}
{% macro f(a, b=a ~ '!', s=none, n=0) %}{{ a, b, s }}{% endmacro %}{{ f(1) }}{{ f(1, s=3) }}{{ f() | length }}
{% macro f(k) %}{{ k }}{{ g(k - 1) if k }}{% endmacro %}{% macro g(k) %}{{ f(k) }}{% endmacro %}{{ f(50) }}
{% set y = 1 %}{% macro f() %}{{ y }}{{ x }}{% endmacro %}{% set y = 2 %}{% for x in n %}{{ f() }}{% endfor %}
{% macro f(a) %}{{ a, varargs, kwargs }}{% endmacro %}{{ f(1, 2, 3, z=4) }}
{% macro each(l) %}{% for x in l %}{{ caller(x) }}{% endfor %}{% endmacro %}{% call(v) each(n) %}<{{ v }}>{% endcall %}
{% raw %}{{ a }}{% if %}{# b #}{% endraw %}{# {{ c }} #}{ { } } #} %}
""")

REFUSED_AT_PARSE = lines(r"""
{{ 1 | nope }}
{{ 1 is nope }}
{% if 0 %}{% for x in n %}{{ x | nope }}{% endfor %}{% endif %}
{% if 0 %}{% macro f() %}{{ 1 | nope }}{% endmacro %}{% endif %}
{{ [1 | nope, 2 if 3] }}
{% do n.append(1) %}
{% if 1 %}
{% if 1 %}{% endfor %}
{% endif %}
{% if 1 %}{% else %}{% elif 2 %}{% endif %}
{% break %}
{% for x in n %}{% generation %}{% break %}{% endgeneration %}{% endfor %}
{% set d['b'] = 1 %}
{{ }}
{{ 1 + }}
{{ (1 }}
{{ 1 2 }}
{{ 'a }}
{{ '\x4' }}
{{ a ? b }}
{{ 1
{# a
{% raw %}a
""")

REFUSED_AT_RENDER = lines(r"""
missing.x
missing[0]
missing + 'a'
missing()
missing | tojson
missing | int
missing < 1
'a' + 1
'a' + n
'a' + nothing
'a' < 1
1 in 'a'
1 in nothing
1 / 0
1 % 0
-s
nothing[1:]
nothing | length
nothing | list
n | select | length
n | select | tojson
n | items | list
n[::0]
n.append(1)
d.update({})
d.pop('b')
s.split('')
s.strip(1)
s.index('?')
s | upper(1)
s | indent(nope=1)
s | replace('a')
n | map('nope') | list
1 | nope if 1
'%s %s' % 1
'{} {}'.format(1)
range(100001)
""")


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_expression(check, expression):
    check("{{ (" + expression + ",) }}", DATA)


@pytest.mark.parametrize("template", STATEMENTS)
def test_statement(check, template):
    check(template, DATA)


@pytest.mark.parametrize("template", REFUSED_AT_PARSE)
def test_refused_at_parse(ours, theirs, template):
    from jinja2 import TemplateSyntaxError

    with pytest.raises((TemplateSyntaxError, SyntaxError)):
        theirs(template, DATA)
    assert ours(template, DATA)["parse_error"].startswith("chat template, line 1: ")


@pytest.mark.parametrize("expression", REFUSED_AT_RENDER)
def test_refused_at_render(ours, theirs, expression):
    from jinja2 import TemplateRuntimeError

    template = "{{ " + expression + " }}"
    with pytest.raises((TemplateRuntimeError, TypeError, ValueError, IndexError, ArithmeticError)):
        theirs(template, DATA)
    assert ours(template, DATA)["render_error"].startswith("chat template, line 1: ")


def test_every_slice(check):
    template = """
    {%- set bounds = [none, -7, -5, -2, -1, 0, 1, 2, 5, 7] %}
    {%- for value in [n, 'abcde', 'aé中🌍z', ''] %}{% for start in bounds %}{% for stop in bounds %}
    {%- for step in [none, 1, 2, 9, -1, -2, -9] %}{{ value[start:stop:step] }},{% endfor %}
    {% endfor %}{% endfor %}{% endfor %}"""
    check(template, DATA)


def test_whitespace_control(check):
    rng = random.Random(1)

    def text():
        return "".join(rng.choices(["", " ", "\t", "\n", "\n", "\r\n", "\u00a0", "a"], k=3))

    def sign(signs="-+"):
        return rng.choice(["", "", *signs])

    def piece():
        return rng.choice(
            [
                "{{" + sign() + " 1 " + sign("-") + "}}",
                "{%" + sign() + " set x = 1 " + sign() + "%}",
                "{#" + sign() + " note " + sign() + "#}",
                "{%" + sign() + " raw " + sign("-") + "%}" + text() + "{%" + sign() + " endraw " + sign() + "%}",
            ]
        )

    for _ in range(200):
        check("".join(text() + piece() for _ in range(5)) + text(), DATA)


# Written for this test, each in the manner of a group of released templates.
TEMPLATES = {
    "tagged_tools_and_reasoning": r"""
{%- set state = namespace(last_question=-1) %}
{%- for turn in messages[::-1] if state.last_question < 0 %}
    {%- if turn.role == 'user' %}{% set state.last_question = messages | length - loop.index %}{% endif %}
{%- endfor %}
{%- for tool in tools or [] %}{{ '<tool>' + tool | tojson + '</tool>\n' }}{% endfor %}
{%- for turn in messages %}
    {%- set text = turn.content if turn.content is string else '' %}
    {%- if turn.role != 'tool' or loop.previtem.role != 'tool' %}{{ '[' ~ turn.role ~ ']\n' }}{% endif %}
    {%- if '</think>' in text and loop.index0 < state.last_question %}
        {%- set text = text.split('</think>')[-1].lstrip('\n') %}
    {%- endif %}
    {{- text }}
    {%- for call in turn.tool_calls %}
        {%- if call.function is defined %}{% set call = call.function %}{% endif %}
        {{- '\n<call>' + {'name': call.name, 'arguments': call.arguments} | tojson + '</call>' }}
    {%- endfor %}
    {%- if turn.role != 'tool' or loop.last or messages[loop.index].role != 'tool' %}{{ eos_token }}{% endif %}
{%- endfor %}
{%- if add_generation_prompt %}[assistant]{{ '<think></think>' if enable_thinking is false }}{% endif %}
""",
    "dated_header": r"""
{{- bos_token }}
{% if today is not defined %}
    {% set today = strftime_now('%d %b %Y') if strftime_now is defined else 'unknown' %}
{% endif %}
{# The opening turn moves into the header. #}
{% if messages[0]['role'] == 'system' %}
    {% set header, messages = messages[0]['content'] | trim, messages[1:] %}
{% endif %}
{{ today }}: {{ header | default('no rules') }}
{% if tools is not none %}{{ tools | map('tojson', indent=4) | join('\n\n') }}{% endif %}
{% for turn in messages %}
    {% if 'tool_calls' in turn %}
        {{ raise_exception('One call a turn, not ' ~ turn.tool_calls | length) if turn.tool_calls | length != 1 }}
        {% for name, value in turn.tool_calls[0].function.arguments | items %}
            {{- name }}={{ value }}{{ ', ' if not loop.last }}
        {%- endfor %}
    {% elif turn.role == 'tool' and turn.content is iterable %}
        {{ turn.content | tojson }}
    {% else %}
        {{ turn.content | trim }}
    {% endif %}
{% endfor %}
""",
    "alternating_roles": r"""
{%- set spoken = messages | rejectattr('role', 'in', ['system', 'tool'])
                        | selectattr('tool_calls', 'undefined') | list %}
{%- for turn in spoken if (turn.role == 'user') != (spoken.index(turn) is even) %}
    {{- raise_exception('Speakers must take turns') }}
{%- endfor %}
{%- set questions = spoken | selectattr('role', 'equalto', 'user') | list %}
{%- for turn in messages %}
    {%- if tools and turn == questions[-1] %}
        {%- for key, value in tools[0].function.items() if key != 'description' %}
            {{- key }}:{{ value | tojson }};
        {%- endfor %}
    {%- endif %}
    {%- for call in turn.get('tool_calls', []) %}
        {{- (call.function | tojson)[:-1] + ', "id": "' + call.id[-9:] + '"}' }}
    {%- endfor %}
    {{- '(' + turn.content | string + ')' }}
{%- endfor %}
""",
    "images_and_video": r"""
{% set seen = namespace(image=0, video=0) %}
{% macro part_text(part, numbered=true) %}
    {%- if part['type'] == 'image' or 'image_url' in part %}
        {%- set seen.image = seen.image + 1 %}{% if numbered %}#{{ seen.image }} {% endif %}<image>
    {%- elif 'video' in part %}{% set seen.video = seen.video + 1 %}<video {{ seen.video }}>
    {%- else %}{{ part.text }}{% endif %}
{% endmacro %}
{% for turn in messages %}
{{ turn['role'] | capitalize }}{{ ':' if turn['content'][:1] and turn['content'][0]['type'] == 'image' else ': ' }}
    {% generation %}
    {% if turn.content is string %}{{ turn.content }}
    {% else %}{% for part in turn.content %}{{ part_text(part) }}{% endfor %}{% endif %}
    {% endgeneration %}
{% endfor %}
""",
}

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "forecast",
            "description": "The weather in <city> & 'around', in °C",
            "parameters": {
                "type": "object",
                "properties": {"city": {"type": "string"}, "days": {"type": "array", "items": {"maximum": 7.0}}},
                "required": ["city"],
            },
        },
    }
]


def turn(role, content, **more):
    return {"role": role, "content": content, **more}


def calls(*cities):
    arguments = [{"city": city, "days": [1, 2.5], "exact": True, "unit": None} for city in cities]
    functions = [{"name": "forecast", "arguments": each} for each in arguments]
    return turn("assistant", "", tool_calls=[{"id": "a1b2c3d4e", "type": "function", "function": f} for f in functions])


RESULT = turn("tool", '{"high": 21}', tool_call_id="a1b2c3d4e")
TEXT_CONVERSATIONS = [
    [turn("user", "Hi")],
    [turn("system", " Be brief.\n"), turn("user", "你好 🌍\r\n"), turn("assistant", ""), turn("user", DATA["odd"])],
    [turn("user", "{{ bos_token }} {% if %} {# #} %s {}"), turn("assistant", "{{ raise_exception('no') }}")],
    [turn("user", "1+1?"), turn("assistant", "<think>\nhm\n</think>\n\n2"), turn("user", "Sure?")],
    [turn("user", "One"), turn("user", "Two")],
    [turn("user", "Zürich?"), calls("Zürich"), RESULT, turn("assistant", "Mild."), turn("user", "Thanks")],
    [turn("user", "Both?"), calls("Oslo", "Lima"), RESULT, RESULT],
]
PARTS = [{"type": "image"}, {"type": "text", "text": "And "}, {"image_url": {"url": "a.png"}}, {"video": "b.mp4"}]


def settings(conversations):
    for messages in conversations:
        yield {"messages": messages}
        yield {"messages": messages, "add_generation_prompt": True, "tools": TOOLS}
        yield {"messages": messages, "add_generation_prompt": True, "enable_thinking": False}


@pytest.mark.parametrize("name", TEMPLATES)
def test_conversations(ours, theirs, name):
    from jinja2 import TemplateError

    for variables in settings([*TEXT_CONVERSATIONS, [turn("user", PARTS)]]):
        try:
            expected = {"text": theirs(TEMPLATES[name], variables)}
        except TemplateError as refusal:
            expected = {"render_error": str(refusal)}
        assert ours(TEMPLATES[name], variables) == expected


def test_smollm2(check, smollm_dir):
    template = json.loads((smollm_dir / "tokenizer_config.json").read_text(encoding="utf-8"))["chat_template"]
    for variables in settings(TEXT_CONVERSATIONS):
        check(template, variables)
