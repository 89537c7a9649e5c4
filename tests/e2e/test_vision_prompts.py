"""Compares the vision preprocessor with transformers' processors, and with the indices that its models derive."""

import json
import random
import subprocess
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers as tf
from PIL import Image
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import vision_utils
from transformers.image_processing_backends import TorchvisionBackend
from transformers.models.qwen2_vl.image_processing_qwen2_vl import smart_resize
from transformers.models.smolvlm import modeling_smolvlm, processing_smolvlm
from transformers.video_utils import VideoMetadata

QWENS = ["qwen2", "qwen2.5", "qwen3"]
SMOLVLMS = {"smolvlm": (512, 16, 4), "smolvlm-2b": (384, 14, 3)}  # Tile edge, patch size and merge size.
RAW = {"do_rescale": False, "do_normalize": False}  # The graph does these.
IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"
VIDEO = "<|vision_start|><|video_pad|><|vision_end|>"


@pytest.fixture(scope="module")
def tokenizer_file(tmp_path_factory):
    """Its merges cross the edges of the text that a processor inserts, and it lacks the tags of a fourth column."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    corpus = ["User: You are 1.5 seconds>\n\n\n\nFrame from 00:01:<row_1_col_4> :< .<"]
    tokenizer.train_from_iterator(corpus, trainers.BpeTrainer(initial_alphabet=pre_tokenizers.ByteLevel.alphabet()))
    tokenizer.add_special_tokens(
        [f"<|{name}|>" for name in ["image_pad", "video_pad", "vision_start", "vision_end"]]
        + ["<image>", "<fake_token_around_image>", "<global-img>"]
        + [f"<row_{row}_col_{column}>" for row in range(1, 5) for column in range(1, 4)]
    )
    path = tmp_path_factory.mktemp("tokenizer") / "tokenizer.json"
    tokenizer.save(str(path))
    return path


@pytest.fixture
def drive(bin_dir, tokenizer_file):
    def run(family, requests):
        command = [bin_dir / "vision_driver", family, tokenizer_file]
        output = subprocess.run(command, input=json.dumps(requests), stdout=subprocess.PIPE, text=True, check=True)
        return [json.loads(line) for line in output.stdout.splitlines()]

    return run


@pytest.fixture
def measure(drive):
    """The size of each visual, or None if it is refused."""
    return lambda family, visuals: [
        answer.get("visuals", [None])[0] for answer in drive(family, [{"visuals": [visual]} for visual in visuals])
    ]


@pytest.fixture
def expand(drive, tmp_path):
    """Takes pairs of pixels and options. Joins the pieces into arrays by patch, in the tower's order."""

    def run(family, prompt, visuals, **settings):
        items = []
        for index, (pixels, options) in enumerate(visuals):
            pixels.tofile(tmp_path / f"{index}.rgb")
            frames = {"frames": len(pixels)} if pixels.ndim == 4 else {}
            height, width = pixels.shape[-3:-1]
            items.append({"width": width, "height": height, "rgb": f"{tmp_path}/{index}.rgb", **frames, **options})
        (answer,) = drive(family, [{"prompt": prompt, "visuals": items, "pixels": f"{tmp_path}/pixels", **settings}])
        assert "error" not in answer
        pieces = answer["pieces"]
        starts = np.cumsum([0] + [piece["patches"] for piece in pieces])
        token_patches = starts[-1] // sum(visual["tokens"] for visual in answer["visuals"])

        def joined(name, offsets=0 * starts):
            parts = [np.add(piece[name], offset) for piece, offset in zip(pieces, offsets, strict=False)]
            return np.concatenate(parts).reshape(starts[-1], -1)

        # For each visual token of the prompt, its patches.
        patches = {
            piece["first_token"] + token: start + row * token_patches + np.arange(token_patches)
            for piece, start in zip(pieces, starts, strict=False)
            for token, row in enumerate(piece["rows"])
            if row >= 0
        }
        return SimpleNamespace(
            **answer,
            visual_tokens=list(patches),
            prompt_order=np.concatenate(list(patches.values())),
            pixels=np.fromfile(tmp_path / "pixels", np.uint8).reshape(starts[-1], -1),
            **{name: joined(name) for name in ["patch_positions", "table_rows", "table_weights"]},
            **{name: joined(name, starts) for name in ["image_spans", "window_spans"]},
        )

    return run


@pytest.fixture
def processor(family, tokenizer_file, monkeypatch):
    """With the settings of the released checkpoints, as in tests/vision/families.h."""
    # Videos have no Pillow back end, and torchvision's resampling is a level or two away from it.
    monkeypatch.setattr(TorchvisionBackend, "resize", resize_with_pillow)
    tokenizer = tf.PreTrainedTokenizerFast(tokenizer_file=str(tokenizer_file))
    if family in SMOLVLMS:
        monkeypatch.setattr(processing_smolvlm, "num2words", {3: "three", 4: "four"}.get)  # Not installed.
        tile, patch, merge = SMOLVLMS[family]
        common = {"max_image_size": {"longest_edge": tile}, **RAW}
        return tf.SmolVLMProcessor(
            tf.SmolVLMImageProcessorPil(size={"longest_edge": 4 * tile}, **common),
            tokenizer,
            tf.SmolVLMVideoProcessor(size={"longest_edge": tile}, fps=1, num_frames=64, **common),
            image_seq_len=(tile // patch // merge) ** 2,
        )
    if family == "qwen3":
        return tf.Qwen3VLProcessor(
            tf.Qwen2VLImageProcessorPil(size=areas(65536, 16777216), patch_size=16, **RAW),
            tokenizer,
            tf.Qwen3VLVideoProcessor(size=areas(4096, 25165824), cap_pixels_per_frame=False, **RAW),
        )
    return (tf.Qwen2VLProcessor if family == "qwen2" else tf.Qwen2_5_VLProcessor)(
        tf.Qwen2VLImageProcessorPil(size=areas(3136, 12845056), **RAW),
        tokenizer,
        tf.Qwen2VLVideoProcessor(size=areas(3136, 12845056), cap_pixels_per_frame=True, **RAW),
    )


def areas(least, most):
    return {"shortest_edge": least, "longest_edge": most}


def resize_with_pillow(self, image, size, resample, **_):
    shape = (*image.shape[:-2], size.height, size.width)
    if image.is_meta:
        return image.new_empty(shape)
    frames = [Image.fromarray(frame.permute(1, 2, 0).numpy()) for frame in image.flatten(0, -4)]
    resized = np.stack([frame.resize((size.width, size.height), resample) for frame in frames])
    return torch.from_numpy(resized).permute(0, 3, 1, 2).contiguous().view(shape)


def noise(*shape):
    return np.random.default_rng(shape).integers(0, 256, (*shape, 3), np.uint8)


def random_sizes(count):
    generator = random.Random(count)
    sizes = [(1, 1), (200, 1), (1, 201), (14, 14), (42, 70), (48, 80), (512, 512), (2048, 1), (3, 9000), (4032, 3024)]
    sizes += [(round(9000 ** generator.random()), round(9000 ** generator.random())) for _ in range(count)]
    return [{"width": width, "height": height} for width, height in sizes]


def size_or_none(resize, *arguments, **options):
    try:
        return tuple(resize(*arguments, **options))
    except ValueError as error:
        assert "aspect ratio" in str(error)
        return None


def heights_and_widths(answers):
    return [answer and (answer["height"], answer["width"]) for answer in answers]


def spans(boundaries):
    bounds = np.asarray(boundaries)
    return np.repeat(np.stack([bounds[:-1], bounds[1:] - 1], axis=1), np.diff(bounds), axis=0)


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
@pytest.mark.parametrize(
    "options",
    [{}, {"max_pixels": 1003520}, {"min_pixels": 200704}, {"min_pixels": 1, "max_pixels": 5000}],
    ids=str,
)
def test_qwen_image_sizes(family, options, processor, measure):
    settings = processor.image_processor
    limits = {"min_pixels": settings.size.shortest_edge, "max_pixels": settings.size.longest_edge, **options}
    sizes = random_sizes(1000)
    expected = [size_or_none(smart_resize, **size, factor=2 * settings.patch_size, **limits) for size in sizes]
    assert heights_and_widths(measure(family, [size | options for size in sizes])) == expected


@pytest.mark.parametrize("family", ["qwen2", "qwen3"])
@pytest.mark.parametrize("frames", [2, 3, 5, 64, 768])
def test_qwen_video_sizes(family, frames, processor, measure):
    settings = processor.video_processor

    def resize(width, height):
        video = torch.empty(1, frames, 3, height, width, device="meta")
        factor = 2 * settings.patch_size
        return settings.resize(video, settings.size, None, factor, 2, settings.cap_pixels_per_frame).shape[-2:]

    sizes = random_sizes(300)
    expected = [size_or_none(resize, **size) for size in sizes]
    assert heights_and_widths(measure(family, [size | {"frames": frames} for size in sizes])) == expected


@pytest.mark.parametrize("family", SMOLVLMS)
def test_smolvlm_sizes(family, processor, measure):
    tile = SMOLVLMS[family][0]
    settings = tf.SmolVLMImageProcessor(size={"longest_edge": 4 * tile})
    sizes = random_sizes(1000)
    images = [
        settings.resize(torch.empty(3, size["height"], size["width"], device="meta"), settings.size) for size in sizes
    ]
    expected = [tuple(settings.resize_for_vision_encoder(image, tile).shape[-2:]) for image in images]
    assert heights_and_widths(measure(family, sizes)) == expected


@pytest.mark.parametrize("family", ["qwen2.5", "qwen3", "smolvlm"])
def test_frames_sampled_from_a_file(family, processor, measure):
    generator = random.Random(1)
    settings = processor.video_processor
    default_fps = 1 if family == "smolvlm" else 2
    videos, expected = [], []
    for _ in range(300):
        frames, source_fps = round(2 * 50000 ** generator.random()), generator.choice([1, 12.5, 25, 30000 / 1001, 60])
        options = generator.choice([{}, {"fps": 0.5}, {"fps": 8}, {"max_frames": 6}, {"fps": 3, "max_frames": 31}])
        videos.append({"width": 64, "height": 64, "frames": frames, "source_fps": source_fps, **options})
        settings.max_frames = options.get("max_frames", 768)
        if family == "smolvlm":
            settings.num_frames = options.get("max_frames", 64)
        metadata = VideoMetadata(frames, fps=source_fps, duration=frames / source_fps)
        expected.append(settings.sample_frames(metadata, fps=options.get("fps", default_fps)).tolist())
    for answer, indices, video in zip(measure(family, videos), expected, videos, strict=True):
        ours = answer["indices"]
        if family != "qwen2.5":
            assert ours == indices, video
            continue
        # Theirs is an arange in single precision. Where i * frames / count is a whole number, or within rounding of
        # one, it may fall to the other side; for i = count that adds a frame past the last whole slice.
        assert len(ours) == len(indices) // 2 * 2, video
        for i, (our, their) in enumerate(zip(ours, indices, strict=False)):
            place = i * video["frames"] / len(ours)
            ambiguous = abs(place - round(place)) <= place * np.finfo(np.float32).eps
            assert abs(our - their) <= ambiguous, video


def process(processor, prompt, visuals, **options):
    """A video with `source_fps` is a file to sample. Any other is a list of frames at `fps`."""
    images, videos, metadata = [], [], []
    for pixels, given in visuals:
        if pixels.ndim == 3:
            images.append(Image.fromarray(pixels))
            continue
        videos.append(pixels)
        fps, count = given.get("source_fps", given["fps"]), len(pixels)
        metadata.append(VideoMetadata(count, fps=fps, duration=count / fps, frames_indices=list(range(count))))
        options |= {"video_metadata": metadata, "do_sample_frames": "source_fps" in given, "fps": given["fps"]}
    media = {name: [items] for name, items in [("images", images), ("videos", videos)] if items}
    return processor(text=[prompt], **media, return_tensors="pt", **options)


def rope_index(family, inputs):
    name = {"qwen2": "Qwen2VL", "qwen2.5": "Qwen2_5_VL", "qwen3": "Qwen3VL"}[family]
    config = getattr(tf, f"{name}Config")(text_config={"num_hidden_layers": 0}, vision_config={"depth": 0})
    config.vision_config.tokens_per_second = 2
    with torch.device("meta"):
        model = getattr(tf, f"{name}Model")(config)
    return model.get_rope_index(**inputs)


# In these videos a slice lasts a whole second, and time ends before the columns do. Elsewhere transformers 5.17 departs
# from the code that the models were released with; tests/vision has those cases.
QWEN_PROMPTS = {
    "partial windows": (f"User: {IMAGE}What is it?", [(noise(140, 168), {})], {}),
    "tiny and thin": (f"{IMAGE}{IMAGE} or {IMAGE}", [(noise(1, 1), {}), (noise(14, 500), {}), (noise(399, 2), {})], {}),
    "large": (f"a{IMAGE}b", [(noise(1700, 901), {})], {}),
    "odd frames": (f"User:{VIDEO}.", [(noise(5, 90, 301), {"fps": 2})], {}),
    "video file": (f"{VIDEO}.", [(noise(61, 40, 290), {"source_fps": 20 + 1 / 3, "fps": 2})], {}),
    "images, then videos, in pieces": (
        f"a{IMAGE}b{IMAGE}{VIDEO}c{VIDEO}d",
        [(noise(300, 230), {}), (noise(56, 450), {}), (noise(8, 130, 330), {"fps": 2}), (noise(2, 9, 70), {"fps": 2})],
        {"max_patches": 450},
    ),
}


@pytest.mark.parametrize("family", QWENS)
@pytest.mark.parametrize("case", QWEN_PROMPTS)
def test_qwen_prompts(family, case, processor, expand):
    prompt, visuals, settings = QWEN_PROMPTS[case]
    ours = expand(family, prompt, visuals, **settings)
    theirs = process(processor, prompt, visuals, return_mm_token_type_ids=True)
    assert ours.tokens == theirs.input_ids[0].tolist()
    assert ours.visual_tokens == theirs.mm_token_type_ids[0].nonzero().flatten().tolist()
    assert all(piece["patches"] <= settings.get("max_patches", 16384) for piece in ours.pieces)

    positions, shift = rope_index(family, theirs)
    assert ours.positions == positions[:, 0].T.tolist()
    assert ours.position_shift == shift.item()

    order = ours.prompt_order
    pixels = torch.cat([theirs[name] for name in ["pixel_values", "pixel_values_videos"] if name in theirs])
    grids = torch.cat([theirs[name] for name in ["image_grid_thw", "video_grid_thw"] if name in theirs])
    np.testing.assert_array_equal(ours.pixels[order], pixels)
    np.testing.assert_array_equal(ours.patch_positions[order, 1:], vision_utils.get_vision_position_ids(grids, 2))
    np.testing.assert_array_equal(ours.image_spans, spans(vision_utils.get_vision_cu_seqlens(grids)))
    if family == "qwen2.5":
        window_order, boundaries = vision_utils.get_vision_window_index(grids, 2, window_size=112, patch_size=14)
        np.testing.assert_array_equal(np.argsort(order[::4]), window_order)
        np.testing.assert_array_equal(ours.window_spans, spans(boundaries))
    if family == "qwen3":
        rows, weights = vision_utils.get_vision_interpolation_indices_and_weights(
            grids, 48, align_corners=True, spatial_merge_size=2
        )
        np.testing.assert_array_equal(ours.table_rows[order], rows)
        # They compute a fraction f as 1 - (1 - f), which rounds once more.
        np.testing.assert_allclose(ours.table_weights[order], weights, rtol=0, atol=np.finfo(np.float32).eps)


SMOLVLM_PROMPTS = {
    "wide": ("User:<image>What is it?", [(noise(130, 300), {})]),
    "tall and thin": ("<image>\n<image>\n", [(noise(2300, 1300), {}), (noise(1, 3000), {})]),
    "low detail": ("a<image>b<image>", [(noise(1, 1), {"low_detail": True}), (noise(512, 512), {"low_detail": True})]),
    "frames": ("User: <video>\nWhat happens?", [(noise(3, 45, 80), {"fps": 0.025})]),
    "video file": ("<video>", [(noise(50, 33, 20), {"source_fps": 12.5, "fps": 1})]),
}


@pytest.mark.parametrize("family", SMOLVLMS)
@pytest.mark.parametrize("case", SMOLVLM_PROMPTS)
def test_smolvlm_prompts(family, case, processor, expand):
    prompt, visuals = SMOLVLM_PROMPTS[case]
    ours = expand(family, prompt, visuals)
    theirs = process(processor, prompt, visuals, do_image_splitting=case != "low detail")
    assert ours.tokens == theirs.input_ids[0].tolist()
    assert ours.visual_tokens == (theirs.input_ids[0] == processor.image_token_id).nonzero().flatten().tolist()
    assert (ours.positions, ours.position_shift) == ([], 0)

    tile, patch, merge = SMOLVLMS[family]
    side = tile // patch
    tiles = theirs.pixel_values[0].float()

    def shuffled(by_patch):
        return modeling_smolvlm.SmolVLMConnector.pixel_shuffle(None, by_patch.contiguous(), merge).view(
            len(ours.pixels), -1
        )

    patches = torch.nn.functional.unfold(tiles, patch, stride=patch).mT
    np.testing.assert_array_equal(ours.pixels[ours.prompt_order], shuffled(patches))
    np.testing.assert_array_equal(ours.image_spans, spans(np.arange(len(tiles) + 1) * side**2))

    # With a table of row numbers and blank pixels, the embedding is the row that each patch takes.
    embeddings = modeling_smolvlm.SmolVLMVisionEmbeddings(
        SimpleNamespace(hidden_size=1, image_size=tile, patch_size=patch, num_channels=3)
    ).requires_grad_(False)
    embeddings.patch_embedding.bias.zero_()
    embeddings.position_embedding.weight.copy_(torch.arange(side**2)[:, None])
    rows = embeddings(0 * tiles, torch.ones(len(tiles), side, side, dtype=torch.bool))
    blended = (ours.table_rows * ours.table_weights).sum(axis=1, keepdims=True)
    np.testing.assert_array_equal(blended[ours.prompt_order], shuffled(rows))
