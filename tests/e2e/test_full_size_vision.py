"""A model of Qwen2.5-VL-3B's shape with AWQ text, compiled with default options, against transformers on the GPU."""

import gc
from dataclasses import replace

import pytest
import torch
from quantizers import Awq
from random_models import Recipe, folder_in_memory
from random_vision_models import VisionRecipe, write_vision_checkpoint
from vision_check import Picture, Video, VisionReference

ROPE = {"rope_type": "default", "rope_theta": 1e6, "mrope_section": [16, 24, 24]}
QWEN_3B = VisionRecipe(
    Recipe(
        "qwen2_5_vl",
        hidden=2048,
        heads=16,
        kv_heads=2,
        ffn=11008,
        layers=36,
        vocab=151936,
        config={"rope_parameters": ROPE, "max_position_embeddings": 128000, "rms_norm_eps": 1e-6},
        quantizer=Awq(skipped=("visual",)),
    ),
    vision={"hidden_size": 1280, "out_hidden_size": 2048, "tokens_per_second": 2},
    processor={"size": {"shortest_edge": 3136, "longest_edge": 12845056}},
    config={"tie_word_embeddings": True},
    saved_by="release",
)
# Runs the same test code where there is no GPU.
MINIATURE = replace(
    QWEN_3B,
    text=replace(QWEN_3B.text, hidden=256, heads=2, kv_heads=1, ffn=384, layers=2, vocab=1024),
    vision={"hidden_size": 80, "num_heads": 1, "intermediate_size": 100, "out_hidden_size": 256, "depth": 8},
)


@pytest.mark.parametrize(
    ("recipe", "picture", "video", "device", "target"),
    [
        # 15,552 and 21,504 visual tokens.
        pytest.param(
            QWEN_3B, Picture(3024, 4032), Video(672, 896, 56, fps=2), "cuda", "sm_90", marks=pytest.mark.gpu, id="3b"
        ),
        pytest.param(MINIATURE, Picture(302, 403), Video(168, 224, 6, fps=2), "cpu", "cpu", id="miniature"),
    ],
)
def test_a_photograph_and_a_long_video_match_transformers(bin_dir, monkeypatch, recipe, picture, video, device, target):
    # With grouped heads in f32, torch would hold the whole matrix of attention scores.
    monkeypatch.setattr("transformers.integrations.sdpa_attention.use_gqa_in_sdpa", lambda *arguments: False)
    prompts = {"photograph": ["What is in ", picture, "?"], "video": ["What happens in ", video, "?"]}
    with folder_in_memory(gibibytes=12) as folder:
        model = write_vision_checkpoint(recipe, folder, device)
        # cuDNN rounds f32 to tf32 in this convolution, and some versions take minutes over it in bf16.
        embedding = model.model.visual.patch_embed.proj
        embedding.forward = lambda patches: patches.flatten(1) @ embedding.weight.flatten(1).T
        reference = VisionReference(recipe, model, prompts, target)
        del model
        gc.collect()
        torch.cuda.empty_cache()
        reference.compile(bin_dir, folder, folder)
        reference.check_plan(bin_dir, folder, chunk=1024, dtype="auto")
