"""Checkpoints with random weights, which transformers builds and saves."""

import json
from dataclasses import dataclass, field

import torch
import transformers
from quantizers import Awq, Gptq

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
    quantizer: Awq | Gptq | None = None
    sharded: bool = False
    version_4: bool = False  # Spells config.json as transformers 4 did.


def random_model(recipe, device):
    """An f32 model whose every parameter matters, and holds a value of the recipe's type."""
    config = transformers.AutoConfig.for_model(
        recipe.model_type,
        hidden_size=recipe.hidden,
        num_attention_heads=recipe.heads,
        num_key_value_heads=recipe.kv_heads,
        intermediate_size=recipe.ffn,
        num_hidden_layers=recipe.layers,
        vocab_size=recipe.vocab,
        **({"max_position_embeddings": 1024} | recipe.config),
    )
    with torch.device(device):
        model = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for name, parameter in model.named_parameters():
        if name.endswith("norm.weight"):
            parameter.uniform_(0.5, 1.5)
        elif name.endswith("bias"):
            parameter.normal_(0, 0.3)
        else:
            parameter.normal_(0, parameter.shape[1] ** -0.5)
        parameter.copy_(parameter.to(recipe.dtype))
    return model


def stored_tensors(model, recipe):
    """The tensors to save. Quantizing leaves the model with the weights that they stand for."""
    packed = {}
    for name, module in model.named_modules():
        if recipe.quantizer and isinstance(module, torch.nn.Linear):
            packed |= {f"{name}.{key}": value.cpu() for key, value in recipe.quantizer.quantize(name, module).items()}
    # A tied head is not among the named parameters.
    return packed | {
        name: parameter.data.to(recipe.dtype).cpu()
        for name, parameter in model.named_parameters()
        if name.replace(".weight", ".qweight") not in packed
    }


def spell_as_version_4(config):
    config.pop("layer_types", None)
    config["torch_dtype"] = config.pop("dtype")
    rope = config.pop("rope_parameters")
    config["rope_theta"] = rope.pop("rope_theta")
    config["rope_scaling"] = None if rope["rope_type"] == "default" else rope


def write_checkpoint(recipe, folder, device="cpu"):
    """Returns the f32 model that the folder then stands for."""
    torch.manual_seed(0)
    model = random_model(recipe, device)
    shard_size = "500KB" if recipe.sharded else "50GB"
    model.save_pretrained(folder, state_dict=stored_tensors(model, recipe), max_shard_size=shard_size)
    assert (folder / "model.safetensors.index.json").exists() == recipe.sharded

    config = json.loads((folder / "config.json").read_text())
    config["dtype"] = str(recipe.dtype).removeprefix("torch.")
    if recipe.version_4:
        spell_as_version_4(config)
    if recipe.quantizer and recipe.quantizer.own_file:
        (folder / "quantize_config.json").write_text(json.dumps(recipe.quantizer.settings()))
    elif recipe.quantizer:
        config["quantization_config"] = recipe.quantizer.settings()
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "tokenizer.json").write_text(json.dumps(TOKENIZER))
    return model
