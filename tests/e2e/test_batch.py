"""`vlmrun --batch`: its results, its failures, and resuming."""

import json
import subprocess
import time

import pytest
from serving import image_part
from tiny_api_model import POISON, noise, user
from tiny_api_model import tiny as tiny

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
BODIES = {
    "chat": {"messages": [user("Hi")], "max_tokens": 20},
    "image": {"messages": [user(image_part(noise(112, 84)), "What is it?")], "max_tokens": 20},
    "seeded é": {"prompt": "Once", "temperature": 1, "seed": 3, "n": 2, "logit_bias": {POISON: -100}},
    "regex": {"prompt": "Code: ", "guided_regex": "[a-f]{3}-[0-9]{2}"},
}


def line(custom_id, body):
    url = CHAT if "messages" in body else COMPLETIONS
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body}, ensure_ascii=False)


LINES = [line(*pair) for pair in BODIES.items()]


class Job:
    def __init__(self, tiny, folder):
        self.input, self.output = folder / "in.jsonl", folder / "out.jsonl"
        self.command = [tiny.bin_dir / "vlmrun", tiny.plan, "--threads", "1", "--batch", self.input, "-o", self.output]

    def run(self, text=None, status=0):
        """Returns the log."""
        if text is not None:
            self.input.write_bytes(text if isinstance(text, bytes) else text.encode())
        result = subprocess.run(self.command, capture_output=True, text=True, timeout=120)
        assert result.returncode == status, result.stderr
        return result.stderr

    def results(self):
        return [json.loads(text) for text in self.output.read_bytes().split(b"\n")[:-1]]

    def choices(self):
        return {result["custom_id"]: result["response"]["body"]["choices"] for result in self.results()}


@pytest.fixture
def job(tiny, tmp_path):
    return Job(tiny, tmp_path)


@pytest.fixture(scope="module")
def served(tiny):
    with tiny.serve() as api:
        return {name: api.post(CHAT if "messages" in b else COMPLETIONS, **b)["choices"] for name, b in BODIES.items()}


@pytest.mark.parametrize(
    "text", ["\n".join(LINES) + "\n", "\ufeff" + "\r\n\r\n".join(LINES)], ids=["clean", "from Windows"]
)
def test_results_are_those_of_the_server(job, served, text):
    assert "4 of 4 lines, 0 failed" in job.run(text)
    assert job.choices() == served
    assert all(result["error"] is None and result["response"]["status_code"] == 200 for result in job.results())


def test_a_failing_line_fails_alone(job, served):
    bad = {
        "{not JSON": "not valid JSON",
        json.dumps({"url": CHAT, "body": {}}): "custom_id: is missing",
        json.dumps({"custom_id": "route", "url": "/v1/embeddings", "body": {}}): "url: must be",
        line("field", {"prompt": "a", "top_p": 2}): "top_p: must be from 0 to 1",
        line("picture", {"messages": [user(image_part(b"no image"))]}): "messages[0].content[0]",
        line("stream", {"prompt": "a", "stream": True}): "a batch cannot stream",
        line("nan", {"prompt": [POISON]}): "not finite",
        line("chat", {"prompt": "a"}): "an earlier line has the same one",
    }
    assert f"12 of 12 lines, {len(bad)} failed" in job.run("\n".join([*LINES[:2], *bad, *LINES[2:]]))
    errors = {result["error"]["line"]: result["error"]["message"] for result in job.results() if result["error"]}
    for number, cause in enumerate(bad.values(), start=3):
        assert cause in errors[number]
    assert {r["custom_id"]: r["response"]["body"]["choices"] for r in job.results() if not r["error"]} == served


def test_a_killed_job_resumes_with_nothing_lost_or_repeated(job):
    count = 300
    bodies = [{"prompt": [2 + index % 250], "max_tokens": 200, "ignore_eos": True} for index in range(count)]
    job.run("\n".join(line(str(index), body) for index, body in enumerate(bodies)))
    expected = job.choices()
    job.output.unlink()
    with subprocess.Popen(job.command, stderr=subprocess.DEVNULL) as process:
        while not job.output.exists() or job.output.read_bytes().count(b"\n") < 3:
            time.sleep(0.001)
        process.kill()
    kept = job.output.read_bytes().split(b"\n")[:-1][: count // 2]
    job.output.write_bytes(b"\n".join(kept)[:-30])  # As if the kill had come within a write.
    assert f"Resuming: {len(kept) - 1} of {count} lines are done" in job.run()
    assert (len(job.results()), job.choices()) == (count, expected)
    finished = job.output.read_bytes()
    assert finished.startswith(b"\n".join(kept[:-1]))
    job.run()
    assert job.output.read_bytes() == finished


def test_another_file_is_never_overwritten(job):
    job.run(LINES[0])
    for content in (job.output.read_bytes(), b"my notes"):
        job.output.write_bytes(content)
        assert "is no result of a line of" in job.run(LINES[1], status=1)
        assert job.output.read_bytes() == content
    job.command[-1] = job.input
    assert "is the batch's input" in job.run(status=1)


def test_a_file_that_cannot_be_read_is_named(job):
    assert "cannot read" in job.run(status=1)
    assert "UTF-16" in job.run(LINES[0].encode("utf-16"), status=1)
