"""Compares decoding and resizing with Pillow, bit for bit, on files that the tests write."""

import io
import itertools
import random
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

FORMATS = ["JPEG", "PNG", "WEBP", "GIF", "BMP"]
NAMES = {"WEBP": "WebP"}
ORIENTATION_TAG = 0x112
# Enough pixels for several threads.
LARGE = (1301, 1003)


class Driver:
    def __init__(self, program):
        self.program = program

    def run(self, file, *arguments):
        command = [self.program, "/dev/stdin", *map(str, arguments)]
        return subprocess.run(command, input=file, capture_output=True, check=False)

    def pixels(self, file, *arguments):
        result = self.run(file, *arguments)
        assert result.returncode == 0, result.stderr
        return np.asarray(Image.open(io.BytesIO(result.stdout)))

    def check(self, file, expected=None):
        np.testing.assert_array_equal(self.pixels(file), as_pillow_reads(file) if expected is None else expected)

    def error(self, file):
        result = self.run(file)
        assert result.returncode == 1
        [line] = result.stderr.decode().splitlines()
        return line


@pytest.fixture(scope="module")
def driver(bin_dir):
    return Driver(bin_dir / "image_driver")


def as_pillow_reads(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    page = Image.new("RGB", image.size, "white")
    page.paste(image, mask=image)
    return np.asarray(page)


def noise(*shape, below=256):
    return np.random.default_rng(shape).integers(below, size=shape, dtype=np.uint8)


def picture(mode="RGB", size=(67, 45)):
    """Smooth shapes with some grain, and alpha from clear to opaque."""
    width, height = size
    shapes = Image.fromarray(noise(height // 8 + 2, width // 8 + 2, 4), "CMYK").resize(size)
    samples = np.asarray(shapes) ^ noise(height, width, 4, below=8)
    if mode == "CMYK":
        return Image.fromarray(samples, "CMYK")
    samples[..., 3] = (samples[..., 3] * 2.0 - 128).clip(0, 255)
    image = Image.fromarray(samples)
    return image.convert(mode) if mode.endswith("A") else image.convert("RGB").convert(mode)


def saved(image, kind, **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def patched(file, offset, data):
    return file[:offset] + data + file[offset + len(data) :]


def exif(orientation, endian="<"):
    tags = Image.Exif()
    tags.endian = endian
    tags[0x10F] = "A camera"
    tags[ORIENTATION_TAG] = orientation
    return tags.tobytes()


def packed(samples, bits):
    """The bytes of a row of samples, high bits first."""
    return np.packbits(samples.reshape(-1, 1).astype(int) >> np.arange(bits)[::-1] & 1).tobytes()


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png_file(size, color_type, rows, bits=8, interlaced=False, before=b"", after=b""):
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", *size, bits, color_type, 0, 0, interlaced))
    stream = zlib.compress(b"".join(rows), 1)
    pixels = b"".join(png_chunk(b"IDAT", part) for part in (stream[:1], b"", stream[1:]))
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + png_chunk(b"IEND", b"")


def bmp_file(size, bits, pixels, compression=0, tables=b"", header_bytes=40):
    header = struct.pack("<IiiHHI20x", header_bytes, *size, 1, bits, compression) + tables
    if header_bytes == 12:
        header = struct.pack("<IHHHH", 12, *size, 1, bits) + tables
    header = header.ljust(header_bytes, b"\0")
    return struct.pack("<2sI4xI", b"BM", 14 + len(header) + len(pixels), 14 + len(header)) + header + pixels


def bmp_rows(rows):
    return b"".join(row + bytes(-len(row) % 4) for row in rows)


MODES = {
    "JPEG": ["RGB", "L", "CMYK"],
    "PNG": ["RGB", "RGBA", "L", "LA", "P", "1"],
    "WEBP": ["RGB", "RGBA"],
    "GIF": ["P", "L", "RGBA"],
    "BMP": ["RGB", "RGBA", "L", "P", "1"],
}


@pytest.mark.parametrize(("kind", "mode"), [(kind, mode) for kind in FORMATS for mode in MODES[kind]])
def test_modes_and_tiny_sizes(driver, kind, mode):
    for size in [(67, 45), (1, 1), (1, 19), (19, 1), (2, 3)]:
        driver.check(saved(picture(mode, size), kind))


@pytest.mark.parametrize("kind", FORMATS)
def test_trailing_bytes_are_ignored(driver, kind):
    file = saved(picture(), kind)
    driver.check(file + noise(999).tobytes() + file, as_pillow_reads(file))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
def test_exif_orientations(driver, kind):
    for orientation, endian in itertools.product(range(10), "<>"):
        driver.check(saved(picture(), kind, exif=exif(orientation, endian)))


@pytest.mark.parametrize("orientation", [3, 6])
def test_large_turned_photo(driver, orientation):
    driver.check(saved(picture(size=LARGE), "JPEG", exif=exif(orientation)))


def test_damaged_exif_leaves_the_image_as_stored(driver):
    expected = as_pillow_reads(saved(picture(), "JPEG"))
    for data in [exif(6)[:9], exif(6)[:20], patched(exif(6), 10, b"\xff" * 4)]:
        driver.check(saved(picture(), "JPEG", exif=data), expected)


@pytest.mark.parametrize("size", [(67, 45), LARGE])
@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {"subsampling": "4:4:4", "quality": 100}),
        ("RGB", {"subsampling": "4:2:2", "optimize": True}),
        ("RGB", {"quality": 5}),
        ("RGB", {"keep_rgb": True}),
        ("RGB", {"progressive": True}),
        ("RGB", {"progressive": True, "restart_marker_rows": 1}),
        ("RGB", {"restart_marker_rows": 1}),
        ("RGB", {"restart_marker_rows": 40}),
        ("RGB", {"restart_marker_blocks": 1}),
        ("RGB", {"restart_marker_blocks": 7, "subsampling": "4:2:2"}),
        ("L", {"restart_marker_blocks": 100}),
        ("L", {"progressive": True}),
        ("CMYK", {"restart_marker_rows": 2}),
    ],
    ids=str,
)
def test_jpeg_codings(driver, mode, options, size):
    driver.check(saved(picture(mode, size), "JPEG", **options))


def test_jpeg_without_its_end_marker(driver):
    file = saved(picture(), "JPEG")
    driver.check(file[:-2], as_pillow_reads(file))


def test_jpeg_with_stray_bytes_between_segments(driver):
    driver.check(saved(picture(), "JPEG").replace(b"\xff\xdb", b"\0\0\0\xff\xdb", 1))


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "MPO"])
@pytest.mark.parametrize("mode", ["RGB", "RGBA"])
def test_animations_give_their_first_frame(driver, kind, mode):
    first = picture("RGB" if kind == "MPO" else mode)
    driver.check(saved(first, kind, save_all=True, append_images=[first.rotate(90), first.rotate(180)]))


@pytest.mark.parametrize("lossless", [False, True])
def test_webp_frame_smaller_than_its_canvas(driver, lossless):
    first = Image.new("RGBA", (120, 90))
    first.paste(picture(), (20, 10))
    driver.check(saved(first, "WEBP", save_all=True, append_images=[first.rotate(90)], lossless=lossless))


@pytest.mark.parametrize(("mode", "lossless"), [("RGB", False), ("RGBA", True)])
def test_large_webp(driver, mode, lossless):
    driver.check(saved(picture(mode, LARGE), "WEBP", lossless=lossless, method=0, quality=10))


@pytest.mark.parametrize("interlace", [False, True])
def test_gif_with_a_transparent_index(driver, interlace):
    image = picture("P")
    driver.check(saved(image, "GIF", interlace=interlace, transparency=image.getpixel((9, 9)), comment="x" * 600))


def test_gif_screen_around_its_frame_is_white(driver):
    file = saved(picture("P"), "GIF")
    expected = np.pad(as_pillow_reads(file), [(0, 5), (0, 3), (0, 0)], constant_values=255)
    driver.check(patched(file, 6, struct.pack("<HH", 70, 50)), expected)


PNG_CHANNELS = {0: 1, 2: 3, 3: 1, 4: 2, 6: 4}
PNG_BITS = {0: [1, 2, 4, 8, 16], 2: [8, 16], 3: [1, 2, 4, 8], 4: [8, 16], 6: [8, 16]}
ADAM7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2), (1, 0, 2, 1)]


@pytest.mark.parametrize("interlaced", [False, True])
@pytest.mark.parametrize(("color_type", "bits"), [(kind, bits) for kind in PNG_BITS for bits in PNG_BITS[kind]])
def test_png_depths(driver, color_type, bits, interlaced):
    samples = np.random.default_rng(0).integers(1 << bits, size=(13, 21, PNG_CHANNELS[color_type]))
    passes = [samples[y::down, x::across] for y, x, down, across in ADAM7] if interlaced else [samples]
    rows = [b"\0" + packed(row, bits) for part in passes for row in part]
    palette = b""
    if color_type == 3:
        palette = png_chunk(b"PLTE", noise(3 << bits).tobytes()) + png_chunk(b"tRNS", noise(1 << bits - 1).tobytes())
    # Pillow clips 16-bit grey to 255 where viewers scale it.
    expected = (samples >> 8).repeat(3, axis=2) if (color_type, bits) == (0, 16) else None
    driver.check(png_file((21, 13), color_type, rows, bits, interlaced, before=palette), expected)


@pytest.mark.parametrize("size", [(37, 60), LARGE])
@pytest.mark.parametrize("color_type", [0, 2, 6])
@pytest.mark.parametrize("filters", [[0, 1, 2, 3, 4], [3, 2], [4]], ids=str)
def test_png_filters(driver, filters, color_type, size):
    choose = random.Random(0).choice
    rows = [bytes([choose(filters)]) + row.tobytes() for row in noise(size[1], size[0] * PNG_CHANNELS[color_type])]
    driver.check(png_file(size, color_type, rows))


@pytest.mark.parametrize("mode", ["RGB", "L", "P"])
def test_png_with_a_transparent_colour(driver, mode):
    image = picture(mode)
    driver.check(saved(image, "PNG", transparency=image.getpixel((9, 9))))


def test_png_with_exif_after_its_pixels(driver):
    rows = [b"\0" + row.tobytes() for row in noise(3, 5)]
    file = png_file((5, 3), 0, rows, after=png_chunk(b"eXIf", exif(6)[6:]))
    driver.check(file, np.rot90(noise(3, 5), -1)[..., None].repeat(3, axis=2))


def test_png_with_surplus_rows_and_a_bad_profile(driver):
    rows = [b"\0" + row.tobytes() for row in noise(4, 5)]
    expected = as_pillow_reads(png_file((5, 3), 0, rows[:3]))
    driver.check(png_file((5, 3), 0, rows, before=png_chunk(b"iCCP", b"name\0\0not zlib")), expected)


@pytest.mark.parametrize(("header_bytes", "height"), [(12, 5), (40, 5), (40, -5), (124, 5)])
@pytest.mark.parametrize("bits", [1, 4, 8, 16, 24, 32])
def test_bmp_depths(driver, bits, header_bytes, height):
    palette = noise((3 if header_bytes == 12 else 4) << bits).tobytes() if bits <= 8 else b""
    pixels = bmp_rows(row.tobytes() for row in noise(5, (7 * bits + 7) // 8))
    tables = bytes(max(header_bytes - 40, 0)) + palette
    driver.check(bmp_file((7, height), bits, pixels, tables=tables, header_bytes=header_bytes))


@pytest.mark.parametrize(
    ("bits", "masks", "header_bytes"),
    [
        (16, [0xF800, 0x7E0, 0x1F], 40),
        (32, [0xFF0000, 0xFF00, 0xFF, 0xFF000000], 124),
        (32, [0xFF000000, 0xFF0000, 0xFF00, 0xFF], 108),
    ],
)
def test_bmp_bit_fields(driver, bits, masks, header_bytes):
    pixels = bmp_rows(row.tobytes() for row in noise(5, 7 * bits // 8))
    driver.check(bmp_file((7, 5), bits, pixels, 3, np.array(masks, "<u4").tobytes(), header_bytes))


@pytest.mark.parametrize(
    ("bits", "compression", "runs"),
    [
        (8, 1, [6, 9, 0, 0, 0, 3, 1, 2, 3, 0, 3, 200, 0, 0, 2, 7, 0, 0, 0, 2, 2, 0, 4, 5, 0, 1]),
        (4, 2, [6, 0x9A, 0, 0, 0, 6, 0x12, 0x34, 0x56, 0, 0, 0, 3, 0x7F, 0, 0, 6, 0x11, 0, 1]),
    ],
)
def test_bmp_runs(driver, bits, compression, runs):
    driver.check(bmp_file((6, 4), bits, bytes(runs), compression, noise(4 << bits).tobytes()))


@pytest.mark.parametrize(
    ("kind", "size", "options"),
    [
        *[(kind, (67, 45), {}) for kind in FORMATS],
        ("JPEG", (67, 45), {"progressive": True}),
        ("JPEG", LARGE, {}),
        ("JPEG", LARGE, {"restart_marker_rows": 1}),
    ],
    ids=str,
)
def test_truncated_files(driver, kind, size, options):
    file = saved(picture(size=size), kind, **options)
    for length in [19, 30, 100, len(file) // 3, len(file) * 3 // 4, len(file) - 30]:
        assert f"the {NAMES.get(kind, kind)} image is truncated" in driver.error(file[:length]), length


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}], ids=str)
def test_jpeg_that_lost_a_stretch(driver, options):
    file = saved(picture(size=LARGE), "JPEG", **options)
    for start in range(len(file) // 10, len(file) - 20000, len(file) // 5):
        assert "the JPEG image is corrupt" in driver.error(file[:start] + file[start + 10000 :])


def test_broken_files(driver):
    png = saved(picture(), "PNG", compress_level=0)
    for file, message in [
        (patched(png, 500, bytes([png[500] ^ 1])), "the PNG image is corrupt: IDAT"),
        (png.replace(b"\r\n", b"\n"), "the PNG image is corrupt"),
        (png_file((2, 2), 0, [b"\0ab", b"\7cd"]), "the PNG image is corrupt: bad adaptive filter"),
        (png_file((2, 2), 0, [b"\0ab"]), "the PNG image is corrupt: Not enough image data"),
        (png_file((0, 2), 0, []), "its size is 0 x 2"),
        (b"\xff\xd8\xff\xd9", "the JPEG image is corrupt"),
        (b"GIF89a\1\0\1\0\0\0\0;", "the GIF image is corrupt: it has no frame"),
        (patched(saved(picture(), "WEBP"), 20, bytes(10)), "the WebP image is corrupt"),
        (bmp_file((-3, 2), 24, bytes(24)), "its size is -3 x 2"),
        (bmp_file((3, 2), 0, bytes(24), compression=4), "compression 4, which is not supported"),
    ]:
        assert message in driver.error(file)


@pytest.mark.parametrize("kind", FORMATS)
def test_damage_gives_an_image_or_one_error(driver, kind):
    rng = random.Random(kind)
    for mode in MODES[kind]:
        file = saved(picture(mode, (20, 17)), kind)
        for _ in range(15):
            offset = rng.randrange(min(len(file), rng.choice([60, 700, 5000])))
            result = driver.run(patched(file, offset, rng.randbytes(1)))
            assert (result.returncode, len(result.stderr.splitlines())) in [(0, 0), (1, 1)], (mode, offset)


def test_other_formats_are_named(driver):
    for file, name in [
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "a HEIC image"),
        (b"\0\0\0\x20ftypavif\0\0\0\0avifmif1miafMA1B", "an AVIF image"),
        (b"\0\0\0\x18ftypisom\0\0\2\0isommp41", "an MP4 or QuickTime video"),
        (saved(picture(), "TIFF"), "a TIFF image"),
        (saved(picture(), "PDF"), "a PDF document"),
        (b'<?xml version="1.0"?>\n<svg xmlns="http://www.w3.org/2000/svg"/>', "an SVG drawing"),
        (b"\n<!DOCTYPE html><title>Not found</title><svg/>", "an HTML page"),
        (b"BMW is a maker of cars", 'data that starts with "BMW is a mak"'),
    ]:
        assert f"expected a JPEG, PNG, WebP, GIF or BMP image, but found {name}" in driver.error(file)
    assert "the image is empty" in driver.error(b"")


def test_size_limits_are_checked_before_decoding(driver):
    """These files hold few of the pixels that they declare, so a decoder would give another error."""
    jpeg, gif, webp = (saved(picture(), kind) for kind in ["JPEG", "GIF", "WEBP"])
    for file, size in [
        (patched(jpeg, jpeg.index(b"\xff\xc0") + 5, struct.pack(">HH", 9000, 16000)), "16000 x 9000"),
        (patched(gif, 6, struct.pack("<HH", 16000, 9000)), "16000 x 9000"),
        (patched(webp, 26, struct.pack("<HH", 16000, 9000)), "16000 x 9000"),
        (png_file((16000, 9000), 2, []), "16000 x 9000"),
        (png_file((65536, 1), 2, []), "65536 x 1"),
        (png_file((2**32 - 1, 2**32 - 1), 2, []), "4294967295 x 4294967295"),
        (bmp_file((2**31 - 1, -(2**31)), 24, b""), "2147483647 x 2147483648"),
    ]:
        assert f"too large: it is {size}, and the limits are 134217728 pixels and 65535 a side" in driver.error(file)


def test_jpeg_scans_are_limited(driver):
    file = saved(picture(), "JPEG", progressive=True)
    last_scan = file[file.rindex(b"\xff\xda") : -2]
    assert "has 210 scans, and the limit is 100" in driver.error(file[:-2] + last_scan * 200 + file[-2:])


def check_resize(driver, before, after, name):
    # Black beside white makes the filters overshoot.
    width, height = before
    image = Image.fromarray(
        np.where(noise(height, width, 1) < 128, noise(height, width, 3) // 128 * 255, noise(height, width, 3))
    )
    expected = np.asarray(image.resize(after, Image.Resampling[name.upper()]))
    np.testing.assert_array_equal(driver.pixels(saved(image, "BMP"), *after, name), expected, f"{before} to {after}")


@pytest.mark.parametrize("name", ["bicubic", "lanczos"])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        ((1, 1), (56, 56)),
        ((301, 203), (1, 1)),
        ((64, 48), (64, 48)),
        ((64, 48), (64, 31)),
        ((64, 48), (97, 48)),
        ((5000, 3), (28, 28)),
        ((3, 5000), (28, 28)),
        ((7, 701), (5, 700)),
        (LARGE, (1288, 1008)),
        (LARGE, (224, 168)),
        (LARGE, (9, 1)),
        ((99, 77), LARGE),
    ],
    ids=str,
)
def test_resize(driver, before, after, name):
    check_resize(driver, before, after, name)


@pytest.mark.parametrize("name", ["bicubic", "lanczos"])
def test_resize_between_random_sizes(driver, name):
    rng = random.Random(name)
    for _ in range(60):
        sides = [rng.randint(1, rng.choice([20, 300])) for _ in range(4)]
        check_resize(driver, tuple(sides[:2]), tuple(sides[2:]), name)
