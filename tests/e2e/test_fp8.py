"""FP8 weights, activations and KV caches against transformers, on tiny random checkpoints."""

from dataclasses import replace

import pytest
import torch
from fp8 import Fp8, Fp8Cache
from logits_check import Reference
from quantizers import Awq, CompressedTensors
from random_models import Recipe, write_checkpoint
from random_vision_models import write_vision_checkpoint
from test_models import PLANS, SMALL_JOBS, checkpoint_fixture, decode, decoder_matrices, write_adapter
from test_vision_models import IDEFICS3, QWEN3, QWEN25, changed_copy, with_text
from vision_check import Picture, Video, VisionReference

STATIC, DYNAMIC, BLOCKS = Fp8(), Fp8(inputs="token"), Fp8("block", "group")
COMPRESSED = Fp8(compressed=True, scale_dtype=torch.bfloat16)
COMPRESSED_DYNAMIC = replace(COMPRESSED, weights="channel", inputs="token")
TOWERS = ("lm_head", "visual", "vision_model", "connector")
WHILE_COMPILING = Fp8("channel", "token", skipped=TOWERS, spread=False)  # What `--quantization fp8` does.

# Most cases share one shape, and so their GPU kernels.
LLAMA = Recipe("llama", 256, 4, 2, 512, config={"head_dim": 128})
QWEN2 = Recipe("qwen2", 448, 7, 1, 320, dtype=torch.float16)  # Its last blocks of 128 are short.
MISTRAL = replace(LLAMA, model_type="mistral", config=LLAMA.config | {"sliding_window": 75})
BY_HEAD = Fp8Cache(shape=(2, 1, 1), declared=True)

RECIPES = {
    "static": replace(LLAMA, quantizer=STATIC, sharded=True),
    "static-siblings-differ": replace(LLAMA, quantizer=Fp8(siblings_differ=True)),
    "static-biases-skip": replace(QWEN2, quantizer=Fp8(skipped=("lm_head", "model.layers.1.self_attn.k_proj"))),
    "dynamic": replace(LLAMA, quantizer=DYNAMIC),
    # With fewer roundings in a row, the bar of a 16-bit plan is about half as high.
    "static-one-layer": replace(LLAMA, layers=1, quantizer=STATIC),
    "block-one-layer": replace(LLAMA, layers=1, quantizer=BLOCKS),
    "block": replace(LLAMA, model_type="qwen3", quantizer=BLOCKS),
    "block-short-bf16-scales": replace(QWEN2, quantizer=replace(BLOCKS, scale_dtype=torch.bfloat16)),
    "compressed-static": replace(LLAMA, quantizer=COMPRESSED),
    "compressed-channel-static": replace(LLAMA, quantizer=replace(COMPRESSED, weights="channel")),
    "compressed-dynamic": replace(LLAMA, quantizer=COMPRESSED_DYNAMIC),
    "compressed-block": replace(LLAMA, quantizer=replace(COMPRESSED, weights="block", inputs="group")),
    "compressed-weights-only": replace(LLAMA, quantizer=replace(COMPRESSED, weights="channel", inputs=None)),
    "compressed-block-weights-only": replace(LLAMA, quantizer=replace(COMPRESSED, weights="block", inputs=None)),
    "kv": replace(LLAMA, cache=Fp8Cache()),
    "kv-no-scales": replace(LLAMA, cache=Fp8Cache(names=())),
    "kv-in-attn": replace(LLAMA, cache=Fp8Cache(("attn.k_scale", "attn.v_scale"))),
    "kv-in-projections": replace(LLAMA, cache=Fp8Cache(("k_proj.k_scale", "v_proj.v_scale"))),
    "kv-output-scales": replace(
        LLAMA, quantizer=STATIC, cache=Fp8Cache(("k_proj.output_scale", "v_proj.output_scale"))
    ),
    "kv-one-scale": replace(LLAMA, quantizer=STATIC, cache=Fp8Cache(("kv_scale",), declared=True)),
    "kv-compressed-window": replace(MISTRAL, quantizer=COMPRESSED, cache=Fp8Cache(shape=(1,), declared=True)),
    "kv-by-head": replace(LLAMA, model_type="qwen3", quantizer=COMPRESSED_DYNAMIC, cache=BY_HEAD),
    "kv-by-head-int4": replace(LLAMA, quantizer=CompressedTensors(), cache=BY_HEAD),
    "kv-awq-biases": replace(QWEN2, quantizer=Awq(64), cache=Fp8Cache()),
}

# Each phase has many sequences, since errors in FP8 vary from one to the next, and most of them are short, so that they
# can be exact in f32. Pages hold 64 tokens, and sequences 2 and 6 step onto a new one while they decode.
SCHEDULE = {
    "prefill": [
        *({0: 200}, {1: 5}, {2: 62}, {12: 4}),
        *({3: 1, 4: 17, 5: 33, 6: 63, 7: 2}, {8: 10, 9: 9, 10: 12, 11: 3}, {13: 7, 14: 2, 15: 6}),
    ],
    "chunks": [{0: 57}, {0: 130}, {1: 9}, {3: 2}, {4: 47, 5: 100}, {7: 3, 9: 4}, dict.fromkeys(range(10, 16), 3)],
    "decode-1": [decode(sequence) for sequence in [*range(16), 6]],
    "decode-2-4": [decode(0, 2), decode(13, 14), decode(1, 2, 7), decode(3, 9, 11, 12), decode(5, 8, 10, 15)],
    "decode-many": [decode(*range(7)), decode(*range(7, 16)), decode(*range(16))],
    "mixed": [decode(0, 1, 5, 12) | {4: 90}, decode(*range(16)) | {2: 70, 10: 6}, decode(0) | {11: 2}],
}
# For the same reasons, most pictures are small and all prompts are judged together.
PROMPTS = {f"all/{index}": ["abc"[: index % 4], Picture(33, 33 + 3 * index), "?"] for index in range(10)} | {
    "all/two": ["Is ", Picture(70, 200), " like ", Picture(190, 125), "?"],
    "all/video": [Video(60, 85, count=7, fps=1.6), "Why?"],
}


checkpoint = checkpoint_fixture(RECIPES, SCHEDULE)


def check(bin_dir, reference, folder, scratch, dtype, *flags):
    reference.check(reference.run_plan(bin_dir, folder, scratch, "--dtype", dtype, *SMALL_JOBS, *flags), dtype)


def check_images(bin_dir, recipe, model, folder, target, dtype, *flags):
    reference = VisionReference(recipe, model, PROMPTS, target)
    reference.compile(bin_dir, folder, folder, "--dtype", dtype, *SMALL_JOBS, *recipe.text.flags, *flags)
    for chunk in (13, 256):
        reference.check_plan(bin_dir, folder, chunk, dtype)


def quantize_while_compiling(model):
    for name, module in model.named_modules():
        if isinstance(module, torch.nn.Linear):
            WHILE_COMPILING.quantize(name, module)
    return model


@pytest.mark.parametrize(("target", "dtype"), PLANS)
@pytest.mark.parametrize("name", RECIPES)
def test_logits_match_transformers(bin_dir, checkpoint, tmp_path, name, target, dtype):
    folder, reference = checkpoint(name, target)
    check(bin_dir, reference, folder, tmp_path, dtype, *RECIPES[name].flags)


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["kv-one-scale", "compressed-weights-only"])
def test_f16_plans_match_transformers(bin_dir, checkpoint, tmp_path, name):
    folder, reference = checkpoint(name, "sm_90")
    check(bin_dir, reference, folder, tmp_path, "f16")


@pytest.mark.parametrize(("target", "dtype"), PLANS)
def test_quantization_scales_each_channel_and_token(bin_dir, tmp_path, target, dtype):
    reference = Reference(quantize_while_compiling(write_checkpoint(LLAMA, tmp_path)), SCHEDULE, target)
    check(bin_dir, reference, tmp_path, tmp_path, dtype, "--quantization", "fp8")


class Adapted(torch.nn.Module):
    """As in PEFT, the adapter reads the input as it was before the base layer rounded it."""

    def __init__(self, base, change):
        super().__init__()
        self.base, self.change = base, torch.nn.Parameter(change, requires_grad=False)

    def forward(self, rows):
        return self.base(rows) + rows @ self.change.T


@pytest.mark.parametrize(("target", "dtype"), PLANS)
@pytest.mark.parametrize("name", ["kv-one-scale", "dynamic"])
def test_an_adapter_runs_beside_fp8_weights(bin_dir, tmp_path, name, target, dtype):
    model = write_checkpoint(RECIPES[name], tmp_path)
    bases = decoder_matrices(model)
    for path, change in write_adapter(model, tmp_path).items():
        model.set_submodule(path, Adapted(bases[path], change))
    check(bin_dir, Reference(model, SCHEDULE, target), tmp_path, tmp_path, dtype, "--lora", tmp_path)


TINY_PICTURES = {"size": {"shortest_edge": 32 * 32, "longest_edge": 120_000}}
VISION_RECIPES = {
    "kv": with_text(QWEN25, cache=Fp8Cache()),
    "static-tower": replace(with_text(QWEN25, quantizer=STATIC), processor=TINY_PICTURES),
    "dynamic-tower": replace(with_text(QWEN3, quantizer=COMPRESSED_DYNAMIC), processor=QWEN3.processor | TINY_PICTURES),
    "block-kv-tiles": with_text(IDEFICS3, quantizer=replace(BLOCKS, skipped=TOWERS), cache=Fp8Cache()),
}


@pytest.mark.parametrize(("target", "dtype"), PLANS)
@pytest.mark.parametrize("name", VISION_RECIPES)
def test_images_match_transformers(bin_dir, tmp_path, name, target, dtype):
    recipe = VISION_RECIPES[name]
    check_images(bin_dir, recipe, write_vision_checkpoint(recipe, tmp_path), tmp_path, target, dtype)


def test_quantization_leaves_the_tower_in_floats(bin_dir, tmp_path):
    model = quantize_while_compiling(write_vision_checkpoint(QWEN25, tmp_path))
    check_images(bin_dir, QWEN25, model, tmp_path, "cpu", "f32", "--quantization", "fp8")


def swap(first, second):
    def change(config, tensors):
        names = [f"model.layers.1.{name}" for name in (first, second)]
        tensors.update(zip(names, [tensors[name] for name in reversed(names)], strict=True))

    return change


def drop_kv_scales(config, tensors):
    tensors |= {f"model.layers.1.self_attn.{name}": torch.tensor(1.0) for name in ("k_scale", "v_scale")}


def swap_heads(config, tensors):
    for layer in range(2):
        name = f"model.layers.{layer}.self_attn.v_scale"
        tensors[name] = tensors[name].flip(0)


def transpose_blocks(config, tensors):
    name = "model.layers.0.mlp.down_proj.weight_scale_inv"
    tensors[name] = tensors[name].T.reshape(tensors[name].shape)


def leave_inputs_in_floats(config, tensors):
    config["quantization_config"]["config_groups"]["group_0"]["input_activations"] = None
    for name in [name for name in tensors if name.endswith("input_scale")]:
        del tensors[name]


def scale_inputs_by_token(config, tensors):
    group = config["quantization_config"]["config_groups"]["group_0"]
    group["input_activations"] |= {"strategy": "token", "group_size": None}


def leave_the_cache_in_floats(config, tensors):
    del config["quantization_config"]["kv_cache_scheme"]
    for layer in range(2):
        del tensors[f"model.layers.{layer}.self_attn.k_scale"], tensors[f"model.layers.{layer}.self_attn.v_scale"]


CHANGES = {
    "weight-scales": ("compressed-static", swap("mlp.gate_proj.weight_scale", "mlp.up_proj.weight_scale")),
    "sibling-weight-scales": (
        "compressed-static",
        swap("self_attn.k_proj.weight_scale", "self_attn.v_proj.weight_scale"),
    ),
    "input-scales": ("static-siblings-differ", swap("self_attn.q_proj.input_scale", "self_attn.v_proj.input_scale")),
    "static-inputs": ("compressed-static", leave_inputs_in_floats),
    "blocks": ("block", transpose_blocks),
    "kv-scales": ("kv", swap("self_attn.k_scale", "self_attn.v_scale")),
    "no-kv-scales": ("kv", drop_kv_scales),
    "heads": ("kv-by-head", swap_heads),
    "kv-rounding": ("kv-compressed-window", leave_the_cache_in_floats),
}
# These only change the pattern of the rounding, as 16-bit arithmetic does too.
FINE_CHANGES = {
    "dynamic-inputs": ("compressed-dynamic", leave_inputs_in_floats),
    "groups": ("compressed-block", scale_inputs_by_token),
}


@pytest.mark.parametrize(
    ("label", "dtype"), [(label, "f32") for label in CHANGES | FINE_CHANGES] + [(label, "auto") for label in CHANGES]
)
def test_the_check_notices_a_small_change(bin_dir, checkpoint, tmp_path, label, dtype):
    name, change = (CHANGES | FINE_CHANGES)[label]
    original, reference = checkpoint(name)
    with pytest.raises(AssertionError, match="logits differ"):
        check(bin_dir, reference, changed_copy(original, tmp_path, change), tmp_path, dtype, *RECIPES[name].flags)
