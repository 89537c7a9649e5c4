"""A model of Qwen2.5-3B's shape as AWQ, compiled with default options, against transformers on the GPU."""

import gc
from dataclasses import replace

import pytest
import torch
from logits_check import Reference
from quantizers import Awq
from random_models import Recipe, folder_in_memory, write_checkpoint

QWEN_3B = Recipe(
    "qwen2",
    hidden=2048,
    heads=16,
    kv_heads=2,
    ffn=11008,
    layers=36,
    vocab=151936,
    config={"rope_theta": 1e6, "max_position_embeddings": 32768, "tie_word_embeddings": True},
    dtype=torch.float16,
    quantizer=Awq(),
)
# Runs the same test code where there is no GPU.
MINIATURE = replace(QWEN_3B, hidden=256, heads=2, kv_heads=1, ffn=384, layers=3, vocab=1024)

SCHEDULE = {
    "prefill": [{0: 1344}, {1: 100, 2: 31, 3: 7}],
    "decode-1": [{0: 1}] * 8,
    "decode-4": [dict.fromkeys(range(4), 1)] * 2,
}


@pytest.mark.parametrize(
    ("recipe", "device", "target"),
    [
        pytest.param(QWEN_3B, "cuda", "sm_90", marks=pytest.mark.gpu, id="3b"),
        pytest.param(MINIATURE, "cpu", "cpu", id="miniature"),
    ],
)
def test_awq_model_matches_transformers(bin_dir, recipe, device, target):
    with folder_in_memory(gibibytes=8) as folder:
        reference = Reference(write_checkpoint(recipe, folder, device), SCHEDULE, target)
        gc.collect()
        torch.cuda.empty_cache()
        reference.check(reference.run_plan(bin_dir, folder, folder), "auto")
