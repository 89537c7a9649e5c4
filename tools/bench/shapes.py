"""The models and lengths that both we and the peer are timed on."""

from dataclasses import dataclass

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

    @property
    def head_dim(self) -> int:
        return self.hidden // self.heads


@dataclass(frozen=True)
class Tower:
    """Of Qwen2.5-VL. Every eighth block attends over the whole image."""

    width: int = 1280
    blocks: int = 32
    heads: int = 16
    ffn: int = 3420


SHAPES = {
    "0.5B": Shape(896, 24, 14, 2, 4864, 151936, tied=True),  # Qwen2.5-0.5B
    "3B": Shape(2048, 36, 16, 2, 11008, 151936, tied=True),  # Qwen2.5-VL-3B
    "7B": Shape(3584, 28, 28, 4, 18944, 152064, tied=False),  # Qwen2.5-VL-7B
}
