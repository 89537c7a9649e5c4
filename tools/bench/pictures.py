"""Makes up image files that cost as much to decode as real ones. Each seed gives another."""

import io
import random
import string
from functools import cache

import numpy as np
from PIL import Image, ImageDraw

Size = tuple[int, int]
LARGEST_SCENE = 1280  # A larger one would take many seconds, so it is made of mirrored copies.


@cache
def _scene(size: Size) -> np.ndarray:
    """Detail at every scale, fainter as it gets finer, and more of it in brightness than in colour."""
    width, height = size
    if max(size) > LARGEST_SCENE:
        tile = _scene((LARGEST_SCENE, LARGEST_SCENE))
        return np.pad(tile, ((0, height), (0, width), (0, 0)), "symmetric")[:height, :width]
    generator = np.random.default_rng(0)
    scene = np.full((height, width, 3), 128, np.float32)
    for step in (1, 2, 4, 8, 16, 32, 64, 128, 256):
        for channels, strength in ((slice(0, 3), 3.0), (0, 0.7), (1, 0.7), (2, 0.7)):
            noise = generator.standard_normal((height // step + 1, width // step + 1), np.float32)
            layer = np.asarray(Image.fromarray(noise).resize(size, Image.Resampling.BICUBIC))
            scene.T[channels] += strength * step**0.4 * layer.T
    return scene.clip(0, 255).astype(np.uint8)


def photo(size: Size, seed: int) -> bytes:
    """A JPEG of about two bits a pixel, as from a camera."""
    file = io.BytesIO()
    Image.fromarray(np.roll(_scene(size), divmod(7 * seed, size[1]), (0, 1))).save(file, "JPEG", quality=90)
    return file.getvalue()


def page(size: Size, seed: int) -> bytes:
    """A PNG of 50 lines of text, as rendered from a PDF."""
    generator = random.Random(seed)
    lines = ["".join(generator.choices(string.ascii_lowercase + " " * 6, k=90)) for _ in range(50)]
    image, file = Image.new("RGB", size, "white"), io.BytesIO()
    line = size[1] / 60
    ImageDraw.Draw(image).text((3 * line, 4 * line), "\n".join(lines), "black", spacing=line / 3, font_size=line * 0.7)
    image.save(file, "PNG")
    return file.getvalue()
