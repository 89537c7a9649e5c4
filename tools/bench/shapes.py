"""The models and lengths that both we and the peer are timed on."""

from dataclasses import dataclass, replace
from typing import Literal

CONTEXT = 1024  # tokens already in the cache at a decode step
IMAGE_GRID = 72  # patches a side: a 1008 x 1008 image, 1296 image tokens
TEXT_TOKENS = 48  # beside an image
PROMPT = IMAGE_GRID**2 // 4 + TEXT_TOKENS  # 1344


@dataclass(frozen=True)
class Shape:
    hidden: int
    layers: int
    heads: int
    kv_heads: int
    ffn: int
    vocab: int
    tied: bool
    family: Literal["qwen2", "llama", "mixtral", "qwen3_moe"] = "qwen2"
    experts: int = 0  # Each is `ffn` wide.
    chosen_experts: int = 1
    own_head_dim: int | None = None

    @property
    def head_dim(self) -> int:
        return self.own_head_dim or self.hidden // self.heads

    def kv_values(self, tokens: int) -> int:
        return tokens * self.layers * 2 * self.kv_heads * self.head_dim

    def active_bytes(self, bytes_a_weight: int) -> int:
        """What a lone sequence's step must read. The head, the routers and the KV cache have 16 bits."""
        attention = 2 * (self.heads + self.kv_heads) * self.head_dim
        matrices = self.layers * self.hidden * (attention + 3 * self.chosen_experts * self.ffn)
        unquantized = self.hidden * (self.vocab + self.layers * self.experts) + self.kv_values(CONTEXT)
        return bytes_a_weight * matrices + 2 * unquantized


@dataclass(frozen=True)
class Tower:
    """Of Qwen2.5-VL. Every eighth block attends over the whole image."""

    width: int = 1280
    blocks: int = 32
    heads: int = 16
    ffn: int = 3420


LLAMA_8B = Shape(4096, 32, 32, 8, 14336, 128256, tied=False, family="llama")
SHAPES = {
    "0.5B": Shape(896, 24, 14, 2, 4864, 151936, tied=True),  # Qwen2.5-0.5B
    "3B": Shape(2048, 36, 16, 2, 11008, 151936, tied=True),  # Qwen2.5-VL-3B
    "7B": Shape(3584, 28, 28, 4, 18944, 152064, tied=False),  # Qwen2.5-VL-7B
}
# The peer has no experts, and one length of context.
SHAPES_WITHOUT_PEER = {
    "8B": LLAMA_8B,
    "8B-cut": replace(LLAMA_8B, layers=4),
    "8x7B": replace(LLAMA_8B, vocab=32000, family="mixtral", experts=8, chosen_experts=2),
    "30B-A3B": Shape(
        2048, 48, 32, 4, 768, 151936, tied=False, family="qwen3_moe", experts=128, chosen_experts=8, own_head_dim=128
    ),
}
