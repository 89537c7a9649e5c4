"""Compares a compiled vision plan with transformers.

A prompt is a list of texts, pictures and videos. transformers' video processors need torchvision, which a GPU host may
lack, so the inputs are put together here from its image processors; test_vision_models.py checks them against the
whole processor.
"""

import json
import math
from dataclasses import dataclass

import numpy as np
import torch
from fp8 import rounds_to_fp8
from logits_check import check_logits, round_to_bf16, run
from PIL import Image

START, END, IMAGE_PAD, VIDEO_PAD = "<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"
AROUND_TILE = "<fake_token_around_image>"
CONTINUATION = "So it is"  # A token for each letter, which the plan decodes one by one.


def random_pixels(height, width, seed):
    """Patches of colour under noise, so that both a patch's place and its every pixel matter."""
    random = np.random.default_rng([height, width, seed])
    coarse = Image.fromarray(random.integers(192, size=(5, 7, 3), dtype=np.uint8))
    noise = random.integers(64, size=(height, width, 3), dtype=np.uint8)
    return Image.fromarray(np.asarray(coarse.resize((width, height), Image.BILINEAR)) + noise)


@dataclass(frozen=True)
class Picture:
    height: int
    width: int

    def frames(self):
        return [random_pixels(self.height, self.width, 0)]

    def request(self, paths):
        return {"image": paths[0]}


@dataclass(frozen=True)
class Video:
    height: int
    width: int
    count: int
    fps: float

    def frames(self):
        return [random_pixels(self.height, self.width, index) for index in range(self.count)]

    def request(self, paths):
        # By default a small frame is enlarged to 128 tokens.
        return {"frames": paths, "fps": self.fps, "min_pixels": 3136}


def render(recipe, prompt):
    """The text that a chat template would write."""
    if recipe.tiled:
        markers = {Picture: "<image>", Video: "<video>"}
    else:
        markers = {Picture: START + IMAGE_PAD + END, Video: START + VIDEO_PAD + END}
    return "".join(markers.get(type(part), part) for part in prompt)


class Inputs:
    """The tokens, positions and tensors of a prompt and of a continuation that follows it."""

    def __init__(self, recipe, config, prompt):
        self.config, self.tokenizer, self.processor = config, recipe.tokenizer(), recipe.image_processor()
        self.tokens, self.positions, self.next_position = [], [], 0
        tensors = {}
        for part in prompt:
            if isinstance(part, str):
                self.add_text(part)
                continue
            add = {
                Picture: self.add_tiles if recipe.tiled else self.add_image,
                Video: self.add_tiled_video if recipe.tiled else self.add_video,
            }
            for name, tensor in add[type(part)](part).items():
                tensors.setdefault(name, []).append(tensor)
        self.tensors = {name: torch.cat(parts, dim=int(recipe.tiled)) for name, parts in tensors.items()}
        self.prompt_length = len(self.tokens)
        self.add_text(CONTINUATION)

    def add_text(self, text):
        for token in self.tokenizer.encode(text).ids:
            self.tokens.append(token)
            self.positions.append([self.next_position] * 3)
            self.next_position += 1

    def add_grid(self, pad, times, grid):
        """Text resumes after the largest position, as in the models' own code; transformers 5.17 ignores time there."""
        origin, (rows, columns) = self.next_position, (grid[1:] // self.processor.merge_size).tolist()
        places = [(time, row, column) for time in times for row in range(rows) for column in range(columns)]
        self.tokens += [self.tokenizer.token_to_id(pad)] * len(places)
        self.positions += [[origin + axis for axis in place] for place in places]
        self.next_position = origin + max(times[-1] + 1, rows, columns)

    def add_image(self, picture):
        tensors = self.processor(picture.frames(), return_tensors="pt")
        self.add_text(START)
        self.add_grid(IMAGE_PAD, [0], tensors["image_grid_thw"][0])
        self.add_text(END)
        return tensors

    def add_video(self, video):
        indices = list(range(video.count)) + [video.count - 1] * (video.count % 2)
        stills = self.processor(video.frames(), return_tensors="pt")
        grid, slices = stills["image_grid_thw"][0].clone(), len(indices) // 2
        # A still fills both time slots of its patches, and a slice takes one slot from each of its two frames.
        frames = stills["pixel_values"].view(video.count, int(grid.prod()), 3, 2, -1)[indices, :, :, 0]
        pixels = frames.unflatten(0, (slices, 2)).permute(0, 2, 3, 1, 4).flatten(2).flatten(0, 1)
        self.add_text(START)
        if self.config.model_type.startswith("qwen3_vl"):
            for first, second in zip(indices[::2], indices[1::2], strict=True):
                self.add_text(f"<{(first / video.fps + second / video.fps) / 2:.1f} seconds>{START}")
                self.add_grid(VIDEO_PAD, [0], grid)
                self.add_text(END)
        else:
            step = 1
            if self.config.model_type == "qwen2_5_vl":
                step = 2 / video.fps * self.config.vision_config.tokens_per_second
            self.add_grid(VIDEO_PAD, [math.floor(index * step) for index in range(slices)], grid)
        self.add_text(END)
        grid[0] = slices
        return {"pixel_values_videos": pixels, "video_grid_thw": grid[None]}

    def add_tile(self, label):
        vision = self.config.vision_config
        side = vision.image_size // vision.patch_size // self.config.scale_factor
        self.add_text(AROUND_TILE + label + "<image>" * side**2)

    def add_tiles(self, picture):
        tiles = self.processor([picture.frames()], return_row_col_info=True, return_tensors="pt")
        rows, columns = int(tiles["rows"][0][0]), int(tiles["cols"][0][0])
        for row in range(1, rows + 1):
            for column in range(1, columns + 1):
                self.add_tile(f"<row_{row}_col_{column}>")
            self.add_text("\n" if row < rows else "\n\n")
        self.add_tile("<global-img>")
        self.add_text(AROUND_TILE)
        return {"pixel_values": tiles["pixel_values"]}

    def add_tiled_video(self, video):
        count, seconds = {7: "seven"}[video.count], int(video.count / video.fps)
        self.add_text(f"You are provided the following series of {count} frames from a 0:00:{seconds:02} ")
        self.add_text("[H:MM:SS] video.\n")
        for index in range(video.count):
            self.add_text(f"\nFrame from 00:{int(index / video.fps):02}:")
            self.add_tile("<global-img>")
            self.add_text(AROUND_TILE)
        self.add_text("\n\n")
        tiles = self.processor([video.frames()], do_image_splitting=False, return_tensors="pt")
        return {"pixel_values": tiles["pixel_values"]}


class VisionReference:
    """What transformers gives for each named prompt, in f32 and in bf16. Leaves the model in bf16."""

    def __init__(self, recipe, model, prompts, target):
        self.recipe, self.prompts, self.target = recipe, prompts, target
        self.fp8 = rounds_to_fp8(model)
        self.inputs = [Inputs(recipe, model.config, prompt) for prompt in prompts.values()]
        self.f32 = self.states_of(model)
        round_to_bf16(model, target)
        self.bf16 = self.states_of(model)

    @torch.no_grad()
    def states_of(self, model):
        """The last hidden states and the head, since the logits of every token of a long prompt would not fit."""
        hidden = []
        for inputs in self.inputs:
            tensors = inputs.tensors | {"input_ids": torch.tensor([inputs.tokens])}
            if hasattr(model.model, "get_rope_index"):
                tensors["position_ids"] = torch.tensor(inputs.positions).T[:, None]
            tensors = {name: tensor.to(model.device) for name, tensor in tensors.items()}
            hidden.append(model.model(**tensors, use_cache=False).last_hidden_state[0])
        return hidden, model.lm_head.weight.data

    def write_job(self, scratch, chunk):
        sequences = []
        for prompt, inputs in zip(self.prompts.values(), self.inputs, strict=True):
            visuals = []
            for visual in [part for part in prompt if not isinstance(part, str)]:
                frames = visual.frames()
                paths = [str(scratch / f"{len(sequences)}-{len(visuals)}-{index}.png") for index in range(len(frames))]
                for frame, path in zip(frames, paths, strict=True):
                    frame.save(path, compress_level=0)
                visuals.append(visual.request(paths))
            continuation = inputs.tokens[inputs.prompt_length :]
            sequences.append({"prompt": render(self.recipe, prompt), "visuals": visuals, "continuation": continuation})
        (scratch / "job.json").write_text(json.dumps({"sequences": sequences, "chunk": chunk}))
        return scratch / "job.json"

    def compile(self, bin_dir, checkpoint, scratch, *flags):
        run(bin_dir / "vlmc", "compile", checkpoint, "-o", scratch / "model.plan", "--target", self.target, *flags)

    def check_plan(self, bin_dir, scratch, chunk, dtype):
        """Runs all prompts together through the plan in `scratch`, each by up to `chunk` tokens a step."""
        job, output = self.write_job(scratch, chunk), scratch / "logits.f32"
        report = json.loads(run(bin_dir / "logits_driver", scratch / "model.plan", job, output))
        for sequence, inputs in zip(report["sequences"], self.inputs, strict=True):
            assert sequence["tokens"] == inputs.tokens
            assert sequence["positions"] == inputs.positions
        f32, bf16 = (
            (torch.stack([hidden[sequence][index] for sequence, index in report["rows"]]) @ head.T)
            .float()
            .cpu()
            .numpy()
            for hidden, head in (self.f32, self.bf16)
        )
        # Prompts whose names agree up to a slash are judged together.
        phases = [name.partition("/")[0] for name in self.prompts]
        rows = [(phases[sequence], sequence, index) for sequence, index in report["rows"]]
        check_logits(np.fromfile(output, dtype=np.float32).reshape(f32.shape), f32, bf16, rows, dtype, self.fp8)
