#!/usr/bin/env python3
"""Times the cpu target beside llama.cpp on random weights, at the same shapes, bits and threads.

Needs the `gguf` package and llama-bench. Build llama.cpp with GGML_NATIVE=ON for a fair peer: conda-forge's
(`llama.cpp=*=cpu*`) uses no AVX. int4 is Q4_0 against AWQ with groups of 32, and the tied embedding is bf16 on both
sides. llama.cpp counts the faster of its two attention kernels. Our times are whole steps, with scheduling and
sampling; llama-bench times the model alone.
"""

import argparse
import json
import os
import statistics
import tempfile
from pathlib import Path

import gguf  # type: ignore[import-not-found, unused-ignore]
import numpy as np
from numpy.typing import NDArray
from processes import output_of
from random_checkpoint import write_config
from shapes import SHAPES, Shape

MODELS = {"SmolLM2-135M": Shape(576, 30, 9, 3, 1536, 49152, tied=True), "Qwen2.5-0.5B": SHAPES["0.5B"]}
FORMATS = {"bf16": gguf.GGMLQuantizationType.BF16, "int4": gguf.GGMLQuantizationType.Q4_0}
Q4_0_GROUP = 32
DISTINCT_ROWS = 256
TIMEOUT_S = 900
PEER_RUNS = 3
Times = dict[str, float]  # Milliseconds for the whole prefill, and for one decode step.


def random_matrix(rows: int, columns: int, weights: str) -> NDArray[np.uint8]:
    values = np.random.default_rng(0).standard_normal((DISTINCT_ROWS, columns), np.float32) / np.sqrt(columns)
    stored = gguf.quantize(values.astype(np.float32), FORMATS[weights]).view(np.uint8)
    return np.resize(stored, (rows, stored.shape[1]))


def write_gguf(path: Path, shape: Shape, weights: str) -> None:
    """The Qwen2 architecture, as `write_config` gives us: Llama's with three small biases."""
    writer = gguf.GGUFWriter(path, "qwen2")
    writer.add_context_length(32768)
    writer.add_embedding_length(shape.hidden)
    writer.add_block_count(shape.layers)
    writer.add_feed_forward_length(shape.ffn)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_vocab_size(shape.vocab)
    writer.add_tokenizer_model("none")

    hidden, kv = shape.hidden, shape.kv_heads * shape.head_dim
    attention = {"attn_q": (hidden, hidden), "attn_k": (kv, hidden), "attn_v": (kv, hidden)}
    sizes = attention | {
        "attn_output": (hidden, hidden),
        "ffn_gate": (shape.ffn, hidden),
        "ffn_up": (shape.ffn, hidden),
        "ffn_down": (hidden, shape.ffn),
    }
    matrices = {name: random_matrix(rows, columns, weights) for name, (rows, columns) in sizes.items()}
    gain = np.ones(hidden, np.float32)
    writer.add_tensor("token_embd.weight", random_matrix(shape.vocab, hidden, "bf16"), raw_dtype=FORMATS["bf16"])
    writer.add_tensor("output_norm.weight", gain)
    for layer in range(shape.layers):
        for name, matrix in matrices.items():
            writer.add_tensor(f"blk.{layer}.{name}.weight", matrix, raw_dtype=FORMATS[weights])
        for name, (rows, _) in attention.items():
            writer.add_tensor(f"blk.{layer}.{name}.bias", np.zeros(rows, np.float32))
        for name in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{name}.weight", gain)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def time_peer(args: argparse.Namespace, folder: Path, shape: Shape, weights: str) -> Times:
    model = folder / "model.gguf"
    write_gguf(model, shape, weights)

    def fastest_ms(*lengths: str) -> float:
        flags = ["-t", str(args.threads), "-fa", "0,1", "-r", str(PEER_RUNS), "-o", "json", *lengths]
        tests = json.loads(output_of([args.llama_bench, "-m", model, *flags], TIMEOUT_S))
        return float(min(statistics.median(test["samples_ns"]) for test in tests)) / 1e6

    return {
        "prefill": fastest_ms("-p", str(args.input_len), "-n", "0"),
        "decode": fastest_ms("-p", "0", "-n", str(args.output_len), "-d", str(args.input_len)) / args.output_len,
    }


def time_ours(args: argparse.Namespace, folder: Path, shape: Shape, weights: str) -> Times:
    write_config(folder, shape, "int4" if weights == "int4" else "bf16")
    if weights == "int4":
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"]["group_size"] = Q4_0_GROUP
        (folder / "config.json").write_text(json.dumps(config))
    plan = folder / "model.plan"
    options = ["--target", "cpu", "--load-format", "dummy"]
    output_of([args.bin_dir / "vlmc", "compile", folder, "-o", plan, *options], TIMEOUT_S)
    lengths = ["--input-len", str(args.input_len), "--output-len", str(args.output_len), "--batch-size", "1"]
    command = [args.bin_dir / "vlmrun", plan, "--bench", "--json", *lengths, "--threads", str(args.threads)]
    report = json.loads(output_of(command, TIMEOUT_S))
    return {phase: report[f"{phase}_ms"] for phase in ("prefill", "decode")}


def main() -> None:
    build = Path(os.environ.get("VLMC_BUILD_DIR", Path(__file__).resolve().parents[2] / "build"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-bench", default="llama-bench", help="the peer's program")
    parser.add_argument("--bin-dir", type=Path, default=build / "bin", help="where vlmc and vlmrun are")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--weights", nargs="+", choices=FORMATS, default=list(FORMATS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--input-len", type=int, default=512, help="tokens to prefill, and to decode after")
    parser.add_argument("--output-len", type=int, default=64)
    args = parser.parse_args()

    print(f"{args.threads} threads, load average {os.getloadavg()[0]:.2f}; times in ms")
    print(f"{'model':14}{'weights':9}{'phase':9}{'vlmrun':>10}{'llama.cpp':>11}{'speed':>8}")
    for model in args.models:
        for weights in args.weights:
            with tempfile.TemporaryDirectory() as folder:
                ours = time_ours(args, Path(folder), MODELS[model], weights)
                peer = time_peer(args, Path(folder), MODELS[model], weights)
            for phase, ms in ours.items():
                print(
                    f"{model:14}{weights:9}{phase:9}{ms:10.2f}{peer[phase]:11.2f}{peer[phase] / ms:7.2f}x", flush=True
                )


if __name__ == "__main__":
    main()
