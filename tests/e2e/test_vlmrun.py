"""The `vlmrun` command: its modes, exit codes and refusals."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
from dataclasses import replace

import pytest
from benchmark import TINY, TINY_TOWER
from random_checkpoint import write_config
from serving import serve

QUESTION = "What is the capital of France?"
GREEDY = ["--temperature", "0", "--max-tokens", "24"]


@pytest.fixture
def vlmrun(bin_dir):
    def run(*arguments, status=0, **options):
        command = [bin_dir / "vlmrun", *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
        assert result.returncode == status, result.stderr
        return result

    return run


def compile_dummy(bin_dir, folder, target):
    """Small, with no tokenizer and no template."""
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": 512,
        "hidden_size": 128,
        "intermediate_size": 256,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 256,
    }
    (folder / "config.json").write_text(json.dumps(config))
    flags = ["--target", target, "--load-format", "dummy", "--max-num-seqs", "8", "--max-num-batched-tokens", "32"]
    subprocess.run([bin_dir / "vlmc", "compile", folder, "-o", folder / "dummy.plan", *flags], check=True)
    return folder / "dummy.plan"


@pytest.fixture(scope="module")
def dummy_plan(bin_dir, tmp_path_factory):
    return compile_dummy(bin_dir, tmp_path_factory.mktemp("cpu"), "cpu")


@pytest.fixture(scope="module")
def gpu_plan(bin_dir, tmp_path_factory):
    return compile_dummy(bin_dir, tmp_path_factory.mktemp("sm_90"), "sm_90")


def expect_refusal(vlmrun, plan, message, **variables):
    """One line and nothing else, whether it checks or serves."""
    for mode in (["--check"], ["--port", 0]):
        result = vlmrun(plan, *mode, status=1, env=os.environ | variables)
        assert re.fullmatch(f"vlmrun: {message}\n", result.stderr)
        assert not result.stdout


def test_version(vlmrun):
    assert re.fullmatch(r"vlmrun \d+\.\d+\.\d+\n", vlmrun("--version").stdout)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "plan is required"),
        ("a.plan --prompt x --chat", "excludes"),
        ("a.plan --json", "requires --bench"),
        ("a.plan --batch in.jsonl", "requires --output"),
        ("a.plan -o out.jsonl", "requires --batch"),
        ("a.plan --max-tokens 5", "need --prompt"),
        ("a.plan --image a.png", "--image and --video need --prompt"),
        ("a.plan --bench --image-size 1008", "must be a width and a height"),
        ("a.plan --bench --frames 4", "requires --image-size"),
        ("a.plan --mm-processor-kwargs {", "--mm-processor-kwargs: not valid JSON"),
        ("a.plan --port 70000", "--port"),
        ("a.plan --gpu_memory_utilization nan", "must be from 0 to 1"),
        ("a.plan --api-key ''", "--api-key: must not be empty"),
        ("a.plan --no-such-flag", "not expected"),
    ],
)
def test_bad_usage(vlmrun, arguments, message):
    assert re.fullmatch(f"vlmrun: .*{message}.*; see --help\n", vlmrun(*shlex.split(arguments), status=2).stderr)


def test_prompt_and_prompt_file(vlmrun, smollm_plan, tmp_path):
    result = vlmrun(smollm_plan, "--prompt", QUESTION, *GREEDY)
    assert result.stdout == "The capital of France is Paris.\n"
    assert "Sampling defaults: temperature" in result.stderr
    (tmp_path / "question").write_text(QUESTION)
    assert vlmrun(smollm_plan, "--prompt-file", tmp_path / "question", *GREEDY).stdout == result.stdout
    assert "absent" in vlmrun(smollm_plan, "--prompt-file", tmp_path / "absent", status=1).stderr
    (tmp_path / "question").write_bytes(b"caf\xe9")
    assert "question: is not UTF-8" in vlmrun(smollm_plan, "--prompt-file", tmp_path / "question", status=1).stderr


def test_text_from_windows_gives_the_same_tokens(vlmrun, smollm_plan, tmp_path):
    def count_tokens(*mode, **options):
        refusal = vlmrun(smollm_plan, *mode, "--max-tokens", 9000, status=1, **options).stderr
        return re.search(r"the prompt has (\d+)", refusal)[1]

    (tmp_path / "question").write_bytes("\ufeffOne\r\ntwo\r\nthree".encode())
    assert count_tokens("--prompt-file", tmp_path / "question") == count_tokens("--prompt", "One\ntwo\nthree")
    assert count_tokens("--chat", input="\ufeff\r\nOne\r\n", encoding="utf-8") == count_tokens("--prompt", "One")


def test_an_empty_prompt_does_not_start_a_server(vlmrun, dummy_plan):
    assert "no tokenizer" in vlmrun(dummy_plan, "--port", 0, "--prompt", "", status=1).stderr
    assert "cannot open" in vlmrun(dummy_plan, "--port", 0, "--prompt-file", "", status=1).stderr


def test_a_result_that_cannot_be_written_is_a_failure(bin_dir, dummy_plan):
    for program, *arguments in (["vlmrun", dummy_plan, "--check"], ["vlmc", "inspect", dummy_plan]):
        with open("/dev/full", "w") as full:
            result = subprocess.run([bin_dir / program, *arguments], stdout=full, stderr=subprocess.PIPE, text=True)
        assert (result.returncode, result.stderr.splitlines()[-1]) == (1, f"{program}: cannot write to stdout")


def test_seed(vlmrun, smollm_plan):
    flags = ["--prompt", "Tell a story.", "--temperature", 1.2, "--max_tokens", 12]
    first, again, other = (vlmrun(smollm_plan, *flags, "--seed", seed).stdout for seed in (1, 1, 2))
    assert first == again != other


def test_chat_is_one_conversation(vlmrun, bin_dir, smollm_plan):
    questions = [QUESTION, "And of Italy?"]
    messages = []
    with serve(bin_dir, smollm_plan) as server:
        for question in questions:
            messages.append({"role": "user", "content": question})
            body = {"messages": messages, "temperature": 0, "max_tokens": 24}
            messages.append(server.http.post("/v1/chat/completions", json=body).json()["choices"][0]["message"])
    replies = vlmrun(smollm_plan, "--chat", *GREEDY, input="\n".join(questions)).stdout
    assert replies == f"{messages[1]['content']}\n{messages[3]['content']}\n"


def test_check(vlmrun, smollm_plan):
    assert "is intact and runs on CPU" in vlmrun(smollm_plan, "--check").stdout


@pytest.mark.parametrize(
    ("offset", "message"),
    [(0, "this is not a plan"), (100, "header's checksum"), (5000, "fail their checksum"), (-9, "program's checksum")],
)
def test_a_damaged_plan_is_refused(vlmrun, dummy_plan, tmp_path, offset, message):
    content = bytearray(dummy_plan.read_bytes())
    content[offset] ^= 1
    damaged = tmp_path / "damaged.plan"
    damaged.write_bytes(content)
    expect_refusal(vlmrun, damaged, f"{damaged}: .*{message}.*")


def test_a_cut_or_missing_plan_is_refused(vlmrun, dummy_plan, tmp_path):
    cut = tmp_path / "cut.plan"
    assert "cut.plan" in vlmrun(cut, "--check", status=1).stderr
    with shutil.copy(dummy_plan, cut).open("r+b") as file:
        file.truncate(10000)
    assert "it has 10000 bytes and should have" in vlmrun(cut, "--check", status=1).stderr


def test_too_little_memory(vlmrun, smollm_plan):
    small = [smollm_plan, "--check", "--kv-cache-memory-bytes", "10M"]
    assert "Context: 192 tokens, the most that fits of the model's 8192" in vlmrun(*small).stderr
    assert "or pass --max-model-len 192" in vlmrun(*small, "--max-model-len", 193, status=1).stderr
    assert "compiled for at most 8192" in vlmrun(*small, "--max-model-len", 9000, status=1).stderr


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"STAND_IN_CUDA_VERSION": "12080"}, "CUDA 13.0 and this one is for CUDA 12.8; upgrade the NVIDIA driver"),
        ({"STAND_IN_SM": "86"}, r"built for sm_90 and this GPU \(Stand-in\) is sm_86; compile it again"),
        ({"STAND_IN_GPUS": "0"}, "no GPU is usable .* --target cpu"),
        ({"STAND_IN_FREE_MIB": "100"}, r"too little memory: the weights and buffers take \d+ bytes .*; free .* more"),
    ],
    ids=["old driver", "another GPU", "no GPU", "little memory"],
)
def test_a_host_that_cannot_run_a_gpu_plan(vlmrun, bin_dir, gpu_plan, setting, message):
    driver = str(bin_dir.parent / "stand_in_driver")
    expect_refusal(vlmrun, gpu_plan, f"{gpu_plan}.*{message}.*", LD_LIBRARY_PATH=driver, **setting)


def test_a_host_that_can_goes_on_to_load_it(vlmrun, bin_dir, gpu_plan):
    driver = str(bin_dir.parent / "stand_in_driver")
    expect_refusal(vlmrun, gpu_plan, ".* failed: the stand-in runs nothing", LD_LIBRARY_PATH=driver)


def test_a_host_with_no_driver(vlmrun, gpu_plan, tmp_path):
    (tmp_path / "libcuda.so.1").touch()  # Cannot be loaded, and hides any real one.
    message = f"{gpu_plan} cannot run here: this host has no NVIDIA driver .* --target cpu"
    expect_refusal(vlmrun, gpu_plan, message, LD_LIBRARY_PATH=str(tmp_path))


def test_bench(vlmrun, dummy_plan):
    lengths = [dummy_plan, "--bench", "--input-len", 100, "--output-len", 10]
    report = json.loads(vlmrun(*lengths, "--batch-size", 4, "--json").stdout)
    assert (report["input_len"], report["output_len"], report["batch_size"]) == (100, 10, 4)
    assert report["decode_steps"] == 9  # The whole batch lasted through every step of its last sequence.
    assert report["device"].startswith("CPU")
    assert min(report["load_ms"], report["prefill_ms"], report["decode_ms"]) > 0
    assert "ms a step at batch size 1" in vlmrun(*lengths, "--temperature", 1).stdout
    assert "at most 8 sequences" in vlmrun(*lengths, "--batch-size", 9, status=1).stderr
    assert "the context is 256" in vlmrun(dummy_plan, "--bench", status=1).stderr


def test_bench_reads_a_long_prompt_once(vlmrun, bin_dir, tmp_path):
    write_config(tmp_path, replace(TINY, layers=1), "bf16")
    flags = ["--target", "cpu", "--load-format", "dummy"]
    subprocess.run([bin_dir / "vlmc", "compile", tmp_path, "-o", tmp_path / "plan", *flags], check=True)
    report = json.loads(vlmrun(tmp_path / "plan", "--bench", "--json", "--input-len", 8193, "--output-len", 4).stdout)
    assert (report["prefill_runs"], report["decode_steps"]) == (1, 3)
    assert report["prefill_ms"] > report["decode_ms"]


def test_a_plan_without_a_tokenizer_takes_no_text(vlmrun, dummy_plan):
    assert "no tokenizer" in vlmrun(dummy_plan, "--prompt", "Hi", status=1).stderr
    assert "--chat: the model has no chat template" in vlmrun(dummy_plan, "--chat", status=1, input="").stderr


def test_a_text_model_takes_no_image(vlmrun, dummy_plan):
    for flags in ["--prompt", "Hi", "--image", __file__], ["--bench", "--image-size", "56x56"]:
        assert "this model reads text alone" in vlmrun(dummy_plan, *flags, status=1).stderr


def test_the_tower_is_timed_without_a_tokenizer(vlmrun, bin_dir, tmp_path):
    write_config(tmp_path, TINY, "bf16", TINY_TOWER)
    flags = ["--target", "cpu", "--load-format", "dummy", "--max-pixels", str(112 * 112)]
    subprocess.run([bin_dir / "vlmc", "compile", tmp_path, "-o", tmp_path / "plan", *flags], check=True)
    for frames, tokens, jobs in ([], 16, 1), (["--frames", 6], 48, 3):
        report = json.loads(vlmrun(tmp_path / "plan", "--bench", "--json", "--image-size", "112x112", *frames).stdout)
        assert (report["visual_tokens"], report["vision_jobs"]) == (tokens, jobs)
        assert report["vision_ms"] > 0


def test_a_busy_port_fails_before_the_plan_is_read(vlmrun):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "Address already in use" in vlmrun("absent.plan", "--port", taken.getsockname()[1], status=1).stderr


@pytest.mark.parametrize(("number", "flags"), [(signal.SIGINT, []), (signal.SIGTERM, ["--shutdown-timeout", 0.1])])
def test_a_signal_ends_streams_and_then_the_server(bin_dir, smollm_plan, number, flags):
    body = {"prompt": "1, 2, 3,", "max_tokens": 8000, "ignore_eos": True, "stream": True}
    with (
        serve(bin_dir, smollm_plan, *flags) as server,
        server.http.stream("POST", "/v1/completions", json=body) as response,
    ):
        server.process.send_signal(number)
        *_, error, done = filter(None, response.iter_lines())
        assert "has been stopped" in json.loads(error.removeprefix("data: "))["error"]["message"]
        assert done == "data: [DONE]"
        assert server.process.wait(timeout=60) == 0
