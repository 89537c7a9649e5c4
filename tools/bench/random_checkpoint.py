"""Writes checkpoints of any shape, with random weights and a made-up tokenizer of the real size."""

import json
import math
import random
import string
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import numpy as np
from shapes import Shape, Tower

Weights = Literal["bf16", "fp8", "int4"]
GROUP = 128
SPARE_IDS = 300  # The logits are wider than the tokenizer, as in the real models.
MARKERS = {
    "vision_start": "<|vision_start|>",
    "vision_end": "<|vision_end|>",
    "image": "<|image_pad|>",
    "video": "<|video_pad|>",
}
SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", *MARKERS.values()]
SPLIT = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PARTS_TEMPLATE = (
    "{% if turn.content is string %}{{ turn.content }}{% else %}{% for part in turn.content %}"
    "{{ part.text if part.type == 'text' else '<|vision_start|><|' ~ part.type ~ '_pad|><|vision_end|>' }}"
    "{% endfor %}{% endif %}"
)
TEMPLATE = (
    "{% for turn in messages %}<|im_start|>{{ turn.role }}\n" + PARTS_TEMPLATE + "<|im_end|>\n{% endfor %}<|im_start|>"
)
POOL_VALUES = 1 << 21


def vision_config(shape: Shape, tower: Tower) -> dict[str, object]:
    """What makes a Qwen2 config that of Qwen2.5-VL, with the markers of write_tokenizer."""
    first_special, pairs = shape.vocab - SPARE_IDS, shape.head_dim // 2
    return {
        "architectures": ["Qwen2_5_VLForConditionalGeneration"],
        "model_type": "qwen2_5_vl",
        "rope_scaling": {"type": "mrope", "mrope_section": [pairs // 4, pairs * 3 // 8, pairs * 3 // 8]},
        **{f"{name}_token_id": first_special + SPECIAL_TOKENS.index(text) for name, text in MARKERS.items()},
        "vision_config": {
            "hidden_size": tower.width,
            "depth": tower.blocks,
            "num_heads": tower.heads,
            "intermediate_size": tower.ffn,
            "out_hidden_size": shape.hidden,
            "fullatt_block_indexes": list(range(tower.blocks - 1, 0, -8))[::-1],
            "tokens_per_second": 2,
        },
    }


def experts_config(shape: Shape) -> dict[str, object]:
    chosen = {"num_experts_per_tok": shape.chosen_experts}
    if shape.family == "mixtral":
        return {**chosen, "num_local_experts": shape.experts}
    return {**chosen, "num_experts": shape.experts, "moe_intermediate_size": shape.ffn, "norm_topk_prob": True}


def write_config(folder: Path, shape: Shape, weights: Weights, tower: Tower | None = None) -> None:
    config: dict[str, object] = {
        "architectures": [shape.family.title().replace("_", "") + "ForCausalLM"],
        "model_type": shape.family,
        "hidden_act": "silu",
        "hidden_size": shape.hidden,
        "intermediate_size": shape.ffn,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "head_dim": shape.head_dim,
        "vocab_size": shape.vocab,
        "tie_word_embeddings": shape.tied,
        "max_position_embeddings": 32768,
        "rms_norm_eps": 1e-6,
        "rope_theta": 1e6,
        "torch_dtype": "float16" if weights == "int4" else "bfloat16",
    }
    if shape.experts:
        config |= experts_config(shape)
    if weights == "fp8":
        config["quantization_config"] = {
            "quant_method": "fp8",
            "activation_scheme": "static",
            "ignored_layers": ["lm_head"],
        }
    if weights == "int4":
        config["quantization_config"] = {
            "quant_method": "awq",
            "bits": 4,
            "group_size": GROUP,
            "zero_point": True,
            "version": "gemm",
            "modules_to_not_convert": ["visual"] if tower else None,
        }
    if tower:
        config |= vision_config(shape, tower)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))


def write_tokenizer(folder: Path, entries: int) -> None:
    """A byte-level BPE with Qwen2's pipeline. Each merge adds a letter to a word, up to lengths like the real ones."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    vocabulary = {chr(code): index for index, code in enumerate([*printable, *range(256, 512 - len(printable))])}
    stems, merges, generator = [*string.ascii_letters, "Ġ"], [], random.Random(0)
    while len(vocabulary) < entries:
        stem, letter = generator.choice(stems), generator.choice(string.ascii_lowercase)
        if stem + letter not in vocabulary:
            vocabulary[stem + letter] = len(vocabulary)
            stems.append(stem + letter)
            merges.append(f"{stem} {letter}")
    flags = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
    split = {"type": "Split", "pattern": {"Regex": SPLIT}, "behavior": "Isolated", "invert": False}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [{"id": index, "content": text, **flags} for index, text in enumerate(SPECIAL_TOKENS, entries)],
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, byte_level]},
        "post_processor": byte_level,
        "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer, indent=2, ensure_ascii=False), encoding="utf-8")
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>", "chat_template": TEMPLATE}))


def awq_tensors(shape: Shape) -> Iterator[tuple[str, str, list[int]]]:
    """Yields each tensor's name, the kind of values that fill it, and its shape."""
    yield "model.embed_tokens.weight", "dense", [shape.vocab, shape.hidden]
    kv_width = shape.kv_heads * shape.head_dim
    for layer in range(shape.layers):
        prefix = f"model.layers.{layer}"
        yield f"{prefix}.input_layernorm.weight", "gain", [shape.hidden]
        yield f"{prefix}.post_attention_layernorm.weight", "gain", [shape.hidden]
        for name, k, n, biased in (
            ("self_attn.q_proj", shape.hidden, shape.hidden, True),
            ("self_attn.k_proj", shape.hidden, kv_width, True),
            ("self_attn.v_proj", shape.hidden, kv_width, True),
            ("self_attn.o_proj", shape.hidden, shape.hidden, False),
            ("mlp.gate_proj", shape.hidden, shape.ffn, False),
            ("mlp.up_proj", shape.hidden, shape.ffn, False),
            ("mlp.down_proj", shape.ffn, shape.hidden, False),
        ):
            yield f"{prefix}.{name}.qweight", "packed", [k, n // 8]
            yield f"{prefix}.{name}.qzeros", "packed", [k // GROUP, n // 8]
            yield f"{prefix}.{name}.scales", "scale", [k // GROUP, n]
            if biased:
                yield f"{prefix}.{name}.bias", "dense", [n]
    yield "model.norm.weight", "gain", [shape.hidden]
    if not shape.tied:
        yield "lm_head.weight", "dense", [shape.vocab, shape.hidden]


def write_awq_weights(folder: Path, shape: Shape) -> None:
    """Cuts the tensors from small pools at random offsets, since drawing gigabytes of random numbers takes minutes."""
    generator = np.random.default_rng(0)
    pools: dict[str, np.ndarray] = {
        "packed": generator.integers(-(2**31), 2**31, POOL_VALUES, np.int32),
        "scale": generator.uniform(0.001, 0.003, POOL_VALUES).astype(np.float16),
        "dense": generator.normal(0, 0.02, POOL_VALUES).astype(np.float16),
        "gain": generator.uniform(0.5, 1.5, POOL_VALUES).astype(np.float16),
    }
    header, end = {}, 0
    for name, kind, sizes in awq_tensors(shape):
        start, end = end, end + math.prod(sizes) * pools[kind].itemsize
        header[name] = {"dtype": "I32" if kind == "packed" else "F16", "shape": sizes, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (folder / "model.safetensors").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for _, kind, sizes in awq_tensors(shape):
            left = math.prod(sizes)
            while left > 0:
                piece = pools[kind][generator.integers(POOL_VALUES // 2) :][:left]
                file.write(piece.data)
                left -= len(piece)


def write_weightless_vision_checkpoint(folder: Path, shape: Shape, tower: Tower, weights: Weights) -> None:
    """For --load-format dummy."""
    write_config(folder, shape, weights, tower)
    write_tokenizer(folder, shape.vocab - SPARE_IDS)


def write_awq_checkpoint(folder: Path, shape: Shape) -> None:
    write_config(folder, shape, "int4")
    write_tokenizer(folder, shape.vocab - SPARE_IDS)
    write_awq_weights(folder, shape)
