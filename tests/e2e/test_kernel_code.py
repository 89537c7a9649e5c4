"""The machine code of each GPU kernel template, checked without a GPU."""

import json
import os
import re
import subprocess

import pytest

# One layer at Qwen2.5-7B's widths.
CONFIG = {
    "architectures": ["Qwen2ForCausalLM"],
    "model_type": "qwen2",
    "hidden_size": 3584,
    "intermediate_size": 18944,
    "num_hidden_layers": 1,
    "num_attention_heads": 28,
    "num_key_value_heads": 4,
    "vocab_size": 152064,
    "max_position_embeddings": 4096,
    "torch_dtype": "bfloat16",
    "quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128, "zero_point": True, "version": "gemm"},
}
# One of Mixtral's, with blocks of FP8 and an FP8 cache.
FP8_EXPERTS = CONFIG | {
    "architectures": ["MixtralForCausalLM"],
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "num_local_experts": 8,
    "num_experts_per_tok": 2,
    "vocab_size": 32000,
    "max_position_embeddings": 32768,
    "sliding_window": None,
    "quantization_config": {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
}
MODELS = [
    (CONFIG, ["--max-num-batched-tokens", "768"]),
    (FP8_EXPERTS, ["--max-num-batched-tokens", "256", "--kv-cache-dtype", "fp8"]),
]
INSTRUCTIONS = {
    "matvec": ["UBLKCP", r"(IMMA|HMMA)"],
    "matmul": ["UBLKCP", "UTMALDG", "[HQ]GMMA"],
    "round_rows": [r"F2FP\.SATFINITE\.E4M3"],
    "route": ["REDUX", "ATOMS"],
    "attention_decode": ["UBLKCP", "LDSM", "HMMA"],
    "attention_long": [r"MUFU\.EX2"],
    "attention_prefill": ["UBLKCP", "HGMMA"],
    "rowwise": ["STG"],
    "sample": ["UCGABAR"],
}
DIGEST_SIZE = 64  # A cache entry starts with its SHA-256.


@pytest.fixture(scope="module")
def kernels(bin_dir, tmp_path_factory):
    """Each kernel's template, disassembly and resource report."""
    folder = tmp_path_factory.mktemp("kernels")
    for config, flags in MODELS:
        (folder / "config.json").write_text(json.dumps(config))
        shared = ["--target", "sm_90", "--load-format", "dummy", "--max-num-seqs", "1"]
        subprocess.run(
            [bin_dir / "vlmc", "compile", folder, "-o", folder / "model.plan", *shared, *flags],
            env=os.environ | {"VLMC_CACHE_DIR": str(folder / "cache")},
            check=True,
        )
    found = []
    for entry in (folder / "cache").iterdir():
        (folder / "kernel.cubin").write_bytes(entry.read_bytes()[DIGEST_SIZE:])
        text = subprocess.check_output(["cuobjdump", "-res-usage", "-sass", folder / "kernel.cubin"], text=True)
        found.append((re.search(r"Function (\w+)_[0-9a-f]{16}:", text)[1], text))
    return found


@pytest.mark.parametrize("template", INSTRUCTIONS)
def test_a_template_uses_its_instructions(kernels, template):
    texts = [text for name, text in kernels if name == template]
    assert texts
    for text in texts:
        # PREEXIT and ACQBULK are the two halves of programmatic dependent launch.
        for instruction in [*INSTRUCTIONS[template], "PREEXIT", "ACQBULK"]:
            assert re.search(rf"\b{instruction}", text), instruction


def test_fp8_inputs_use_fp8_tensor_cores(kernels):
    assert any(re.search(r"QGMMA\S*E4M3", text) for name, text in kernels if name == "matmul")


def test_no_kernel_spills_more_than_a_few_registers(kernels):
    for name, text in kernels:
        assert int(re.search(r"STACK:(\d+)", text)[1]) <= 32, name


def test_two_decode_kernels_fit_in_the_registers_of_an_sm(kernels):
    for name, text in kernels:
        assert name != "matvec" or int(re.search(r"REG:(\d+)", text)[1]) <= 56


def test_kernels_that_trade_registers_start_with_enough(kernels):
    """With fewer than 168, the warps that ask for 240 would wait for ever."""
    counts = {int(re.search(r"REG:(\d+)", text)[1]) for _, text in kernels if "USETMAXREG" in text}
    assert counts == {168}


def test_wgmmas_are_not_serialised(kernels):
    for name, text in kernels:
        if "GMMA" in text:
            assert len(re.findall(r"\b[HQ]GMMA", text)) >= 2 * text.count("WARPGROUP.ARRIVE"), name


def test_no_load_can_move_ahead_of_the_wait_for_earlier_steps(kernels):
    for name, text in kernels:
        assert not re.search(r"LDG\.\S*CONSTANT", text), name
