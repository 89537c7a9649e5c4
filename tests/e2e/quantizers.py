"""Rounds weights and packs them as AutoAWQ, GPTQModel and compressed-tensors do, on any device."""

import re
from dataclasses import dataclass, field, replace

import torch


def round_to_groups(module, group_of_input, bits, symmetric, dtype=torch.float16):
    """Returns integers [N, K], scales [N, G] and zeros [N, G], and makes the module's weight what they mean."""
    module.bits, module.group_of_input = bits, group_of_input
    weight = module.weight
    top = 2**bits - 1
    index = group_of_input.expand_as(weight)
    origin = weight.new_zeros(len(weight), int(group_of_input.max()) + 1)
    low, high = origin.scatter_reduce(1, index, weight, "amin"), origin.scatter_reduce(1, index, weight, "amax")
    if symmetric:
        high = torch.maximum(high, -low)
        low = -high
    scales = ((high - low) / top).to(dtype)
    zeros = torch.full_like(low, (top + 1) // 2) if symmetric else (-low / scales).round().clamp(0, top)
    scale, zero = scales.float()[:, group_of_input], zeros[:, group_of_input]
    values = ((weight / scale).round() + zero).clamp(0, top)
    weight.copy_((values - zero) * scale)
    return values.long(), scales, zeros.long()


def round_input_to_int8(module, inputs):
    """A forward pre-hook for what the cpu target does against int4 weights: a scale for 32 inputs of one group."""
    order = module.group_of_input.argsort(stable=True)
    block_size = min(32, int((module.group_of_input == 0).sum()))
    blocks = inputs[0][..., order].float().unflatten(-1, (-1, block_size))
    scales = blocks.abs().amax(-1, keepdim=True) / 127
    return ((blocks / scales).round() * scales).flatten(-2)[..., order.argsort()].to(inputs[0].dtype)


def pack(fields, bits, order=None):
    """Packs the last axis into unsigned words, low bits first. `order` lists the field that goes in each place."""
    fields = fields.reshape(len(fields), -1, 32 // bits)
    shifts = torch.arange(0, 32, bits, device=fields.device)
    return ((fields if order is None else fields[..., order]) << shifts).sum(-1)


def as_int32(words):
    return ((words + 2**31) % 2**32 - 2**31).int().contiguous()


@dataclass(frozen=True)
class Awq:
    group_size: int = 128
    skipped: tuple[str, ...] = ()
    own_file = False

    def settings(self):
        return {
            "quant_method": "awq",
            "version": "gemm",
            "bits": 4,
            "group_size": self.group_size,
            "zero_point": True,
            "modules_to_not_convert": list(self.skipped) or None,
        }

    def quantize(self, name, module):
        """Returns the tensors that replace the module's weight, if any."""
        if name == "lm_head" or any(part in name for part in self.skipped):
            return {}
        group_of_input = torch.arange(module.in_features, device=module.weight.device) // self.group_size
        values, scales, zeros = round_to_groups(module, group_of_input, 4, symmetric=False)
        order = [0, 2, 4, 6, 1, 3, 5, 7]
        return {
            "qweight": as_int32(pack(values.T, 4, order)),
            "qzeros": as_int32(pack(zeros.T, 4, order)),
            "scales": scales.T.contiguous(),
        }


@dataclass(frozen=True)
class Gptq:
    bits: int = 4
    group_size: int = 128
    sym: bool = True
    desc_act: bool = False
    checkpoint_format: str = "gptq"
    lm_head: bool = False
    dynamic: dict = field(default_factory=dict)
    # Real siblings (q, k and v; gate and up) sort their inputs alike, but nothing requires it.
    siblings_differ: bool = False
    # As AutoGPTQ does: settings in quantize_config.json, and a bias of zeros where the model has none.
    own_file: bool = False

    def settings(self):
        keys = ["bits", "group_size", "sym", "desc_act", "checkpoint_format", "lm_head", "dynamic"]
        return {key: getattr(self, key) for key in keys} | ({} if self.own_file else {"quant_method": "gptq"})

    def quantize(self, name, module):
        """Returns the tensors that replace the module's weight, if any."""
        if name == "lm_head" and not self.lm_head:
            return {}
        for rule, overrides in self.dynamic.items():
            if re.match(re.sub(r"^[+-]:", "", rule), name):
                return {} if rule.startswith("-:") else replace(self, **overrides).pack_module(name, module)
        return self.pack_module(name, module)

    def pack_module(self, name, module):
        inputs = module.in_features
        group_of_input = torch.arange(inputs) // (inputs if self.group_size == -1 else self.group_size)
        if self.desc_act:
            expert = sum(map(int, re.findall(r"experts\.(\d+)", name)))
            generator = None if self.siblings_differ else torch.Generator().manual_seed(inputs + expert)
            group_of_input = group_of_input[torch.randperm(inputs, generator=generator)]
        if not self.sym:
            module.weight[2].abs_()  # Its zero is then 0, which version 1 cannot store without borrowing.
        values, scales, zeros = round_to_groups(module, group_of_input, self.bits, self.sym)
        offset = {4: 0x11111111, 8: 0x01010101}[self.bits] if self.checkpoint_format == "gptq" else 0
        tensors = {
            "qweight": as_int32(pack(values, self.bits).T),
            "qzeros": as_int32(pack(zeros.T, self.bits) - offset),
            "scales": scales.T.contiguous(),
            "g_idx": group_of_input.int(),
        }
        if self.own_file and module.bias is None:
            tensors["bias"] = torch.zeros(module.out_features, dtype=torch.float16)
        return tensors


@dataclass(frozen=True)
class CompressedTensors:
    bits: int = 4
    group_size: int = 128  # -1 is per channel.
    symmetric: bool = True
    act_order: bool = False
    packed: bool = True
    wider: str | None = None  # A pattern of modules that have 8 bits.
    own_file = False

    def config_group(self, *targets):
        weights = {"type": "int", "num_bits": self.bits, "symmetric": self.symmetric, "strategy": "channel"}
        if self.group_size != -1:
            weights |= {"strategy": "group", "group_size": self.group_size}
        return {"targets": targets, "weights": weights | {"actorder": "group" if self.act_order else None}}

    def settings(self):
        groups = {"group_0": self.config_group("Linear")}
        if self.wider:
            groups["group_1"] = replace(self, bits=8).config_group(f"re:{self.wider}")
        layout = "pack-quantized" if self.packed else "int-quantized"
        return {"quant_method": "compressed-tensors", "format": layout, "config_groups": groups, "ignore": ["lm_head"]}

    def quantize(self, name, module):
        """Returns the tensors that replace the module's weight, if any."""
        if name == "lm_head":
            return {}
        bits, inputs = 8 if self.wider and re.match(self.wider, name) else self.bits, module.in_features
        group_of_input = torch.arange(inputs) // (inputs if self.group_size == -1 else self.group_size)
        if self.act_order:
            group_of_input = group_of_input[torch.randperm(inputs, generator=torch.Generator().manual_seed(inputs))]
        values, scales, zeros = round_to_groups(module, group_of_input, bits, self.symmetric, torch.bfloat16)
        if self.packed:
            tensors = {"weight_packed": as_int32(pack(values, bits)), "weight_shape": torch.tensor(values.shape)}
            zeros = as_int32(pack(zeros.T, bits).T)
        else:
            tensors, zeros = {"weight": (values - 2 ** (bits - 1)).char()}, (zeros - 2 ** (bits - 1)).char()
        tensors |= {} if self.symmetric else {"weight_zero_point": zeros}
        return tensors | {"weight_scale": scales} | ({"weight_g_idx": group_of_input.int()} if self.act_order else {})
