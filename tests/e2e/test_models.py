"""Every family and weight format against transformers, on tiny random checkpoints."""

import json
import shutil
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
from logits_check import Reference, run
from quantizers import Awq, CompressedTensors, Gptq, round_to_groups
from random_models import Recipe, write_checkpoint
from safetensors.torch import load_file, save_file

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 5e5,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 128,
}
YARN_ROPE = {"rope_type": "yarn", "rope_theta": 1e4, "factor": 4.0, "original_max_position_embeddings": 128}
TUNED_YARN_ROPE = YARN_ROPE | {"beta_fast": 8, "beta_slow": 2, "truncate": False, "mscale": 2, "mscale_all_dim": 0.5}
TIED = {"tie_word_embeddings": True}

# 576 is four and a half groups of 128, and 896 is seven.
SMOLLM = Recipe("llama", 576, 9, 3, 704, config=TIED | {"rope_theta": 1e5, "rms_norm_eps": 1e-5}, version_4=True)
LLAMA3 = Recipe("llama", 256, 2, 2, 512, config={"rope_parameters": LLAMA3_ROPE})
QWEN2 = Recipe("qwen2", 896, 14, 2, 384, config={"rope_theta": 1e6, "sliding_window": 16}, dtype=torch.float16)
QWEN3 = Recipe("qwen3", 256, 4, 2, 640, config=TIED | {"head_dim": 128, "rope_theta": 1e6})
MISTRAL = Recipe("mistral", 320, 4, 1, 512, config={"head_dim": 64, "sliding_window": 75})
NEMO = Recipe("mistral", 384, 2, 1, 768, config={"head_dim": 128, "sliding_window": None}, version_4=True)
SECOND_LAYER_SLIDES = {"use_sliding_window": True, "sliding_window": 40, "max_window_layers": 1}
OVERRIDES = {r"-:.*\.0\.mlp\.down_proj": {}, r"+:.*\.(down|v)_proj": {"bits": 8}, r".*\.1\.mlp": {"group_size": 32}}

RECIPES = {
    "smollm-bf16": SMOLLM,
    "llama3-f32-biases": replace(
        LLAMA3, config=LLAMA3.config | {"attention_bias": True, "mlp_bias": True}, dtype=torch.float32, sharded=True
    ),
    "qwen2-f16-window": replace(QWEN2, config=SECOND_LAYER_SLIDES, version_4=True),
    "qwen3-bf16": QWEN3,
    "mistral-bf16-window": MISTRAL,
    "qwen2-awq-g128": replace(QWEN2, heads=7, kv_heads=1, quantizer=Awq()),
    "qwen3-awq-g32-skip": replace(QWEN3, quantizer=Awq(32, skipped=("k_proj",)), sharded=True),
    "smollm-gptq4-g128": replace(SMOLLM, quantizer=Gptq(own_file=True), dtype=torch.float16),
    "smollm-gptq4-g128-order": replace(SMOLLM, quantizer=Gptq(sym=False, desc_act=True)),
    "mistral-gptq4v2-g64-orders": replace(
        MISTRAL, quantizer=Gptq(4, 64, sym=False, desc_act=True, checkpoint_format="gptq_v2", siblings_differ=True)
    ),
    "llama3-gptq4-g16-head": replace(LLAMA3, vocab=1000, quantizer=Gptq(4, 16, lm_head=True), version_4=True),
    "nemo-gptq8-channel": replace(NEMO, quantizer=Gptq(8, -1, sym=False)),
    "qwen3-gptq8v2-g32-order": replace(QWEN3, quantizer=Gptq(8, 32, desc_act=True, checkpoint_format="gptq_v2")),
    "nemo-gptq4-g256-dynamic": replace(NEMO, quantizer=Gptq(4, 256, dynamic=OVERRIDES)),
    "qwen3-compressed4-g128-mixed": replace(QWEN3, quantizer=CompressedTensors(wider=r".*\.(down|v)_proj$")),
    "mistral-compressed4-g32-order": replace(MISTRAL, quantizer=CompressedTensors(4, 32, False, act_order=True)),
    "llama3-compressed8-bytes": replace(LLAMA3, quantizer=CompressedTensors(8, -1, False, packed=False)),
    # Its context reaches past max_position_embeddings, as when Qwen's instructions are followed.
    "qwen3-yarn": replace(
        QWEN3, config=QWEN3.config | {"rope_parameters": YARN_ROPE, "max_position_embeddings": 128}, version_4=True
    ),
    "llama3-yarn-tuned": replace(LLAMA3, config={"rope_parameters": TUNED_YARN_ROPE}),
    "llama3-linear": replace(
        LLAMA3, config={"rope_parameters": {"rope_type": "linear", "rope_theta": 1e4, "factor": 3.0}}
    ),
}


def decode(*sequences):
    return dict.fromkeys(sequences, 1)


# Pages hold 64 tokens. Sequences 2 and 6 step onto a new page while they decode.
SCHEDULE = {
    "prefill": [{0: 200}, {1: 5}, {2: 62}, {3: 1, 4: 17, 5: 33, 6: 63, 7: 2}, {8: 40, 9: 9, 10: 12, 11: 3}],
    "chunks": [{0: 57}, {0: 130}, {1: 70}, {1: 2}, {4: 47, 5: 100}, {4: 3, 9: 4}],
    "decode-1": [decode(0)] * 3 + [decode(6)] * 3 + [decode(3)],
    "decode-2-3": [decode(0, 2)] * 2 + [decode(1, 2, 7)] * 2,
    "decode-many": [decode(*range(7)), decode(*range(9))] + [decode(*range(12))] * 2,
    "mixed": [decode(0, 1, 5) | {3: 90}, decode(*range(12)) | {7: 70, 10: 6}, decode(0) | {11: 2}],
}
SMALL_JOBS = ["--max-num-seqs", "16", "--max-num-batched-tokens", "256"]


def checkpoint_fixture(recipes, schedule):
    """A fixture that gives the folder and the reference of a recipe, each made once."""

    @pytest.fixture(scope="module")
    def checkpoint(tmp_path_factory):
        @cache
        def get(name, target="cpu"):
            folder = tmp_path_factory.mktemp(name)
            return folder, Reference(write_checkpoint(recipes[name], folder), schedule, target)

        return get

    return checkpoint


checkpoint = checkpoint_fixture(RECIPES, SCHEDULE)


@pytest.mark.parametrize(
    ("name", "target", "dtype"),
    [(name, "cpu", dtype) for name in RECIPES for dtype in ["f32", "auto"]]
    + [pytest.param(name, "sm_90", "bf16", marks=pytest.mark.gpu) for name in RECIPES]
    + [pytest.param("qwen2-awq-g128", "sm_90", "f16", marks=pytest.mark.gpu)],
)
def test_logits_match_transformers(bin_dir, checkpoint, tmp_path, name, target, dtype):
    folder, reference = checkpoint(name, target)
    logits = reference.run_plan(bin_dir, folder, tmp_path, "--dtype", dtype, *SMALL_JOBS)
    reference.check(logits, dtype)


PLANS = [("cpu", "f32"), ("cpu", "auto"), pytest.param("sm_90", "bf16", marks=pytest.mark.gpu)]


def decoder_matrices(model):
    return {name: module for name, module in model.named_modules() if name.endswith("_proj")}


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(("target", "dtype"), PLANS)
def test_quantization_rounds_to_the_nearest_level(bin_dir, tmp_path, bits, target, dtype):
    model = write_checkpoint(SMOLLM, tmp_path)
    for module in decoder_matrices(model).values():
        round_to_groups(module, torch.arange(module.in_features) // 128, bits, symmetric=False)
    reference = Reference(model, SCHEDULE, target)
    flags = ["--dtype", dtype, "--quantization", f"int{bits}", *SMALL_JOBS]
    reference.check(reference.run_plan(bin_dir, tmp_path, tmp_path, *flags), dtype)


def write_adapter(model, folder):
    """Returns what it adds to each matrix, by the module's path."""
    rank, tensors, changes = 12, {}, {}
    for path, module in decoder_matrices(model).items():
        down = torch.randn(rank, module.in_features) / module.in_features**0.5
        up = torch.randn(module.out_features, rank) / 20
        changes[path] = 2 * up @ down
        tensors |= {f"base_model.model.{path}.lora_A.weight": down, f"base_model.model.{path}.lora_B.weight": up}
    save_file(tensors, folder / "adapter_model.safetensors")
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": rank, "lora_alpha": 2 * rank}))
    return changes


@pytest.mark.parametrize("name", ["qwen2-awq-g128", "smollm-gptq4-g128-order"])
@pytest.mark.parametrize(("target", "dtype"), PLANS)
def test_an_adapter_runs_beside_quantized_weights(bin_dir, tmp_path, name, target, dtype):
    model = write_checkpoint(RECIPES[name], tmp_path)
    for path, change in write_adapter(model, tmp_path).items():
        model.get_submodule(path).weight += change
    reference = Reference(model, SCHEDULE, target)
    reference.check(
        reference.run_plan(bin_dir, tmp_path, tmp_path, "--dtype", dtype, "--lora", tmp_path, *SMALL_JOBS), dtype
    )
    run(
        bin_dir / "vlmc",
        "compile",
        tmp_path,
        "--lora",
        tmp_path,
        "-o",
        tmp_path / "cu",
        "--target",
        "sm_90",
        "--emit",
        "cuda",
    )


def test_flags_that_do_not_suit_the_checkpoint_are_refused(bin_dir, checkpoint, tmp_path):
    command = [bin_dir / "vlmc", "compile", checkpoint("qwen2-awq-g128", "cpu")[0], "-o", tmp_path / "plan"]
    with pytest.raises(AssertionError, match="--quantization is for float weights, but this checkpoint is awq"):
        run(*command, "--quantization", "int8")
    with pytest.raises(AssertionError, match="from 1 to 1024, .* --allow-long-max-model-len"):
        run(*command, "--max-model-len", "5000")
    run(*command, "--max-model-len", "5000", "--allow-long-max-model-len")


def raise_rope_theta(config, tensors):
    config["rope_parameters"]["rope_theta"] *= 1.1


def drop_a_bias(config, tensors):
    tensors["model.layers.1.self_attn.q_proj.bias"].zero_()


def swap_zero_points(config, tensors):
    zeros = tensors["model.layers.1.mlp.up_proj.qzeros"]
    zeros[[0, 1]] = zeros[[1, 0]]


@pytest.mark.parametrize("dtype", ["f32", "auto"])
@pytest.mark.parametrize("change", [raise_rope_theta, drop_a_bias, swap_zero_points])
def test_the_check_notices_a_small_change(bin_dir, checkpoint, tmp_path, change, dtype):
    original, reference = checkpoint("qwen2-awq-g128", "cpu")
    folder = shutil.copytree(original, tmp_path / "changed")
    config, tensors = json.loads((folder / "config.json").read_text()), load_file(original / "model.safetensors")
    change(config, tensors)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors")
    logits = reference.run_plan(bin_dir, folder, tmp_path, "--dtype", dtype, *SMALL_JOBS)
    with pytest.raises(AssertionError, match="logits differ"):
        reference.check(logits, dtype)


@pytest.mark.parametrize("name", ["qwen3-bf16", "smollm-gptq4-g128-order"])
def test_dummy_weights_stay_in_range_through_80_layers(bin_dir, checkpoint, tmp_path, name):
    original, reference = checkpoint(name, "cpu")
    config = json.loads((original / "config.json").read_text()) | {"num_hidden_layers": 80}
    (tmp_path / "config.json").write_text(json.dumps(config))
    logits = reference.run_plan(bin_dir, tmp_path, tmp_path, "--load-format", "dummy", *SMALL_JOBS)
    # The head keeps the variance of the last norm, which is 1.
    assert np.isfinite(logits).all() and 0.5 < logits.std() < 2
