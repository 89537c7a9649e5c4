"""Checkpoints with random weights, which transformers builds and saves."""

import json
import shutil
import tempfile
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import torch
import transformers
from experts import split_experts, widen_margins
from fp8 import Fp8, Fp8Cache
from quantizers import Awq, CompressedTensors, Gptq

TOKENIZER = {
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False},
    "decoder": {"type": "ByteLevel"},
    "model": {"type": "BPE", "vocab": {"a": 0, "b": 1}, "merges": []},
}


@dataclass(frozen=True)
class Recipe:
    model_type: str
    hidden: int
    heads: int
    kv_heads: int
    ffn: int
    layers: int = 2
    vocab: int = 1003
    config: dict = field(default_factory=dict)
    dtype: torch.dtype = torch.bfloat16
    quantizer: Awq | CompressedTensors | Fp8 | Gptq | None = None
    cache: Fp8Cache | None = None
    sharded: bool = False
    version_4: bool = False  # Spells config.json as transformers 4 did.

    @property
    def flags(self):
        """What vlmc must be told, beside the checkpoint."""
        return ["--kv-cache-dtype", "fp8"] if self.cache and not self.cache.declared else []


@contextmanager
def folder_in_memory(gibibytes):
    """A temporary folder, which is on disk if need be: a container's /dev/shm may hold only 64 MiB."""
    fits = shutil.disk_usage("/dev/shm").free > gibibytes << 30
    with tempfile.TemporaryDirectory(dir="/dev/shm" if fits else None) as name:
        yield Path(name)


def text_settings(recipe):
    return dict(
        hidden_size=recipe.hidden,
        num_attention_heads=recipe.heads,
        num_key_value_heads=recipe.kv_heads,
        intermediate_size=recipe.ffn,
        num_hidden_layers=recipe.layers,
        vocab_size=recipe.vocab,
        **({"max_position_embeddings": 1024} | recipe.config),
    )


def random_model(auto_class, config, dtype, device):
    """An f32 model whose every parameter matters, and holds a value of the type `dtype`."""
    torch.manual_seed(0)
    with torch.device(device):
        model = auto_class.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith(("bias", "pos_embed.weight", "position_embedding.weight")):
            parameter.normal_(0, 0.3)
        elif parameter.dim() == 1:
            parameter.uniform_(0.5, 1.5)
        else:
            inputs = parameter.shape[-1] if ".experts." in name else parameter[0].numel()
            parameter.normal_(0, inputs**-0.5)
    widen_margins(model)
    for parameter in model.parameters():
        parameter.copy_(parameter.to(dtype))
    return model


def stored_tensors(model, recipe):
    """The tensors to save. Quantizing leaves the model with the weights that they stand for."""
    packed = {}
    if recipe.quantizer:
        split_experts(model)
    for name, module in model.named_modules():
        if recipe.quantizer and isinstance(module, torch.nn.Linear):
            packed |= {f"{name}.{key}": value.cpu() for key, value in recipe.quantizer.quantize(name, module).items()}
    quantized = {name.rpartition(".")[0] for name in packed}
    packed |= recipe.cache.quantize(model) if recipe.cache else {}
    # A tied head is not among the named parameters.
    return packed | {
        name: parameter.data.to(recipe.dtype).cpu()
        for name, parameter in model.named_parameters()
        if not (name.endswith(".weight") and name.removesuffix(".weight") in quantized)
    }


def spell_as_version_4(config):
    config.pop("layer_types", None)
    if config["model_type"] != "mixtral" and "num_local_experts" in config:
        config["num_experts"] = config.pop("num_local_experts")
    config["torch_dtype"] = config.pop("dtype")
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    config["rope_scaling"] = None if rope["rope_type"] == "default" else rope


def save_model(model, recipe, folder, respell, **options):
    """Saves the weights and the config, which `respell` may change first."""
    shard_size = "500KB" if recipe.sharded else "50GB"
    model.save_pretrained(folder, state_dict=stored_tensors(model, recipe), max_shard_size=shard_size, **options)
    assert (folder / "model.safetensors.index.json").exists() == recipe.sharded

    config = json.loads((folder / "config.json").read_text())
    config["dtype"] = str(recipe.dtype).removeprefix("torch.")
    if respell:
        respell(config)
    if recipe.quantizer and recipe.quantizer.own_file:
        (folder / "quantize_config.json").write_text(json.dumps(recipe.quantizer.settings()))
    elif recipe.quantizer:
        settings = recipe.quantizer.settings()
        cache = recipe.cache.settings(settings["quant_method"]) if recipe.cache else {}
        config["quantization_config"] = settings | cache
    (folder / "config.json").write_text(json.dumps(config))


def write_checkpoint(recipe, folder, device="cpu"):
    """Returns the f32 model that the folder then stands for."""
    config = transformers.AutoConfig.for_model(recipe.model_type, **text_settings(recipe))
    model = random_model(transformers.AutoModelForCausalLM, config, recipe.dtype, device)
    save_model(model, recipe, folder, spell_as_version_4 if recipe.version_4 else None)
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    return model
