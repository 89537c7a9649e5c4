"""A crowd of image and video requests against transformers, with steps that overlap and a cache that preempts."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from logits_check import check_logits
from random_checkpoint import PARTS_TEMPLATE
from random_vision_models import write_vision_checkpoint
from serving import data_url, image_part, serve
from test_vision_models import PROMPTS, RECIPES
from vision_check import Picture, VisionReference

LETTER, NEW_TOKENS, TOP = "a", 48, 20  # Each reply is forced to repeat the letter.
CONTEXT = 320


def part_of(item):
    if isinstance(item, str):
        return {"type": "text", "text": item}
    files = []
    for frame in item.frames():
        frame.save(file := io.BytesIO(), "BMP")
        files.append(file.getvalue())
    if isinstance(item, Picture):
        return image_part(files[0])
    options = item.request([])
    del options["frames"]
    return {"type": "video_url", "video_url": {"url": list(map(data_url, files)), **options}}


def top_logprobs(states, prompt_lengths):
    hidden, head = states
    rows = [rows[length - 1 :][:NEW_TOKENS] @ head.T for rows, length in zip(hidden, prompt_lengths, strict=True)]
    return np.concatenate([logits.float().log_softmax(-1).topk(TOP).values.numpy() for logits in rows])


@pytest.mark.parametrize("name", ["qwen2.5-release", "qwen3"])
@pytest.mark.parametrize(("target", "dtype"), [("cpu", "f32"), pytest.param("sm_90", "bf16", marks=pytest.mark.gpu)])
def test_a_crowd_matches_transformers(bin_dir, tmp_path, name, target, dtype):
    recipe = RECIPES[name]
    model = write_vision_checkpoint(recipe, tmp_path)
    (tmp_path / "chat_template.jinja").write_text("{% for turn in messages %}" + PARTS_TEMPLATE + "{% endfor %}")
    answered = {key: [*prompt, LETTER * NEW_TOKENS] for key, prompt in PROMPTS.items()}
    reference = VisionReference(recipe, model, answered, target)
    limits = ["--max-num-seqs", "8", "--max-num-batched-tokens", "48", "--max-model-len", str(CONTEXT)]
    reference.compile(bin_dir, tmp_path, tmp_path, "--dtype", dtype, *limits)

    def ask(prompt):
        body = {"messages": [{"role": "user", "content": list(map(part_of, prompt))}], "max_tokens": NEW_TOKENS}
        body |= {"logit_bias": {recipe.tokenizer().token_to_id(LETTER): 100}, "logprobs": True, "top_logprobs": TOP}
        reply = server.http.post("/v1/chat/completions", json=body).raise_for_status().json()
        return [
            [top["logprob"] for top in token["top_logprobs"]] for token in reply["choices"][0]["logprobs"]["content"]
        ]

    text = model.config.text_config
    head_size = model.model.language_model.layers[0].self_attn.head_dim
    token_bytes = text.num_hidden_layers * text.num_key_value_heads * head_size * 2 * (4 if dtype == "f32" else 2)
    flags = ["--kv-cache-memory-bytes", CONTEXT * token_bytes, "--async-scheduling"]
    flags += ["--prefill-budget-ms", 1e-6]  # Beside a stream, the tower pauses after each step.
    with serve(bin_dir, tmp_path / "model.plan", *flags) as server, ThreadPoolExecutor(len(PROMPTS)) as pool:
        cold, cached = (np.concatenate(list(pool.map(ask, PROMPTS.values()))) for _ in range(2))

    lengths = [inputs.prompt_length - NEW_TOKENS for inputs in reference.inputs]
    rows = [("all", key, index) for key in PROMPTS for index in range(NEW_TOKENS)]
    for ours in (cold, cached):
        check_logits(ours, top_logprobs(reference.f32, lengths), top_logprobs(reference.bf16, lengths), rows, dtype)
