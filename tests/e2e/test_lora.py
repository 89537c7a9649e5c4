"""Adapters that PEFT made and saved, against PEFT's own forward pass."""

import json

import peft
import pytest
import torch
from logits_check import Reference, run
from random_models import write_checkpoint
from random_vision_models import write_vision_checkpoint
from test_models import QWEN2, QWEN3, SCHEDULE, SMALL_JOBS
from test_vision_models import PROMPTS
from test_vision_models import RECIPES as VISION_RECIPES
from vision_check import VisionReference

TEXT_CASES = {
    "all linear": (QWEN2, {"target_modules": "all-linear", "bias": "all"}),
    "patterns": (
        QWEN3,
        {"target_modules": ["q_proj", "v_proj", "down_proj"], "use_rslora": True}
        | {"rank_pattern": {"down_proj": 3}, "alpha_pattern": {r"1\.self_attn\.v_proj": 40, "^model.layers.0.*": 2}},
    ),
    "a tied head": (QWEN3, {"target_modules": ["lm_head", "o_proj"]}),
    "a saved embedding": (QWEN3, {"target_modules": ["o_proj"], "modules_to_save": ["embed_tokens", "q_norm"]}),
}


def adapt(model, folder, **settings):
    """Changes the model in place, as if it had been trained."""
    adapted = peft.get_peft_model(model, peft.LoraConfig(r=8, lora_alpha=12, **settings))
    for parameter in adapted.parameters():
        if parameter.requires_grad:
            parameter.data = parameter.data + 0.03 * torch.randn_like(parameter)
    adapted.eval().requires_grad_(False).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("dtype", ["f32", "auto"])
@pytest.mark.parametrize("case", TEXT_CASES)
def test_a_text_model_matches_peft(bin_dir, tmp_path, case, dtype):
    recipe, settings = TEXT_CASES[case]
    model = write_checkpoint(recipe, tmp_path)
    adapter = adapt(model, tmp_path / "adapter", **settings)
    reference = Reference(model, SCHEDULE, "cpu")
    flags = ["--dtype", dtype, *SMALL_JOBS]
    reference.check(reference.run_plan(bin_dir, tmp_path, tmp_path, "--lora", adapter, *flags), dtype)
    with pytest.raises(AssertionError, match="logits differ"):
        reference.check(reference.run_plan(bin_dir, tmp_path, tmp_path, *flags), dtype)


@pytest.mark.parametrize("name", ["qwen2.5-release", "qwen2.5-awq-nested", "qwen3-gptq-tower-4.57", "idefics3-release"])
def test_a_tower_matches_peft(bin_dir, tmp_path, name):
    model = write_vision_checkpoint(VISION_RECIPES[name], tmp_path)
    kinds = torch.nn.Linear | torch.nn.Conv2d | torch.nn.Conv3d
    targets = [path for path, module in model.named_modules() if isinstance(module, kinds) and path != "lm_head"]
    adapter = adapt(model, tmp_path / "adapter", target_modules=targets)
    reference = VisionReference(VISION_RECIPES[name], model, {key: PROMPTS[key] for key in ("two", "text")}, "cpu")
    reference.compile(bin_dir, tmp_path, tmp_path, "--dtype", "f32", "--lora", adapter)
    reference.check_plan(bin_dir, tmp_path, 256, "f32")
    flags = ["--lora", adapter, "--target", "sm_90", "--emit", "cuda"]
    run(bin_dir / "vlmc", "compile", tmp_path, "-o", tmp_path / "kernels.cu", *flags)


@pytest.mark.parametrize(
    ("settings", "edits", "message"),
    [
        ({"use_dora": True}, {}, "use_dora is true"),
        ({}, {"init_lora_weights": "pissa"}, 'init_lora_weights is "pissa"'),
        ({}, {"r": 4}, r"lora_A.weight is \[8, 256\]"),
        ({"target_modules": ["embed_tokens"]}, {}, "LoRA on embeddings is not supported"),
    ],
)
def test_what_would_give_another_result_is_refused(bin_dir, tmp_path, settings, edits, message):
    adapter = adapt(
        write_checkpoint(QWEN3, tmp_path), tmp_path / "adapter", **{"target_modules": ["q_proj"]} | settings
    )
    config = adapter / "adapter_config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | edits))
    with pytest.raises(AssertionError, match=message):
        run(bin_dir / "vlmc", "compile", tmp_path, "-o", tmp_path / "plan", "--lora", adapter)
