"""The benchmark's plumbing, on a tiny model. No speed is asserted."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from xml.etree import ElementTree

import benchmark
import pytest
import tokenizers
from gpu_usage import watch_gpu
from pictures import photo
from processes import ms_and_peak_heap, output_of
from random_checkpoint import write_tokenizer

BENCH = Path(benchmark.__file__).parent
ROWS = {row.id: row for row in benchmark.ROWS}


def run(bin_dir, scratch, *ids):
    flags = ["--tiny", "--target", "cpu", "--bin", bin_dir, "--scratch", scratch]
    result = subprocess.run([sys.executable, benchmark.__file__, *flags, *ids], stdout=subprocess.PIPE, text=True)
    lines, table = result.stdout.split("\n\n")
    return result.returncode, {line["id"]: line for line in map(json.loads, lines.splitlines())}, table


def test_measures_each_kind_of_row(bin_dir, tmp_path):
    ids = ["decode-7b-bf16", "decode-7b-int4-b16", "prefill-7b-int4", "ready-3b-int4", "compile-7b-int4"]
    status, lines, table = run(bin_dir, tmp_path, *ids)
    assert (status, list(lines), list(tmp_path.iterdir())) == (0, ids, [])
    assert all(line["ms"] > 0 and line["peer_ms"] is None and name in table for name, line in lines.items())


def test_measures_fp8_experts_and_long_contexts(bin_dir, tmp_path):
    ids = ["decode-8x7b-fp8", "attention-128k-fp8", "prefill-7b-fp8", "prefill-30b-a3b-bf16", "prefill-512k"]
    status, lines, _ = run(bin_dir, tmp_path, *ids)
    assert (status, list(lines)) == (0, ids)
    assert lines["attention-128k-fp8"]["ms"] < lines["attention-128k-fp8"]["decode_ms"]
    assert lines["prefill-512k"]["ms"] > lines["prefill-512k"]["decode_ms"] > 0


def test_measures_images_and_video_stage_by_stage(bin_dir, tmp_path):
    ids = ["vision-7b", "first-token-7b-int4", "first-token-a4-150", "first-token-video"]
    status, lines, table = run(bin_dir, tmp_path, *ids)
    assert (status, list(lines)) == (0, ids)
    assert lines.pop("vision-7b")["ms"] > 0
    for line in lines.values():
        assert list(line["stages_ms"]) == [
            "parse",
            "fetch",
            "template",
            "decode",
            "resize",
            "patches",
            "queue",
            "tower",
            "prefill",
        ]
    assert lines["first-token-7b-int4"]["prompt_tokens"] == (140 // 28) ** 2 + 48
    assert table.count("tower") == 3


def run_serving(bin_dir, scratch, *arguments):
    flags = ["--tiny", "--target", "cpu", "--bin", bin_dir, "--scratch", scratch, "--plan", scratch / "kept.plan"]
    command = [sys.executable, BENCH / "serving.py", *flags, *arguments]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    (scratch / "lines").write_text(result.stdout)
    return result.returncode, {line["id"]: line for line in map(json.loads, result.stdout.splitlines())}


def test_measures_and_draws_each_kind_of_serving_part(bin_dir, tmp_path):
    status, lines = run_serving(bin_dir, tmp_path, "bare-16", "streams-16", "pages", "text-4", "image-4", "--rounds=2")
    stalls = ["stall-16-prompt", "stall-16-long-prompt", "stall-16-image"]
    assert (status, list(lines)) == (0, ["bare-16", "streams-16", *stalls, "pages", "text-4", "image-4"])
    assert lines["streams-16"]["bare_ms"] == lines["bare-16"]["ms"]
    assert [lines[name]["prompt_tokens"] for name in stalls[:2]] == [1024 // 16, 8000 // 16]
    assert lines["pages"]["gpu_busy"] > 0
    assert lines["image-4"]["requests"] == 8

    plot = tmp_path / "plot.svg"
    subprocess.run([sys.executable, BENCH / "plot_serving.py", tmp_path / "lines", "-o", plot], check=True)
    assert "Text, 64 tokens in, 16 out" in ElementTree.parse(plot).getroot().itertext()


def test_a_failing_serving_part_loses_no_other(bin_dir, tmp_path):
    status, lines = run_serving(bin_dir, tmp_path, "bare-16", "text-1", "--vlmrun-flags=--max-num-seqs 8")
    assert status == 1
    assert "at most 8 sequences" in lines["bare-16"]["error"]
    assert lines["text-1"]["tokens_per_second"] > 0


def test_reads_the_samples_of_nvidia_smi(tmp_path, monkeypatch):
    program, written = tmp_path / "nvidia-smi", tmp_path / "written"
    samples = "".join(f"2026/01/02 03:04:0{second}.500, {percent}\n" for second, percent in enumerate([0, 90, 100, 0]))
    program.write_text(f"#!/bin/sh\nprintf '{samples}'\ntouch {written}\nexec sleep 60\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with watch_gpu() as usage:
        while not written.exists():
            time.sleep(0.01)
    start = time.mktime((2026, 1, 2, 3, 4, 0, 0, 0, -1))
    assert (usage.share(start, start + 3), usage.share(start, start + 1)) == (0.95, None)


def test_made_up_photographs_differ_and_are_as_dense_as_real_ones():
    first, second = (photo((504, 504), seed) for seed in range(2))
    assert first != second
    assert 1.5 < 8 * len(first) / 504**2 < 3


def test_floors_are_those_of_the_real_models():
    # 12.9 billion active parameters for Mixtral and 3.3 for Qwen, less the embedding; 4 KiB a token in a layer's cache.
    names = ["decode-7b-fp8", "decode-8x7b-fp8", "decode-30b-a3b-bf16", "attention-128k-bf16", "attention-128k-fp8"]
    assert [round(ROWS[name].floor_ms, 2) for name in names] == [2.45, 4.16, 1.98, 0.69, 0.34]
    line = benchmark.compare(ROWS["decode-8x7b-fp8"], 5.0, None)
    assert (line["share_of_floor"], line["target_ms"]) == pytest.approx((4.16 / 5, 4.16 / 0.8), abs=0.01)


def test_a_failing_row_loses_no_other(bin_dir, tmp_path):
    (tmp_path / "vlmc").symlink_to(bin_dir / "vlmc")  # And no vlmrun.
    status, lines, table = run(tmp_path, tmp_path, "decode-3b-int4", "compile-7b-int4")
    assert status == 1
    assert "vlmrun" in lines["decode-3b-int4"]["error"]
    assert lines["compile-7b-int4"]["ms"] > 0
    assert "failed" in table


def test_the_peer_is_the_lowest_of_the_live_and_recorded_figures(tmp_path, monkeypatch, capsys):
    peer = tmp_path / "peer.py"
    peer.write_text("""
import json, sys
if "int4" in sys.argv:
    print(json.dumps({"batch": 1, "decode_ms": 2.0}))
    print(json.dumps({"batch": 64, "decode_ms": 9.0}))
else:
    print(json.dumps({"batch": 64, "decode_ms": 8.0}))
    sys.exit("out of memory")
""")
    monkeypatch.setattr(benchmark, "PEER", peer)
    rows = [ROWS[name] for name in ("decode-7b-int4", "decode-7b-int4-b64", "prefill-7b-int4")]
    live = benchmark.Peer(rows, timeout=60)
    lines = [{"id": row.id, "ms": 2.0, **benchmark.compare(row, 2.0, live.ms(row))} for row in rows]
    assert [(line["live_peer_ms"], line["peer_ms"]) for line in lines] == [(2.0, 2.0), (8.0, 6.27), (None, 34.1)]
    benchmark.print_table(lines)
    table, log = capsys.readouterr()
    assert table.splitlines()[2].split() == ["decode-7b-int4", "2.0", "1.75", "2.0", "2.0", "1.0", "missed"]
    assert log.count("Running the peer") == 2
    assert "decode prefill --models 7B --weights int4-dequant --batches 64" in log
    assert "out of memory" in log


def test_the_first_token_of_the_peer_is_a_sum(tmp_path, monkeypatch):
    peer = tmp_path / "peer.py"
    peer.write_text("""
import json, sys
for part, ms in ("prefill", 30), ("vision", 15):
    if part in sys.argv:
        print(json.dumps({part + "_ms": ms}))
""")
    monkeypatch.setattr(benchmark, "PEER", peer)
    rows = [ROWS[name] for name in ("vision-7b", "first-token-7b-int4", "first-token-224")]
    assert list(map(benchmark.Peer(rows, timeout=60).ms, rows)) == [15, 17 + 15 + 30, None]


def test_a_process_that_hangs_is_ended():
    with pytest.raises(RuntimeError, match="sleep ran past 0.1 s"):
        output_of(["sleep", "60"], timeout=0.1)


def test_peak_heap_sees_an_allocation():
    program = "import time; data = b'x' * (200 << 20); time.sleep(0.5)"
    assert 200 << 20 < ms_and_peak_heap([sys.executable, "-c", program], 60, {})[1] < 250 << 20


def test_the_made_up_tokenizer_is_a_real_one(tmp_path):
    write_tokenizer(tmp_path, 3000)
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    text = "Why is the sky blue? 为什么"
    assert tokenizer.get_vocab_size(with_added_tokens=False) == 3000
    assert tokenizer.decode(tokenizer.encode(text).ids) == text
