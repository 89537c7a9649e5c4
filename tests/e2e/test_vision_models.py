"""Every vision family and saved layout against transformers, on tiny random checkpoints."""

import json
import shutil
import subprocess
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import torch
import transformers
from logits_check import run
from quantizers import Awq, Gptq
from random_models import Recipe
from random_vision_models import VisionRecipe, write_vision_checkpoint
from safetensors.torch import load_file, save_file
from vision_check import Inputs, Picture, Video, VisionReference, render


def mrope(theta, sections):
    return {"rope_parameters": {"rope_type": "default", "rope_theta": theta, "mrope_section": sections}}


def with_text(recipe, **changes):
    return replace(recipe, text=replace(recipe.text, **changes))


def with_vision(recipe, **changes):
    return replace(recipe, vision=recipe.vision | changes)


TIED = {"tie_word_embeddings": True}
AREAS = {"size": {"shortest_edge": 4096, "longest_edge": 120_000}}

# A low theta lets the slow frequencies, which height and width take, turn within a small image.
QWEN2 = VisionRecipe(
    Recipe("qwen2_vl", 256, 2, 1, 384, vocab=400, config=mrope(100.0, [16, 24, 24])),
    vision={"depth": 2, "embed_dim": 160, "num_heads": 2, "mlp_ratio": 2, "hidden_size": 256},
    processor=AREAS,
)
# Like 3420, 220 is no multiple of 8.
QWEN25 = VisionRecipe(
    replace(QWEN2.text, model_type="qwen2_5_vl"),
    vision={"depth": 3, "hidden_size": 160, "num_heads": 2, "intermediate_size": 220, "out_hidden_size": 256}
    | {"fullatt_block_indexes": [1], "tokens_per_second": 2},
    processor=AREAS,
)
QWEN3 = VisionRecipe(
    Recipe("qwen3_vl", 192, 2, 1, 384, layers=3, vocab=400, config=mrope(100.0, [24, 20, 20])),
    vision={"depth": 3, "hidden_size": 144, "num_heads": 2, "intermediate_size": 208, "out_hidden_size": 192}
    | {"num_position_embeddings": 49, "deepstack_visual_indexes": [0, 1]},
    processor=AREAS | {"patch_size": 16, "image_mean": [0.5] * 3, "image_std": [0.5] * 3},
)
IDEFICS3 = VisionRecipe(
    Recipe("idefics3", 192, 3, 1, 256, vocab=400, config={"model_type": "llama"}),
    vision={"num_hidden_layers": 2, "hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 256}
    | {"image_size": 128, "patch_size": 16},
    processor={"size": {"longest_edge": 384}, "max_image_size": {"longest_edge": 128}},
    config={"scale_factor": 4},
)
# As in SmolVLM2-2.2B, a patch has 588 values and the last pixels of a tile belong to none.
SMOLVLM = replace(
    with_text(with_vision(IDEFICS3, hidden_size=144, image_size=118, patch_size=14), model_type="smolvlm"),
    processor={"size": {"longest_edge": 236}, "max_image_size": {"longest_edge": 118}},
    config={"scale_factor": 2},
)
# These rules name modules as they are in memory, which is not as they are saved.
TEXT_RULES = {r"-:model\.visual\.": {}, r"+:model\.language_model\.layers\.1\.mlp": {"bits": 8}}

RECIPES = {
    "qwen2.5-release": replace(QWEN25, saved_by="release", config=TIED),
    "qwen2.5-awq-nested": replace(with_text(QWEN25, quantizer=Awq(skipped=("visual",))), nested_names=True),
    "qwen2.5-awq-tower-4.57": replace(
        with_text(with_vision(QWEN25, intermediate_size=224), quantizer=Awq(32), dtype=torch.float16),
        saved_by="4.57",
        config=TIED,
    ),
    "qwen2-gptq-sharded": with_text(QWEN2, quantizer=Gptq(dynamic=TEXT_RULES), sharded=True),
    "qwen3": QWEN3,
    "qwen3-gptq-tower-4.57": replace(
        with_text(with_vision(QWEN3, hidden_size=128, intermediate_size=256), quantizer=Gptq(4, 32, desc_act=True)),
        saved_by="4.57",
    ),
    "idefics3-release": replace(IDEFICS3, saved_by="release"),
    "smolvlm-awq": with_text(SMOLVLM, quantizer=Awq(64, skipped=("vision_model",))),
}
ONE_OF_EACH_FAMILY = ["qwen2-gptq-sharded", "qwen2.5-release", "qwen3", "smolvlm-awq"]

# For Qwen2.5-VL a window is 4 x 4 tokens of 28 x 28 pixels, so each size leaves partial ones.
PROMPTS = {
    "wide": ["What is in ", Picture(140, 168), "?"],
    "tall": [Picture(333, 90), "Describe it."],
    "enlarged": ["A dot: ", Picture(20, 31)],
    "shrunk": ["Read this page. ", Picture(500, 700), " Aloud."],
    "two": ["Is ", Picture(70, 200), " like ", Picture(190, 125), "?"],
    # Its slices are 1.25 s apart, so time outruns the rows and columns, and the odd last frame is repeated.
    "video": ["Watch ", Video(90, 120, count=7, fps=1.6), " and then ", Picture(60, 85), "."],
    "text": ["No picture here."],
}
SMALL_JOBS = ["--max-num-seqs", "8", "--max-num-batched-tokens", "256"]
# The first cuts every image but the smallest, and the second hardly any.
CHUNKS = [13, 256]


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """Gives the folder and the reference of a recipe, each made once."""

    @cache
    def get(name, target="cpu"):
        folder = tmp_path_factory.mktemp(name)
        model = write_vision_checkpoint(RECIPES[name], folder)
        return folder, VisionReference(RECIPES[name], model, PROMPTS, target)

    return get


@pytest.mark.parametrize(
    ("name", "target", "dtype"),
    [(name, "cpu", dtype) for name in RECIPES for dtype in ["f32", "auto"]]
    + [pytest.param(name, "sm_90", "bf16", marks=pytest.mark.gpu) for name in RECIPES],
)
def test_logits_match_transformers(bin_dir, checkpoint, tmp_path, name, target, dtype):
    folder, reference = checkpoint(name, target)
    reference.compile(bin_dir, folder, tmp_path, "--dtype", dtype, *SMALL_JOBS)
    for chunk in CHUNKS:
        reference.check_plan(bin_dir, tmp_path, chunk, dtype)


@pytest.mark.parametrize("name", RECIPES)
def test_lowers_to_gpu_kernels(bin_dir, checkpoint, tmp_path, name):
    source = tmp_path / "kernels.cu"
    run(bin_dir / "vlmc", "compile", checkpoint(name)[0], "-o", source, "--target", "sm_90", "--emit", "cuda")
    assert "attention_span.cuh" in source.read_text()


def test_the_layouts_have_both_kinds_of_tensor_names(checkpoint):
    released, nested = (
        load_file(checkpoint(name)[0] / "model.safetensors") for name in ["qwen2.5-release", "qwen2.5-awq-nested"]
    )
    assert {"visual.merger.ln_q.weight", "model.norm.weight"} <= released.keys()
    assert {"model.visual.merger.ln_q.weight", "model.language_model.norm.weight"} <= nested.keys()


def whole_processor(recipe, monkeypatch):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=recipe.tokenizer())
    kind, video_kind, options = {
        "qwen2_vl": (transformers.Qwen2VLProcessor, transformers.Qwen2VLVideoProcessor, {}),
        "qwen2_5_vl": (transformers.Qwen2_5_VLProcessor, transformers.Qwen2VLVideoProcessor, {}),
        "qwen3_vl": (transformers.Qwen3VLProcessor, transformers.Qwen3VLVideoProcessor, {}),
        "smolvlm": (transformers.SmolVLMProcessor, transformers.SmolVLMVideoProcessor, {"image_seq_len": 16}),
    }[recipe.text.model_type]
    # That package is not installed, and is asked for one word.
    monkeypatch.setattr("transformers.models.smolvlm.processing_smolvlm.num2words", {7: "seven"}.get)
    images = transformers.SmolVLMImageProcessorPil(**recipe.processor) if recipe.tiled else recipe.image_processor()
    return kind(image_processor=images, tokenizer=tokenizer, video_processor=video_kind(**recipe.processor), **options)


def process(processor, recipe, prompt):
    images = [part.frames()[0] for part in prompt if isinstance(part, Picture)]
    arguments = {"images": images or None, "return_tensors": "pt"}
    for video in [part for part in prompt if isinstance(part, Video)]:
        metadata = {"total_num_frames": video.count, "fps": video.fps, "frames_indices": list(range(video.count))}
        metadata["duration"] = video.count / video.fps
        arguments |= {"videos": [[video.frames()]], "video_metadata": [metadata], "do_sample_frames": False}
    return processor(text=[render(recipe, prompt)], **arguments)


@pytest.mark.parametrize("name", ONE_OF_EACH_FAMILY)
def test_the_reference_inputs_are_those_of_the_whole_processor(monkeypatch, name):
    recipe = RECIPES[name]
    processor, config = whole_processor(recipe, monkeypatch), recipe.model_config()
    with torch.device("meta"):
        model = transformers.AutoModel.from_config(config)
    # SmolVLM's processor takes images or a video, and not both.
    for label, prompt in (PROMPTS | {"video": PROMPTS["video"][:3]}).items():
        ours, theirs = Inputs(recipe, config, prompt), process(processor, recipe, prompt)
        assert ours.tokens[: ours.prompt_length] == theirs["input_ids"][0].tolist()
        for key, tensor in ours.tensors.items():
            # torchvision resizes a video, and differs from Pillow by up to 2 of 255, over a deviation of 0.26.
            torch.testing.assert_close(tensor, theirs[key], rtol=0, atol=0.03 if label == "video" else 0)
        if "image_grid_thw" in theirs:
            keys = ["input_ids", "mm_token_type_ids", "image_grid_thw"]
            positions, _ = model.get_rope_index(**{key: theirs[key] for key in keys})
            assert ours.positions[: ours.prompt_length] == positions[:, 0].T.tolist()


@pytest.mark.parametrize("name", ONE_OF_EACH_FAMILY)
def test_reads_the_processor_as_transformers_saves_it(bin_dir, checkpoint, tmp_path, monkeypatch, name):
    original, reference = checkpoint(name)
    folder = shutil.copytree(original, tmp_path / "saved", ignore=shutil.ignore_patterns("*processor_config.json"))
    whole_processor(RECIPES[name], monkeypatch).save_pretrained(folder)
    reference.compile(bin_dir, folder, tmp_path, "--dtype", "f32", *SMALL_JOBS)
    reference.check_plan(bin_dir, tmp_path, 256, "f32")


def test_max_pixels_acts_as_the_processors_limit(bin_dir, tmp_path):
    model = write_vision_checkpoint(QWEN25, tmp_path)
    smaller = replace(QWEN25, processor={"size": AREAS["size"] | {"longest_edge": 20_000}})
    reference = VisionReference(smaller, model, PROMPTS, "cpu")
    reference.compile(bin_dir, tmp_path, tmp_path, "--dtype", "f32", "--max-pixels", "20000", *SMALL_JOBS)
    reference.check_plan(bin_dir, tmp_path, 256, "f32")
    assert "Images   4096 to 20000 pixels, a token for each 28 x 28" in run(
        bin_dir / "vlmc", "inspect", tmp_path / "model.plan"
    )


def test_dummy_weights_stay_in_range_through_a_deep_tower(bin_dir, checkpoint, tmp_path):
    original, reference = checkpoint("qwen3")
    folder = changed_copy(original, tmp_path, set_vision(depth=32))
    reference.compile(bin_dir, folder, tmp_path, "--load-format", "dummy", *SMALL_JOBS)
    run(bin_dir / "logits_driver", tmp_path / "model.plan", reference.write_job(tmp_path, 256), tmp_path / "logits")
    logits = np.fromfile(tmp_path / "logits", dtype=np.float32)
    assert np.isfinite(logits).all() and 0.5 < logits.std() < 2


def changed_copy(original, scratch, change):
    folder = shutil.copytree(original, scratch / "changed")
    config, tensors = json.loads((folder / "config.json").read_text()), load_file(original / "model.safetensors")
    change(config, tensors)
    (folder / "config.json").write_text(json.dumps(config))
    save_file(tensors, folder / "model.safetensors")
    return folder


def set_vision(**changes):
    return lambda config, tensors: config["vision_config"].update(changes)


def set_sections(sections):
    def change(config, tensors):
        (config.get("rope_scaling") or config["text_config"]["rope_parameters"])["mrope_section"] = sections

    return change


def zero(name):
    return lambda config, tensors: tensors[name].zero_()


CHANGES = {
    "windows": ("qwen2.5-release", set_vision(window_size=140)),
    "full-attention": ("qwen2.5-release", set_vision(fullatt_block_indexes=[])),
    "patch-rope": ("qwen2.5-release", set_vision(rope_parameters={"rope_theta": 2000})),
    "padded-bias": ("qwen2.5-release", zero("visual.blocks.2.mlp.up_proj.bias")),
    "sections": ("qwen2.5-release", set_sections([16, 18, 30])),
    "interleaving": ("qwen3", set_sections([34, 10, 20])),
    "taps": ("qwen3", set_vision(deepstack_visual_indexes=[0, 2])),
    "learned-positions": ("qwen3", zero("model.visual.pos_embed.weight")),
    "tile-positions": ("idefics3-release", zero("model.vision_model.embeddings.position_embedding.weight")),
    "norm-bias": ("idefics3-release", zero("model.vision_model.encoder.layers.1.layer_norm2.bias")),
}


@pytest.mark.parametrize("label", CHANGES)
def test_the_looser_check_notices_a_small_change(bin_dir, checkpoint, tmp_path, label):
    name, change = CHANGES[label]
    original, reference = checkpoint(name)
    reference.compile(bin_dir, changed_copy(original, tmp_path, change), tmp_path, *SMALL_JOBS)
    with pytest.raises(AssertionError, match="logits differ"):
        reference.check_plan(bin_dir, tmp_path, CHUNKS[0], "auto")


def put_channels_last(config, tensors):
    name = "visual.patch_embed.proj.weight"
    tensors[name] = tensors[name].movedim(1, -1).contiguous()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (put_channels_last, "proj.weight is [160, 2, 14, 14, 3], but config.json implies [160, 3, 2, 14, 14]"),
        (set_vision(intermediate_size=224), "gate_proj.weight is [220, 160], but config.json implies [224, 160]"),
        (set_vision(depth=2), "visual.blocks.2.attn.proj.bias and 11 more would go unused"),
        (set_vision(depth=4), "visual.blocks.3.norm1.weight is not among the tensors"),
    ],
)
def test_a_tower_that_differs_from_its_config_gets_one_message(bin_dir, checkpoint, tmp_path, change, message):
    folder = changed_copy(checkpoint("qwen2.5-release")[0], tmp_path, change)
    command = [bin_dir / "vlmc", "compile", folder, "-o", tmp_path / "model.plan", "--target", "cpu"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and message in result.stderr and result.stderr.count("\n") == 1
