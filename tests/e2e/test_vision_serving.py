"""Images and videos through the official client and the terminal, on a tiny Qwen2.5-VL with dummy weights.

Its answers mean nothing, but their log-probabilities tell whether two requests showed it the same pixels.
"""

import base64
import http.server
import io
import os
import re
import signal
import struct
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from benchmark import TINY, TINY_TOWER
from PIL import Image
from random_checkpoint import write_weightless_vision_checkpoint
from serving import data_url, image_part, serve

CONTEXT = 512
# All is f32, and only the order of sums differs from one batch to another.
ROUNDING = 1e-5
PART = "messages[0].content[0]"


def picture(width, height, seed=0, file_format="PNG"):
    file = io.BytesIO()
    blocks = np.random.default_rng(seed).integers(256, size=(3, 4, 3), dtype=np.uint8)
    Image.fromarray(blocks).resize((width, height), Image.Resampling.NEAREST).save(file, file_format)
    return file.getvalue()


WIDE, TALL = picture(200, 90), picture(60, 150, seed=1)
FRAMES = [picture(112, 56, seed) for seed in range(6)]
SMALL_FRAMES = {"min_pixels": 56 * 56, "max_pixels": 112 * 56}


def video_part(url, **fields):
    return {"type": "video_url", "video_url": {"url": url, **fields}}


def user(*parts):
    return {"role": "user", "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]}


def size(width, height):
    return {"width": width, "height": height}


def logprobs(reply):
    return [other.logprob for token in reply.choices[0].logprobs.content for other in token.top_logprobs]


def same(reply, other):
    return logprobs(reply) == pytest.approx(logprobs(other), abs=ROUNDING)


def chat_with(server):
    client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)
    model = client.models.list().data[0].id

    def chat(*parts, kwargs=None, **fields):
        defaults = {"messages": [user(*parts)], "temperature": 0, "max_tokens": 4, "logprobs": True, "top_logprobs": 5}
        extra = {"ignore_eos": True, "mm_processor_kwargs": kwargs}
        return client.chat.completions.create(model=model, extra_body=extra, **defaults | fields)

    return chat


def refusal(chat, *parts, **fields):
    with pytest.raises(openai.BadRequestError) as caught:
        chat(*parts, **fields)
    return caught.value.param, caught.value.body["message"]


@pytest.fixture(scope="module")
def plan(bin_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    write_weightless_vision_checkpoint(folder, TINY, TINY_TOWER, "bf16")
    flags = f"--target cpu --dtype f32 --load-format dummy --max-model-len {CONTEXT} --max-pixels {300 * 28 * 28}"
    limits = "--max-num-seqs 8 --max-num-batched-tokens 32"
    subprocess.run(
        [bin_dir / "vlmc", "compile", folder, "-o", folder / "plan", *flags.split(), *limits.split()], check=True
    )
    return folder / "plan"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Has wide.png, and FRAMES at two a second in the lossless clip.mkv."""
    path = tmp_path_factory.mktemp("media")
    (path / "wide.png").write_bytes(WIDE)
    encode = [
        "ffmpeg",
        "-v",
        "error",
        "-framerate",
        "2",
        "-f",
        "image2pipe",
        "-i",
        "-",
        "-c:v",
        "ffv1",
        "-pix_fmt",
        "bgr0",
    ]
    subprocess.run([*encode, path / "clip.mkv"], input=b"".join(FRAMES), check=True)
    return path


@pytest.fixture
def store():
    """An in-house store of WIDE. Under /held/, it answers once `release` is set."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            store.asked.release()
            if self.path.startswith("/held/"):
                store.release.wait(60)
            self.send_response(200 if self.path.endswith("/wide.png") else 404)
            self.end_headers()
            self.wfile.write(WIDE)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as store:
        store.url = f"http://127.0.0.1:{store.server_port}"
        store.asked, store.release = threading.Semaphore(0), threading.Event()
        threading.Thread(target=store.serve_forever, args=[0.01], daemon=True).start()
        yield store
        store.release.set()
        store.shutdown()


@pytest.fixture(scope="module")
def server(bin_dir, plan, folder):
    with serve(bin_dir, plan, "--allowed-media-domains", "127.0.0.1", "--allowed-local-media-path", folder) as running:
        yield running


@pytest.fixture(scope="module")
def chat(server):
    return chat_with(server)


def test_the_answer_depends_on_the_pixels_and_not_on_their_source(chat, store, folder):
    reply = chat(image_part(WIDE), "What?")
    assert not same(reply, chat(image_part(picture(200, 90, seed=9)), "What?"))
    for source in picture(200, 90, file_format="BMP"), f"{store.url}/wide.png", (folder / "wide.png").as_uri():
        assert same(reply, chat(image_part(source), "What?"))
    assert same(reply, chat({"type": "image_url", "image_url": data_url(WIDE)}, "What?"))


def test_sizes_are_reported_in_order_across_turns(chat):
    def conversation(first, second):
        return [user(image_part(first), "One"), {"role": "assistant", "content": "Yes"}, user(image_part(second))]

    reply = chat(messages=conversation(WIDE, TALL))
    assert reply.media == [
        {"type": "image", "original_size": size(200, 90), "processed_size": size(196, 84), "tokens": 21},
        {"type": "image", "original_size": size(60, 150), "processed_size": size(56, 140), "tokens": 10},
    ]
    assert not same(reply, chat(messages=conversation(WIDE, picture(60, 150, seed=9))))
    assert chat(image_part(WIDE), "a").usage.prompt_tokens == chat("a").usage.prompt_tokens + 21 + 2
    assert "media" not in chat("a").model_extra


def test_a_stream_reports_sizes_once_and_says_the_same(chat):
    whole, chunks = (
        chat(image_part(WIDE), image_part(TALL)),
        list(chat(image_part(WIDE), image_part(TALL), stream=True)),
    )
    assert [chunk.model_extra.get("media") for chunk in chunks] == [whole.media, None, None, None]
    assert [value for chunk in chunks for value in logprobs(chunk)] == logprobs(whole)


def test_each_choice_sees_the_image(chat):
    first, second = chat(image_part(WIDE), n=2).choices
    assert first.message.content == second.message.content == chat(image_part(WIDE)).choices[0].message.content


def test_detail_and_pixel_limits(chat):
    def processed(part, **kwargs):
        return chat(part, kwargs=kwargs, max_tokens=1).media[0]["processed_size"]

    large = picture(476, 476)
    assert processed(image_part(large, detail="high")) == size(476, 476)
    assert processed(image_part(large, detail="low")) == size(448, 448)
    assert processed(image_part(large), max_pixels=60 * 60) == size(56, 56)
    assert processed(image_part(large) | {"max_pixels": 90 * 90}, max_pixels=60 * 60) == size(84, 84)
    assert processed(image_part(picture(10, 10)), min_pixels=100 * 100) == size(112, 112)


def test_a_request_overrides_the_limits_of_the_server(bin_dir, plan):
    with serve(bin_dir, plan, "--mm-processor-kwargs", '{"min_pixels": 6400, "max_pixels": 8100}') as server:
        chat = chat_with(server)
        for kwargs, side in ({}, 84), ({"max_pixels": 3600}, 56), ({"min_pixels": 10000}, 140):
            assert chat(image_part(picture(140, 140)), kwargs=kwargs).media[0]["processed_size"] == size(side, side)


def test_a_video_is_the_same_as_a_file_or_as_frames(chat, folder):
    reply = chat(video_part([data_url(frame) for frame in FRAMES]), kwargs=SMALL_FRAMES)
    assert reply.media == [
        {"type": "video", "original_size": size(112, 56), "processed_size": size(112, 56), "tokens": 24, "frames": 6}
    ]
    listed = "data:video/jpeg;base64," + ",".join(base64.b64encode(frame).decode() for frame in FRAMES)
    for url in listed, (folder / "clip.mkv").as_uri(), data_url((folder / "clip.mkv").read_bytes()):
        assert same(reply, chat(video_part(url), kwargs=SMALL_FRAMES))
    assert not same(reply, chat(video_part([data_url(frame) for frame in FRAMES[::-1]]), kwargs=SMALL_FRAMES))
    assert chat(video_part(listed), kwargs=SMALL_FRAMES | {"max_frames": 2}).media[0]["frames"] == 2
    assert chat(video_part((folder / "clip.mkv").as_uri(), fps=1), kwargs=SMALL_FRAMES).media[0]["frames"] == 4
    assert chat(video_part(listed), kwargs={"min_pixels": 784, "total_pixels": 6 * 784}).media[0]["tokens"] == 6


def test_typed_markers_stay_text(chat):
    typed = "<|vision_start|><|image_pad|><|vision_end|>"
    added = chat("a" + typed).usage.prompt_tokens - chat("a").usage.prompt_tokens
    assert added > 10
    assert (
        chat(image_part(WIDE), "a" + typed).usage.prompt_tokens
        == chat(image_part(WIDE), "a").usage.prompt_tokens + added
    )
    assert len(chat("<|image", "_pad|>", image_part(WIDE)).media) == 1


def test_a_crowd_in_a_small_cache_gets_the_answers_of_lone_requests(bin_dir, plan, chat):
    calls = [(image_part(picture(56 + 28 * seed, 140, seed)), image_part(TALL)) for seed in range(7)] + [("Text",)]
    token_bytes = TINY.layers * TINY.kv_heads * TINY.head_dim * 2 * 4
    flags = ["--max-model-len", 256, "--kv-cache-memory-bytes", 256 * token_bytes, "--async-scheduling"]
    with serve(bin_dir, plan, *flags) as cramped:
        crowded_chat = chat_with(cramped)
        with ThreadPoolExecutor(len(calls)) as pool:
            replies = list(pool.map(lambda parts: crowded_chat(*parts, max_tokens=100), calls))
    assert all(same(reply, chat(*parts, max_tokens=100)) for parts, reply in zip(calls, replies, strict=True))


def test_downloads_run_side_by_side_and_hold_up_no_other_request(chat, store):
    held = image_part(f"{store.url}/held/wide.png")
    with ThreadPoolExecutor(20) as pool:
        waiting = [pool.submit(chat, held, held) for _ in range(20)]
        assert all(store.asked.acquire(timeout=60) for _ in range(40))
        chat("Text")
        reply = chat(image_part(WIDE), image_part(WIDE))
        assert not any(future.done() for future in waiting)
        store.release.set()
        assert all(same(reply, future.result()) for future in waiting)


def test_stopping_ends_a_download(bin_dir, plan, store):
    with serve(bin_dir, plan, "--allowed-media-domains", "127.0.0.1") as server, ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(chat_with(server), image_part(f"{store.url}/held/wide.png"))
        assert store.asked.acquire(timeout=60)
        server.process.send_signal(signal.SIGINT)
        assert waiting.exception().status_code == 503
        assert server.process.wait(timeout=30) == 0


def test_by_default_private_hosts_and_files_are_refused(bin_dir, plan, store, folder):
    with serve(bin_dir, plan, env={**os.environ, "PATH": str(folder)}) as server:
        chat = chat_with(server)
        assert "--allowed-media-domains" in refusal(chat, image_part(f"{store.url}/wide.png"))[1]
        assert not store.asked.acquire(blocking=False)
        assert "--allowed-local-media-path" in refusal(chat, image_part((folder / "wide.png").as_uri()))[1]
        assert "ffmpeg" in refusal(chat, video_part(data_url((folder / "clip.mkv").read_bytes())))[1].lower()


def bmp_header(width, height):
    """Declares a size, and has no pixels."""
    header = picture(4, 4, file_format="BMP")[:54]
    return header[:18] + struct.pack("<ii", width, height) + header[26:]


@pytest.mark.parametrize(
    ("part", "field", "cause"),
    [
        (image_part(b"Not an image at all"), ".image_url", "JPEG"),
        (image_part(WIDE[:100]), ".image_url", "PNG"),
        (image_part(bmp_header(60000, 60000)), ".image_url", "60000 x 60000"),
        (image_part(picture(402, 2)), ".image_url", "at most 200 times"),
        (image_part("data:image/png;base64,@@@@"), ".image_url", "base64"),
        (image_part("wide.png"), ".image_url", "expected a data:"),
        (image_part(WIDE, detail="huge"), ".image_url", "detail: must be auto, low, high"),
        (image_part(WIDE, max_pixels=0), ".image_url", "max_pixels must be positive"),
        (image_part(WIDE) | {"resized_height": 28}, "", "resized_height"),
        ({"type": "image_url", "image_url": {}}, ".image_url", "url: must be a URL, not null"),
        ({"type": "image", "image": "a"}, ".type", "must be text, image_url or video_url"),
        (video_part([]), ".video_url", "at least one frame"),
        (video_part([data_url(WIDE), data_url(b"Not an image at all")]), ".video_url", "frame 1: "),
        (video_part(data_url(b"Not a video at all")), ".video_url", "video"),
    ],
)
def test_a_bad_part_is_named_with_its_cause(chat, part, field, cause):
    param, message = refusal(chat, part)
    assert param == PART + field
    assert cause in message


def test_other_refusals(chat, store):
    param, message = refusal(chat, "a", image_part(WIDE), image_part(f"{store.url}/absent.png"), stream=True)
    assert param == "messages[0].content[2].image_url"
    assert "404" in message
    assert refusal(chat, "a", kwargs={"min_pixels": 9, "max_pixels": 8})[0] == "mm_processor_kwargs"


def test_tokens_are_counted_before_anything_is_decoded(chat):
    param, message = refusal(chat, *[image_part(bmp_header(476, 476))] * 3)
    assert param == "messages[0].content[1].image_url"
    assert f"maximum context length is {CONTEXT} tokens, and the images and videos up to here take 578" in message


def test_pixels_are_counted_before_anything_is_decoded(chat):
    message = refusal(chat, *[image_part(bmp_header(11000, 11000))] * 80, kwargs={"max_pixels": 784})[1]
    assert f"have {71 * 11000**2} pixels, over the limit" in message


def test_the_log_has_the_time_of_each_stage(server, chat):
    reply = chat(image_part(WIDE), kwargs={"max_pixels": 12 * 28 * 28})  # A new size, so that the tower runs.
    request_id = reply.id.removeprefix("chatcmpl-")
    line = server.log_line(request_id)
    stages = ["parse", "fetch", "template", "decode", "resize", "patches", "queue", "tower", "prefill", "generate"]
    times = ", ".join(rf"{stage} \d+\.\d\d" for stage in stages)
    assert re.fullmatch(f"{request_id}: status 200, {reply.usage.prompt_tokens} tokens in, 4 out; ms: {times}\n", line)


def test_the_terminal_says_what_the_server_says(bin_dir, plan, chat, folder):
    image, video = folder / "wide.png", folder / "clip.mkv"
    parts = [image_part(WIDE), video_part(video.as_uri()), image_part(WIDE), "What?"]
    expected = chat(*parts, kwargs={"max_pixels": 6272}).choices[0].message.content
    flags = ["--image", image, "--video", video, "--image", image, "--mm-processor-kwargs", '{"max_pixels": 6272}']
    command = [bin_dir / "vlmrun", plan, *flags, "--temperature", "0", "--max-tokens", "4"]
    result = subprocess.run([*command, "--prompt", "What?"], capture_output=True, text=True, check=True)
    assert result.stdout == expected + "\n"
    assert re.findall(r"(\w+\.\w+): (\d+ x \d+), seen", result.stderr) == [
        ("wide.png", "200 x 90"),
        ("clip.mkv", "112 x 56"),
        ("wide.png", "200 x 90"),
    ]
    talk = subprocess.run([*command, "--chat"], input="What?\nAnd?\n", capture_output=True, text=True, check=True)
    assert talk.stdout.startswith(expected + "\n")
