"""Every pair of family, weight format, KV type, chunking and prefix cache, through the server, against transformers."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from fp8 import Fp8Cache
from logits_check import check_logits
from quantizers import Awq, Gptq
from random_models import write_checkpoint
from random_vision_models import VisionRecipe, write_vision_checkpoint
from serving import serve
from test_experts import MIXTRAL, QWEN, QWEN_VL
from test_fp8 import BLOCKS, COMPRESSED_DYNAMIC, LLAMA, MISTRAL, STATIC, TOWERS
from test_gpu_vision_serving import part_of
from test_models import SMALL_JOBS
from test_vision_models import IDEFICS3, QWEN2, QWEN25, with_text
from vision_check import Picture, VisionReference, render


def without_tower(text):
    return VisionRecipe(text, vision={}, processor={})


def on_the_shared_shape(recipe):
    """So that the GPU kernels of the decoder are compiled once."""
    shape = {"hidden": LLAMA.hidden, "heads": LLAMA.heads, "kv_heads": LLAMA.kv_heads, "ffn": LLAMA.ffn}
    return with_text(recipe, **shape, config=recipe.text.config | LLAMA.config)


FAMILIES = {
    "llama": without_tower(LLAMA),
    "mistral": without_tower(MISTRAL),
    "qwen2": without_tower(replace(LLAMA, model_type="qwen2")),
    "qwen3": without_tower(replace(LLAMA, model_type="qwen3")),
    "mixtral": without_tower(MIXTRAL),
    "qwen3_moe": without_tower(QWEN),
    "qwen2_vl": QWEN2,
    "qwen2_5_vl": QWEN25,
    "qwen3_vl": with_text(QWEN_VL, model_type="qwen3_vl", ffn=LLAMA.ffn),
    "qwen3_vl_moe": QWEN_VL,
    "idefics3": on_the_shared_shape(IDEFICS3),
}
FORMATS = {
    "bf16": None,
    "awq": Awq(skipped=TOWERS),
    "gptq": Gptq(desc_act=True, dynamic={rf"-:.*{part}": {} for part in TOWERS}),
    "fp8_static": replace(STATIC, skipped=TOWERS),
    "fp8_dynamic": replace(COMPRESSED_DYNAMIC, skipped=TOWERS),
    "fp8_block": replace(BLOCKS, skipped=TOWERS),
}
CACHES = {"kv16": None, "kv8": Fp8Cache()}
CHUNKS = {"whole": 256, "chunked": 24}
PREFIX_CACHES = {"cold": "--no-enable-prefix-caching", "reused": "--enable-prefix-caching"}
FACTORS = [FAMILIES, FORMATS, CACHES, CHUNKS, PREFIX_CACHES]
# Each family meets each format once, and the other factors count through their combinations along both.
SWITCHES = list(itertools.product(CACHES, CHUNKS, PREFIX_CACHES))
CASES = [
    (family, weights, *SWITCHES[(row + 3 * column) % len(SWITCHES)])
    for row, family in enumerate(FAMILIES)
    for column, weights in enumerate(FORMATS)
]

LETTER, NEW_TOKENS, TOP = "a", 6, 20  # Each reply is forced to repeat the letter.
PAGE_TOKENS = 64
PICTURE = Picture(140, 168)
TEMPLATE = (
    "{% set content = messages[0].content %}{% if content is string %}{{ content }}{% else %}"
    "{% for part in content %}{{ part.text if part.type == 'text' else 'MARKER' }}{% endfor %}{% endif %}"
)
OPENING = "Pages hold 64 tokens, each of them a letter: "
QUESTIONS = ["and this first question fills the rest of one.", "and this first question ends otherwise."]


def test_the_cases_cover_every_pair():
    for first, second in itertools.combinations(range(len(FACTORS)), 2):
        pairs = {(case[first], case[second]) for case in CASES}
        assert pairs == set(itertools.product(FACTORS[first], FACTORS[second]))


def write(recipe, folder):
    model = write_vision_checkpoint(recipe, folder) if recipe.vision else write_checkpoint(recipe.text, folder)
    recipe.tokenizer().save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE.replace("MARKER", render(recipe, [PICTURE])))
    return model


def prompts_for(recipe):
    """The first is asked alone. Of the others, two begin as it does: Qwen's first page ends inside the picture."""
    first, second = ([OPENING, PICTURE, text] if recipe.vision else [OPENING + text] for text in QUESTIONS)
    return [first, first, second, ["Nothing here is shared."]]


def ask(server, recipe, prompt):
    """Returns the ids and the log-probabilities of the likeliest tokens of each step, and the tokens found cached."""
    body = {"messages": [{"role": "user", "content": list(map(part_of, prompt))}], "max_tokens": NEW_TOKENS}
    body |= {"logit_bias": {recipe.tokenizer().token_to_id(LETTER): 100}, "logprobs": True, "top_logprobs": TOP}
    reply = server.http.post("/v1/chat/completions", json=body | {"return_tokens_as_token_ids": True})
    assert reply.status_code == 200, reply.text
    steps = [token["top_logprobs"] for token in reply.json()["choices"][0]["logprobs"]["content"]]
    ids = [[int(top["token"].removeprefix("token_id:")) for top in step] for step in steps]
    cached = reply.json()["usage"]["prompt_tokens_details"]["cached_tokens"]
    return ids, [[top["logprob"] for top in step] for step in steps], cached


def logprobs_at(states, lengths, ids):
    hidden, head = states
    logits = [rows[length - 1 :][:NEW_TOKENS] @ head.T for rows, length in zip(hidden, lengths, strict=True)]
    logprobs = np.concatenate([rows.float().log_softmax(-1).numpy() for rows in logits])
    return np.take_along_axis(logprobs, np.concatenate(ids), axis=1)


@pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("family", "weights", "cache", "chunks", "prefix_cache"), CASES)
def test_replies_match_transformers(bin_dir, tmp_path, family, weights, cache, chunks, prefix_cache, target):
    recipe = with_text(FAMILIES[family], quantizer=FORMATS[weights], cache=CACHES[cache])
    prompts = prompts_for(recipe)
    answered = {index: [*prompt, LETTER * NEW_TOKENS] for index, prompt in enumerate(prompts)}
    reference = VisionReference(recipe, write(recipe, tmp_path), answered, target)
    reference.compile(bin_dir, tmp_path, tmp_path, *SMALL_JOBS, *recipe.text.flags)

    flags = [PREFIX_CACHES[prefix_cache], "--max-num-batched-tokens", CHUNKS[chunks], "--kv-cache-memory-bytes", "16M"]
    with serve(bin_dir, tmp_path / "model.plan", *flags) as server, ThreadPoolExecutor(len(prompts)) as pool:
        replies = [ask(server, recipe, prompts[0]), *pool.map(lambda prompt: ask(server, recipe, prompt), prompts[1:])]
    ids, logprobs, cached = zip(*replies, strict=True)

    reused = prefix_cache == "reused"
    assert [tokens >= PAGE_TOKENS for tokens in cached] == [False, reused, reused, False]
    lengths = [inputs.prompt_length - NEW_TOKENS for inputs in reference.inputs]
    f32, bf16 = (logprobs_at(states, lengths, ids) for states in (reference.f32, reference.bf16))
    rows = [("all", prompt, step) for prompt in range(len(prompts)) for step in range(NEW_TOKENS)]
    check_logits(np.concatenate(logprobs), f32, bf16, rows, "auto")
