"""Mixtures of experts against transformers, on tiny random checkpoints."""

import re
from dataclasses import replace

import pytest
import torch
from experts import split_experts
from fp8 import Fp8, Fp8Cache
from logits_check import F32_TOLERANCE, Reference, rms
from quantizers import Awq, CompressedTensors, Gptq, round_to_groups
from random_models import write_checkpoint
from random_vision_models import write_vision_checkpoint
from safetensors.torch import load_file
from test_fp8 import (
    BLOCKS,
    COMPRESSED,
    COMPRESSED_DYNAMIC,
    LLAMA,
    SCHEDULE,
    STATIC,
    TOWERS,
    check,
    check_images,
    quantize_while_compiling,
)
from test_models import PLANS, checkpoint_fixture
from test_vision_models import QWEN3, changed_copy, with_text, with_vision


def with_config(recipe, **changes):
    return replace(recipe, config=recipe.config | changes)


MIXTRAL = with_config(replace(LLAMA, model_type="mixtral", ffn=384), num_local_experts=8, num_experts_per_tok=2)
QWEN_EXPERTS = {"num_experts": 12, "num_experts_per_tok": 3, "moe_intermediate_size": 384}
QWEN = with_config(replace(LLAMA, model_type="qwen3_moe"), **QWEN_EXPERTS, norm_topk_prob=True)
# As many experts as Qwen3-30B-A3B has.
CROWDED = with_config(QWEN, num_experts=128, num_experts_per_tok=8, moe_intermediate_size=64)

RECIPES = {
    "mixtral": MIXTRAL,
    "mixtral-awq": replace(MIXTRAL, quantizer=Awq(skipped=("gate",)), dtype=torch.float16, version_4=True),
    "mixtral-gptq-order": replace(MIXTRAL, quantizer=Gptq(desc_act=True)),
    "mixtral-static-kv": replace(MIXTRAL, quantizer=STATIC, cache=Fp8Cache(declared=True)),
    "mixtral-static-siblings-differ": replace(MIXTRAL, quantizer=Fp8(siblings_differ=True)),
    "mixtral-compressed-dynamic": replace(MIXTRAL, quantizer=COMPRESSED_DYNAMIC),
    "qwen-dense-layer": with_config(replace(QWEN, layers=3, version_4=True), mlp_only_layers=[1]),
    "qwen-unnormalized-every-other": with_config(QWEN, norm_topk_prob=False, decoder_sparse_step=2),
    "qwen-128-experts": CROWDED,
    "qwen-awq-g32": replace(QWEN, quantizer=Awq(32), sharded=True),
    "qwen-gptq-orders": replace(QWEN, quantizer=Gptq(sym=False, desc_act=True, siblings_differ=True)),
    "qwen-compressed8": replace(QWEN, quantizer=CompressedTensors(8, -1)),
    "qwen-block": replace(QWEN, quantizer=BLOCKS),
    "qwen-unnormalized-static": with_config(replace(QWEN, quantizer=COMPRESSED), norm_topk_prob=False),
    "qwen-fp8-weights-only": replace(QWEN, quantizer=replace(COMPRESSED, weights="channel", inputs=None)),
}

QWEN_VL = with_text(
    with_vision(QWEN3, out_hidden_size=256),
    model_type="qwen3_vl_moe",
    hidden=256,
    heads=4,
    kv_heads=2,
    config=QWEN3.text.config | QWEN_EXPERTS | {"head_dim": 128},
)
VISION_RECIPES = {
    "outputs-first": QWEN_VL,
    "inputs-first": replace(QWEN_VL, saved_by="4.57"),
    "awq": with_text(QWEN_VL, quantizer=Awq(skipped=("visual",))),
    "gptq-order": with_text(QWEN_VL, quantizer=Gptq(desc_act=True, dynamic={r"-:model\.visual\.": {}})),
    "dynamic-kv": with_text(QWEN_VL, quantizer=replace(COMPRESSED_DYNAMIC, skipped=TOWERS), cache=Fp8Cache()),
    "block-stacked": replace(with_text(QWEN_VL, quantizer=replace(BLOCKS, skipped=TOWERS)), saved_by="4.57"),
}


checkpoint = checkpoint_fixture(RECIPES, SCHEDULE)


@pytest.mark.parametrize(("target", "dtype"), PLANS)
@pytest.mark.parametrize("name", RECIPES)
def test_logits_match_transformers(bin_dir, checkpoint, tmp_path, name, target, dtype):
    folder, reference = checkpoint(name, target)
    check(bin_dir, reference, folder, tmp_path, dtype)


@pytest.mark.gpu
def test_an_f16_plan_matches_transformers(bin_dir, checkpoint, tmp_path):
    folder, reference = checkpoint("mixtral-awq", "sm_90")
    check(bin_dir, reference, folder, tmp_path, "f16")


@pytest.mark.parametrize(("target", "dtype"), PLANS)
@pytest.mark.parametrize("name", VISION_RECIPES)
def test_images_match_transformers(bin_dir, tmp_path, name, target, dtype):
    recipe = VISION_RECIPES[name]
    check_images(bin_dir, recipe, write_vision_checkpoint(recipe, tmp_path), tmp_path, target, dtype)


@pytest.mark.parametrize("kind", ["fp8", "int4"])
def test_quantization_leaves_the_router_in_floats(bin_dir, tmp_path, kind):
    model = write_checkpoint(QWEN, tmp_path)
    split_experts(model)
    if kind == "fp8":
        quantize_while_compiling(model)
    else:
        for module in [module for name, module in model.named_modules() if name.endswith("_proj")]:
            round_to_groups(module, torch.arange(module.in_features) // 128, 4, symmetric=False)
    check(bin_dir, Reference(model, SCHEDULE, "cpu"), tmp_path, tmp_path, "f32", "--quantization", kind)


def test_split_experts_are_those_of_transformers(checkpoint, tmp_path):
    model, reference = write_checkpoint(MIXTRAL, tmp_path), checkpoint("mixtral")[1]
    split_experts(model)
    assert rms(reference.logits_of(model) - reference.f32) < F32_TOLERANCE * rms(reference.f32)


@pytest.mark.parametrize(
    ("name", "shape"), [("outputs-first", (768, 256)), ("inputs-first", (256, 768)), ("block-stacked", (256, 768))]
)
def test_the_stacks_have_both_orders_of_axes(tmp_path, name, shape):
    write_vision_checkpoint(VISION_RECIPES[name], tmp_path)
    tensors = load_file(tmp_path / "model.safetensors")
    assert tensors["model.language_model.layers.0.mlp.experts.gate_up_proj"].shape == (12, *shape)


def exchange_experts(suffix=""):
    def change(config, tensors):
        for name in [name for name in tensors if "layers.1." in name and ".experts.2." in name]:
            if name.endswith(suffix):
                other = name.replace(".experts.2.", ".experts.5.")
                tensors[name], tensors[other] = tensors[other], tensors[name]

    return change


def share_input_scales(config, tensors):
    for name in [name for name in tensors if name.endswith("input_scale") and ".experts." in name]:
        tensors[name] = tensors[re.sub(r"experts\.\d+", "experts.0", name)].clone()


CHANGES = {
    "experts": ("mixtral", exchange_experts()),
    "fp8-experts": ("mixtral-static-kv", exchange_experts()),
    "weight-scales": ("mixtral-static-kv", exchange_experts("weight_scale")),
    "input-scales": ("mixtral-static-kv", share_input_scales),
    "orders": ("mixtral-gptq-order", exchange_experts("g_idx")),
    "normalization": ("qwen-unnormalized-static", lambda config, tensors: config.update(norm_topk_prob=True)),
    "choices": ("qwen-128-experts", lambda config, tensors: config.update(num_experts_per_tok=7)),
}


@pytest.mark.parametrize("dtype", ["f32", "auto"])
@pytest.mark.parametrize("label", CHANGES)
def test_the_check_notices_a_small_change(bin_dir, checkpoint, tmp_path, label, dtype):
    name, change = CHANGES[label]
    original, reference = checkpoint(name)
    with pytest.raises(AssertionError, match="logits differ"):
        check(bin_dir, reference, changed_copy(original, tmp_path, change), tmp_path, dtype)
