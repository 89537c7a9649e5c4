"""FP8 weights and KV scales as AutoFP8, transformers and compressed-tensors store them, and hooks that make a model of
transformers round its activations, keys and values as they say.

FP8 is a floating format, so a wrong static scale would change little but the pattern of the rounding. The static scales
here are therefore small enough to clip, each at a level of its own.
"""

import math
import zlib
from dataclasses import dataclass

import torch

LARGEST = 448
BLOCK = 128
# Matrices that share an input, and so a kernel, by their place among their siblings.
SIBLINGS = {"q_proj": 0, "k_proj": 1, "v_proj": 2, "gate_proj": 0, "up_proj": 1, "w1": 0, "w3": 1}


def to_fp8(values):
    return values.clamp(-LARGEST, LARGEST).to(torch.float8_e4m3fn)


def rounded(values, scale):
    return (to_fp8(values.float() / scale).float() * scale).to(values.dtype)


def rounded_by_group(values, size):
    groups = values.split(size, -1)
    return torch.cat(
        [rounded(x, x.float().abs().amax(-1, keepdim=True).clamp(min=1e-30) / LARGEST) for x in groups], -1
    )


def drawn(key, low, high, shape=()):
    """Uniform numbers that depend on `key` alone."""
    return torch.empty(shape).uniform_(low, high, generator=torch.Generator().manual_seed(zlib.crc32(key.encode())))


def rounds_to_fp8(model):
    return any(hasattr(module, "fp8_hook") for module in model.modules())


@dataclass(frozen=True)
class Fp8:
    weights: str = "tensor"  # Or "channel", or "block".
    inputs: str | None = "static"  # Or "token", or "group".
    compressed: bool = False  # As compressed-tensors spells it.
    scale_dtype: torch.dtype = torch.float32
    skipped: tuple[str, ...] = ("lm_head",)
    # Real siblings (q, k and v; gate and up) were calibrated on one input, but nothing requires it.
    siblings_differ: bool = False
    # Random matrices have nearly equal maxima, so their scales are raised, each by a factor of its own.
    spread: bool = True
    own_file = False

    def settings(self):
        if self.compressed:
            return self.compressed_settings()
        settings = {"quant_method": "fp8", "activation_scheme": "static" if self.inputs == "static" else "dynamic"}
        if self.weights == "block":
            blocks = {"fmt": "e4m3", "weight_block_size": [BLOCK, BLOCK]}
            return settings | blocks | {"modules_to_not_convert": self.skipped}
        return settings | {"ignored_layers": self.skipped}

    def compressed_settings(self):
        common = {"num_bits": 8, "type": "float", "symmetric": True, "dynamic": False}
        weights = {"strategy": self.weights, "block_structure": [BLOCK, BLOCK] if self.weights == "block" else None}
        inputs = {
            "static": common | {"strategy": "tensor"},
            "token": common | {"strategy": "token", "dynamic": True},
            "group": common | {"strategy": "group", "group_size": BLOCK, "dynamic": True},
        }
        group = {"targets": ["Linear"], "weights": common | weights, "input_activations": inputs.get(self.inputs)}
        return {
            "quant_method": "compressed-tensors",
            "format": "float-quantized" if self.inputs else "naive-quantized",
            "config_groups": {"group_0": group},
            "ignore": [f"re:.*{part}" for part in self.skipped],
        }

    def quantize(self, name, module):
        """Returns the tensors that replace the module's weight, if any."""
        if any(part in name for part in self.skipped):
            return {}
        return self.round_weight(name, module.weight) | self.round_inputs(name, module)

    def round_weight(self, name, weight):
        rows, columns = weight.shape
        tile = {"tensor": (rows, columns), "channel": (1, columns), "block": (BLOCK, BLOCK)}[self.weights]
        largest = torch.nn.functional.max_pool2d(weight.abs()[None], tile, ceil_mode=True)[0]
        factor = drawn(name, 1, 3, largest.shape) * 4 ** SIBLINGS.get(name.rpartition(".")[2], 0) if self.spread else 1
        scales = (largest / LARGEST * factor).to(self.scale_dtype)
        scale = scales.float().repeat_interleave(tile[0], 0).repeat_interleave(tile[1], 1)[:rows, :columns]
        values = to_fp8(weight / scale)
        weight.copy_(values.float() * scale)
        key = "weight_scale_inv" if self.weights == "block" and not self.compressed else "weight_scale"
        return {"weight": values, key: self.scalar(scales) if self.weights == "tensor" else scales}

    def round_inputs(self, name, module):
        if self.inputs == "static":
            parent, _, kind = name.rpartition(".")
            level = drawn(parent if kind in SIBLINGS else name, 1.2, 3)
            scale = (level / LARGEST / (1 + self.siblings_differ * SIBLINGS.get(kind, 0))).to(self.scale_dtype)
            module.fp8_hook = module.register_forward_pre_hook(lambda _, inputs: rounded(inputs[0], scale.item()))
            return {"input_scale": self.scalar(scale)}
        if self.inputs:
            size = BLOCK if self.inputs == "group" else module.in_features
            module.fp8_hook = module.register_forward_pre_hook(lambda _, inputs: rounded_by_group(inputs[0], size))
        return {}

    def scalar(self, scale):
        return scale.reshape([1] if self.compressed else [])


@dataclass(frozen=True)
class RoundingCache:
    """Takes the place of a layer's cache, to which transformers hands the keys after rope, and keeps nothing."""

    key_scale: torch.Tensor | float
    value_scale: torch.Tensor | float

    def update(self, keys, values, *_):
        return rounded(keys, self.key_scale), rounded(values, self.value_scale)

    def attach(self, attention):
        attention.fp8_hook = attention.register_forward_pre_hook(
            lambda _, arguments, options: (arguments, options | {"past_key_values": self}), with_kwargs=True
        )


@dataclass(frozen=True)
class Fp8Cache:
    names: tuple[str, ...] = ("k_scale", "v_scale")  # One name serves both; with none, the scales are 1.
    shape: tuple[int, ...] = ()
    declared: bool = False  # In config.json, so that no flag is needed.

    def settings(self, quant_method):
        if not self.declared:
            return {}
        strategy = "attn_head" if len(self.shape) == 3 else "tensor"
        scheme = {"num_bits": 8, "type": "float", "symmetric": True, "dynamic": False, "strategy": strategy}
        return {"kv_cache_scheme": "static" if quant_method == "fp8" else scheme}

    def quantize(self, model):
        """Returns the tensors of the scales."""
        tensors = {}
        for path, module in model.named_modules():
            if path.endswith("self_attn") and "vision" not in path:
                by_head = torch.arange(1, math.prod(self.shape) + 1).reshape(self.shape) / LARGEST
                levels = zip(self.names, [(2, 3), (0.8, 1.2)], strict=False)
                scales = {f"{path}.{name}": drawn(path + name, *level) * by_head for name, level in levels}
                given = list(scales.values()) or [1.0]
                RoundingCache(given[0], given[-1]).attach(module)
                tensors |= scales
        return tensors
