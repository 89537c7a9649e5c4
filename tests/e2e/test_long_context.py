"""Small models on the highest pages of a huge pool, and at long contexts, against transformers."""

from dataclasses import replace

import pytest
from fp8 import Fp8Cache
from logits_check import Reference
from random_models import write_checkpoint
from safetensors.torch import load_file, save_file
from test_fp8 import LLAMA, SCHEDULE
from test_models import SMALL_JOBS, decode

CACHES = pytest.mark.parametrize("cache", [None, Fp8Cache()], ids=["16-bit", "fp8"])
PAGE_TOKENS = 64


@CACHES
@pytest.mark.parametrize("target", ["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)])
def test_offsets_in_one_layer_pass_2_to_the_32(bin_dir, tmp_path, cache, target):
    """The pool takes 16 GiB with 16 bits. The CPU only maps the pages that are used."""
    recipe = replace(LLAMA, cache=cache)
    high_page = 2**32 // (PAGE_TOKENS * 2 * recipe.kv_heads * recipe.config["head_dim"])
    reference = Reference(write_checkpoint(recipe, tmp_path), SCHEDULE, target)
    logits = reference.run_plan(bin_dir, tmp_path, tmp_path, *SMALL_JOBS, *recipe.flags, high_page=high_page)
    reference.check(logits, "auto")


def chunks(sequence, tokens):
    return [{sequence: min(256, tokens - start)} for start in range(0, tokens, 256)]


def sharpen_attention(model, folder):
    """Random queries would average thousands of keys into nearly nothing, whichever of them a kernel lost."""
    tensors = load_file(folder / "model.safetensors")
    for name in [name for name in tensors if name.endswith("q_proj.weight")]:
        tensors[name] *= 2
        model.get_parameter(name).mul_(2)
    save_file(tensors, folder / "model.safetensors")


@CACHES
@pytest.mark.parametrize(
    ("target", "longest", "middle"), [("cpu", 2001, 1022), pytest.param("sm_90", 20001, 8190, marks=pytest.mark.gpu)]
)
def test_long_sequences_decode_alone_and_beside_short_ones(bin_dir, tmp_path, cache, target, longest, middle):
    """On the GPU another kernel decodes past 8192 tokens, which sequence 1 passes on the way."""
    recipe = replace(LLAMA, cache=cache, config=LLAMA.config | {"max_position_embeddings": 32768, "rope_theta": 5e5})
    model = write_checkpoint(recipe, tmp_path)
    sharpen_attention(model, tmp_path)
    schedule = {
        "prefill": [*chunks(0, longest), *chunks(1, middle), {2: 70, 3: 5, 4: 130, 5: 1, 6: 9}],
        "alone": [decode(0)] * 12,
        "crossing": [decode(1)] * 12,
        "both-long": [decode(0, 1)] * 6,
        "beside-short": [decode(0, 2)] * 4 + [decode(0, 3, 4)] * 2 + [decode(*range(7))] * 2,
        "short-alone": [decode(*range(2, 7))] * 2 + [decode(2), decode(4)],
        "mixed": [decode(0, 1, 2) | {3: 60}, decode(1, 3, 4) | {0: 5}] * 3,
    }
    reference = Reference(model, schedule, target)
    reference.check(reference.run_plan(bin_dir, tmp_path, tmp_path, *SMALL_JOBS, *recipe.flags), "auto")
