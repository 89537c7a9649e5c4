"""The `vlmc` command: usage, outputs, and what a failure leaves behind."""

import contextlib
import dataclasses
import json
import os
import pty
import re
import resource
import shutil
import signal
import subprocess
from pathlib import Path

import pytest
from benchmark import TINY
from random_checkpoint import write_awq_checkpoint

SMALL_JOBS = ["--max-num-seqs", "2", "--max-num-batched-tokens", "16"]  # Fewer buckets, so fewer kernels to compile.


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / "tiny"
    write_awq_checkpoint(folder, TINY)
    return folder


@pytest.fixture
def vlmc(bin_dir, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")

    def run(*arguments, status=0, **options):
        result = subprocess.run([bin_dir / "vlmc", *arguments], capture_output=True, text=True, **options)
        assert result.returncode == status, result.stderr
        return result

    return run


def describe(vlmc, plan):
    return json.loads(vlmc("inspect", plan, "--json").stdout)


def test_version_and_help(vlmc):
    assert re.fullmatch(r"vlmc \d+\.\d+\.\d+\n", vlmc("--version").stdout)
    assert "inspect" in vlmc("--help").stdout
    assert "--max-model-len" in vlmc("compile", "--help").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "expected compile or inspect"),
        ("serve", "not expected: serve"),
        ("inspect", "PLAN is required"),
        ("compile -o a.plan", "MODEL is required"),
        ("compile .", "--output is required"),
        ("compile . -o a.plan --frobnicate", "not expected: --frobnicate"),
        ("compile . -o a.plan --target tpu", "--target tpu is not supported; the targets are"),
        ("compile . -o a.plan --target cpu,cpu", "--target names a target twice"),
        ("compile . -o a.plan --target sm_90,cpu", "several targets need {target} in -o"),
        ("compile . -o a.plan --target sm_90 --dtype f32", "--dtype f32 is for --target cpu"),
        ("compile . -o a.plan --target cpu --emit ptx", "--target cpu has no CUDA or PTX"),
        ("compile . -o a.plan --dtype f8", "--dtype: f8 not in"),
        ("compile . -o a.plan --max-model-len 1", "--max-model-len: Value 1 not in range"),
        ("compile . -o a.plan --max-num-seqs many", "--max-num-seqs"),
        ("compile . -o a.plan --revision v1", "--revision is for a hub id"),
    ],
)
def test_bad_usage_exits_with_2_and_one_line(vlmc, arguments, message):
    result = vlmc(*arguments.split(), status=2)
    assert message in result.stderr
    assert (result.stdout, result.stderr.count("\n"), os.listdir()) == ("", 1, [])


def test_bad_paths_exit_with_1(vlmc, checkpoint):
    assert "./gone: no such folder; name a checkpoint" in vlmc("compile", "./gone", "-o", "a.plan", status=1).stderr
    assert ".: is not a regular file" in vlmc("compile", checkpoint, "-o", ".", status=1).stderr
    assert "gone.plan: cannot open" in vlmc("inspect", "gone.plan", status=1).stderr
    assert "config.json" in vlmc("inspect", checkpoint / "config.json", status=1).stderr
    assert os.listdir() == []


def test_says_which_target_it_chose(vlmc, checkpoint):
    result = vlmc("compile", checkpoint, "-o", "a.plan")
    assert result.stderr == "Compiling for cpu (no NVIDIA GPU was found); --target chooses another\n"
    assert result.stdout.startswith("Wrote a.plan (cpu, ")


def test_builds_both_targets_with_no_gpu_and_the_same_bytes_twice(vlmc, checkpoint):
    flags = ["--target", "sm_90,cpu", "--json", *SMALL_JOBS]
    report = json.loads(vlmc("compile", *flags, checkpoint, "-o", "first/{target}.plan").stdout)
    assert [output["path"] for output in report["outputs"]] == ["first/sm_90.plan", "first/cpu.plan"]
    shutil.copytree(checkpoint, "moved/tiny")
    vlmc("compile", *flags, "moved/tiny/", "-o", "second/{target}.plan", env={**os.environ, "VLMC_CACHE_DIR": "cold"})
    for output in report["outputs"]:
        plan, target = Path(output["path"]), output["target"]
        assert plan.stat().st_size == output["bytes"]
        assert plan.read_bytes() == Path(f"second/{target}.plan").read_bytes()
        found = describe(vlmc, plan)
        assert (found["target"], bool(found["kernels"])) == (target, target == "sm_90")


@pytest.mark.parametrize(("emit", "text"), [("mlir", "vlm.fusion"), ("cuda", "__global__"), ("ptx", ".target sm_90")])
def test_emit_writes_text(vlmc, checkpoint, emit, text):
    vlmc("compile", checkpoint, "--target", "sm_90", "--emit", emit, "-o", "out.txt", *SMALL_JOBS)
    assert text in Path("out.txt").read_text()


@pytest.mark.parametrize("target", ["cpu", "sm_90"])
def test_activation_memory_does_not_grow_with_the_context(vlmc, checkpoint, target):
    flags = ["--target", target, "--allow-long-max-model-len", "--kv-cache-dtype", "fp8", *SMALL_JOBS]
    arenas = []
    for length in (1 << 14, 1 << 20):
        vlmc("compile", checkpoint, "-o", "a.plan", "--max-model-len", str(length), *flags)
        arenas.append(describe(vlmc, "a.plan")["memory"]["arena_bytes"])
    assert arenas[0] == arenas[1] > 0


def test_inspect_shows_the_flags_and_the_memory_need(vlmc, checkpoint):
    vlmc("compile", checkpoint, "-o", "a.plan", "--dtype", "f32", "--max-model-len", "100", *SMALL_JOBS)
    found = describe(vlmc, "a.plan")
    assert (found["dtype"], found["model"]["name"], found["model"]["max_model_len"]) == ("f32", "tiny", 100)
    largest = found["entries"]["forward"][-1]
    assert (largest["limits"]["num_sequences"], largest["limits"]["num_tokens"]) == (2, 16)
    assert sum(largest["fusions"].values()) == largest["steps"]

    memory = found["memory"]
    assert memory["kv_bytes_per_token"] == 2 * TINY.layers * TINY.kv_heads * TINY.head_dim * 4
    assert memory["kv_bytes_for_context"] == 128 * memory["kv_bytes_per_token"]  # Two whole pages.
    parts = ("weight_bytes", "arena_bytes", "port_bytes", "kv_bytes_for_context")
    assert memory["total_bytes"] == sum(memory[part] for part in parts)

    text = vlmc("inspect", "a.plan").stdout
    for expected in ("cpu, f32", "tiny (Qwen2ForCausalLM)", "awq int4", "at 1.0 KiB a token"):
        assert expected in text
    for label, count in largest["fusions"].items():
        assert f"{count} x {label}\n" in text


def test_dummy_weights_need_only_the_config(vlmc, checkpoint):
    os.mkdir("bare")
    shutil.copy(checkpoint / "config.json", "bare")
    vlmc("compile", "bare", "-o", "a.plan", "--load-format", "dummy")
    found = describe(vlmc, "a.plan")
    assert (found["dummy_weights"], found["model"]["tokenizer"]) == (True, False)


def test_a_plan_from_the_hub_cache_is_named_by_its_id(vlmc, smollm_plan):
    assert describe(vlmc, smollm_plan)["model"]["name"] == "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_progress_bars_are_drawn_on_a_terminal(vlmc, bin_dir, checkpoint):
    reader, terminal = pty.openpty()
    command = [bin_dir / "vlmc", "compile", checkpoint, "--target", "sm_90", "-o", "a.plan", *SMALL_JOBS]
    drawn = b""
    with subprocess.Popen(command, stderr=terminal) as process, contextlib.suppress(OSError):  # How a terminal ends.
        os.close(terminal)
        while True:
            drawn += os.read(reader, 4096)
    os.close(reader)
    assert process.returncode == 0
    assert re.search(rb"kernels \[.*\] \d+%", drawn)


@pytest.fixture
def earlier_plan(vlmc):
    Path("out").mkdir()
    Path("out/a.plan").write_text("an earlier plan")

    def is_intact_and_alone():
        return {path.name: path.read_bytes() for path in Path("out").iterdir()} == {"a.plan": b"an earlier plan"}

    return is_intact_and_alone


def test_a_bad_checkpoint_leaves_the_earlier_plan(vlmc, checkpoint, earlier_plan):
    shutil.copytree(checkpoint, "cut")
    os.truncate("cut/model.safetensors", 100_000)
    assert "model.safetensors" in vlmc("compile", "cut", "-o", "out/a.plan", status=1).stderr
    assert earlier_plan()


def test_a_full_disk_leaves_the_earlier_plan(vlmc, checkpoint, earlier_plan):
    def limit_file_size():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    result = vlmc("compile", checkpoint, "-o", "out/a.plan", status=1, preexec_fn=limit_file_size)
    assert "out/a.plan: cannot write" in result.stderr
    assert earlier_plan()


def is_writing_in(pid, folder):
    with contextlib.suppress(OSError):
        links = Path(f"/proc/{pid}/fd").iterdir()
        return any(link.readlink().parent == folder and link.stat().st_size > 0 for link in links)
    return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_the_earlier_plan(bin_dir, earlier_plan, stop):
    write_awq_checkpoint(Path("large"), dataclasses.replace(TINY, layers=16, ffn=32768))
    command = [bin_dir / "vlmc", "compile", "large", "-o", "out/a.plan"]
    # A shell starts background jobs with SIGINT ignored.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(stop, signal.SIG_DFL)) as process:
        while not is_writing_in(process.pid, Path("out").resolve()):
            assert process.poll() is None
        process.send_signal(stop)
    assert process.returncode == -stop
    assert earlier_plan()
