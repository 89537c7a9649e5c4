"""Vision-language checkpoints with random weights, which transformers builds and saves. Nothing needs torchvision."""

import json
from dataclasses import dataclass, field

import tokenizers
import transformers
from experts import stack_as_version_4
from random_models import Recipe, random_model, save_model, spell_as_version_4, text_settings
from safetensors.torch import load_file, save_file

# From the package's top level, this class demands torchvision, which it does not use.
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

QWEN_MARKERS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
TILE_MARKERS = ["<image>", "<fake_token_around_image>", "<global-img>", "<end_of_utterance>"] + [
    f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)
]


@dataclass(frozen=True)
class VisionRecipe:
    text: Recipe  # Its model type is that of the whole model, and its quantizer sees the tower too.
    vision: dict
    processor: dict
    config: dict = field(default_factory=dict)
    saved_by: str = "5"  # Or "4.57", or "release".
    nested_names: bool = False  # Saves Qwen2-VL's tensors under `model.visual` and `model.language_model`.

    @property
    def tiled(self):
        return self.text.model_type in ("idefics3", "smolvlm")

    def tokenizer(self):
        """A token for each byte, and the family's markers."""
        alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: id for id, byte in enumerate(alphabet)}, []))
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = tokenizers.decoders.ByteLevel()
        tokenizer.add_special_tokens(TILE_MARKERS if self.tiled else list(QWEN_MARKERS.values()))
        return tokenizer

    def image_processor(self):
        kind = Idefics3ImageProcessorPil if self.tiled else transformers.Qwen2VLImageProcessorPil
        return kind(**self.processor)

    def model_config(self):
        tokenizer = self.tokenizer()
        markers = {"image_token_id": "<image>"} if self.tiled else QWEN_MARKERS
        ids = {key: tokenizer.token_to_id(marker) for key, marker in markers.items()}
        return transformers.AutoConfig.for_model(
            self.text.model_type,
            text_config={"bos_token_id": 0, "eos_token_id": 1} | text_settings(self.text),
            vision_config=dict(self.vision),
            **(ids | ({"pad_token_id": 2} if self.tiled else {}) | self.config),
        )


def respell(recipe, config):
    """Rewrites config.json as the recipe's version had it."""
    if recipe.saved_by == "5":
        return
    text, vision = config["text_config"], config["vision_config"]
    sections = text["rope_parameters"].get("mrope_section")
    text["dtype"] = config["dtype"]
    spell_as_version_4(text)
    vision.pop("rope_parameters", None)
    if sections:
        kind = {"type": "mrope"} if recipe.saved_by == "release" else {"type": "default", "rope_type": "default"}
        text["rope_scaling"] = kind | {"mrope_section": sections}
    if not recipe.text.model_type.startswith("qwen2"):
        return
    config |= {key: value for key, value in text.items() if key not in ("model_type", "tie_word_embeddings")}
    if recipe.saved_by == "release":
        del config["text_config"], config["dtype"], vision["patch_size"], vision["spatial_merge_size"]
        vision["in_chans"] = vision.pop("in_channels")
    else:
        text |= {"tie_word_embeddings": config.pop("tie_word_embeddings"), "image_token_id": None}


def save_processor(recipe, folder):
    settings = json.loads(recipe.image_processor().to_json_string())
    if recipe.saved_by == "5":
        (folder / "processor_config.json").write_text(json.dumps({"image_processor": settings}))
        return
    if recipe.saved_by == "release" and not recipe.tiled:
        size = settings.pop("size")
        settings |= {"min_pixels": size["shortest_edge"], "max_pixels": size["longest_edge"]}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))


def write_vision_checkpoint(recipe, folder, device="cpu"):
    """Returns the f32 model that the folder then stands for."""
    model = random_model(transformers.AutoModelForImageTextToText, recipe.model_config(), recipe.text.dtype, device)
    options = {"save_original_format": not recipe.nested_names}
    save_model(model, recipe.text, folder, lambda config: respell(recipe, config), **options)
    if recipe.text.model_type == "qwen3_vl_moe" and recipe.saved_by != "5":
        save_file(stack_as_version_4(load_file(folder / "model.safetensors")), folder / "model.safetensors")
    save_processor(recipe, folder)
    recipe.tokenizer().save(str(folder / "tokenizer.json"))
    return model
