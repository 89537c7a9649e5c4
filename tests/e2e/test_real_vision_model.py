"""The real SmolVLM-256M-Instruct, in f32 on the CPU, against transformers' greedy tokens about photographs."""

import subprocess

import pytest
import torch
from huggingface_hub import snapshot_download
from PIL import Image
from serving import image_part, serve
from transformers import AutoModelForImageTextToText, AutoProcessor

NEW_TOKENS = 16


@pytest.fixture(scope="module")
def checkpoint():
    return snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=["*.json", "model.safetensors"])


@pytest.fixture(scope="module")
def plan(bin_dir, checkpoint, tmp_path_factory):
    path = tmp_path_factory.mktemp("smolvlm") / "smolvlm.plan"
    subprocess.run(
        [bin_dir / "vlmc", "compile", checkpoint, "-o", path, "--target", "cpu", "--dtype", "f32"], check=True
    )
    return path


@pytest.fixture(scope="module")
def server(bin_dir, plan):
    with serve(bin_dir, plan, "--max-num-seqs", 1) as running:
        yield running


@pytest.fixture(scope="module")
def processor(checkpoint):
    return AutoProcessor.from_pretrained(checkpoint, backend="pil")


@pytest.fixture(scope="module")
def greedy(checkpoint, processor):
    """The length of the prompt, and the tokens that follow it."""
    model = AutoModelForImageTextToText.from_pretrained(checkpoint, dtype=torch.float32)

    def generate(turns, **options):
        text = processor.apply_chat_template(chat(turns, lambda _: {"type": "image"}), add_generation_prompt=True)
        images = [Image.open(item).convert("RGB") for turn in turns for item in turn if not isinstance(item, str)]
        inputs = processor(text=text, images=[images] if images else None, return_tensors="pt", **options)
        length = inputs["input_ids"].shape[1]
        return length, model.generate(**inputs, do_sample=False, max_new_tokens=NEW_TOKENS)[0, length:].tolist()

    return generate


def chat(turns, part_of):
    """The user and the assistant take turns, each a list of texts and paths."""
    return [
        {
            "role": ["user", "assistant"][index % 2],
            "content": [{"type": "text", "text": item} if isinstance(item, str) else part_of(item) for item in turn],
        }
        for index, turn in enumerate(turns)
    ]


@pytest.mark.parametrize(
    "turns",
    [
        [["earth.gif", "Describe this image."]],
        [["What is the person wearing?", "ouster.png"]],
        [["earthris.gif", "What is this?"], ["The Earth, seen from the Moon."], ["ouster.png", "And this?"]],
        [["What is the capital of France?"]],
    ],
    ids=["image first", "text first", "two turns", "no image"],
)
def test_the_server_matches_transformers(server, greedy, photographs, turns):
    turns = [[photographs / item if item.endswith((".gif", ".png")) else item for item in turn] for turn in turns]
    messages = chat(turns, lambda path: image_part(path.read_bytes(), detail="low"))
    body = {"messages": messages, "temperature": 0, "max_tokens": NEW_TOKENS, "return_token_ids": True}
    reply = server.http.post("/v1/chat/completions", json=body).raise_for_status().json()
    expected = greedy(turns, do_image_splitting=False)
    assert (reply["usage"]["prompt_tokens"], reply["choices"][0]["token_ids"]) == expected


def test_the_terminal_matches_transformers_on_tiles(bin_dir, plan, greedy, processor, photographs, tmp_path):
    # A strip makes five tiles, where the whole photograph would make thirteen.
    strip, question = tmp_path / "strip.jpg", "What does this photograph show?"
    Image.open(photographs / "earth.gif").convert("RGB").crop((0, 20, 320, 95)).save(strip, quality=90)
    flags = ["--image", strip, "--prompt", question, "--temperature", "0", "--max-tokens", str(NEW_TOKENS)]
    result = subprocess.run([bin_dir / "vlmrun", plan, *flags], check=True, capture_output=True, text=True)
    assert result.stdout == processor.decode(greedy([[strip, question]])[1], skip_special_tokens=True) + "\n"
    assert "320 x 75, seen at 2048 x 512 in 320 tokens" in result.stderr
