"""The page at /, in headless Chromium."""

import re
import shutil

import pytest
from browser import open_tab
from serving import image_part, serve
from tiny_api_model import noise
from tiny_api_model import tiny as tiny

pytestmark = pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")

MARKUP = "<img src=x onerror=\"document.title='ran'\"><b>bold</b>"
IDLE = "document.querySelector('#send').textContent == 'Send'"


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    with open_tab(tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def texts(tab, selector):
    return tab.value(f"[...document.querySelectorAll({selector!r})].map((element) => element.textContent)")


def say(tab, text):
    tab.type("#text", text)
    tab.wait_for(IDLE)


def test_a_dropped_image_is_answered_as_the_api_answers_it(tiny, tab, tmp_path):
    (tmp_path / "noise.png").write_bytes(noise(112, 84))
    with tiny.serve("--max-output-tokens", 40) as api:
        tab.open(api.server.url)
        tab.wait_for("document.title == 'tiny'")
        tab.drop(tmp_path / "noise.png")
        tab.wait_for("document.querySelector('#attached img')?.naturalWidth == 112")
        say(tab, "What is it?")
        expected = api.chat(image_part(noise(112, 84)), "What is it?")
        assert texts(tab, ".content") == [expected.choices[0].message.content]
        assert expected.choices[0].message.content != api.chat("What is it?").choices[0].message.content
        [speed] = texts(tab, ".speed")
        assert re.fullmatch(rf"{expected.usage.completion_tokens} tokens, [\d.]+ tokens/s; the first in \d+ ms", speed)

        say(tab, "x" * 600)
        assert "context length" in texts(tab, "#problem")[0]
        assert (tab.value("document.querySelector('#text').value"), len(texts(tab, "article"))) == ("x" * 600, 2)


def test_markup_from_the_model_stays_text(bin_dir, smollm_plan, tab):
    # With the message written twice, the model goes on repeating it.
    template = "{{ (messages[-1].content ~ '\n') * 4 }}"
    flags = ["--chat-template", template, "--override-generation-config", '{"temperature": 0, "max_new_tokens": 30}']
    with serve(bin_dir, smollm_plan, *flags, "--served-model-name", MARKUP, "--api-key", "secret") as server:
        tab.open(server.url)
        tab.wait_for("!document.querySelector('#key').hidden")
        tab.type("#key", "secret")
        tab.wait_for("document.title != 'vlmrun'")
        say(tab, MARKUP)
        assert texts(tab, ".content")[0].startswith(MARKUP)
        assert texts(tab, ".user") == texts(tab, "h1") == [MARKUP]
        assert texts(tab, "img, b") == []
