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
INSTRUCTIONS = {
    "matvec": ["UBLKCP", r"(IMMA|HMMA)"],
    "matmul": ["UBLKCP", "UTMALDG", "HGMMA"],
    "attention_decode": ["UBLKCP", "LDSM", "HMMA"],
    "attention_prefill": ["UBLKCP", "HGMMA"],
    "rowwise": ["STG"],
    "sample": ["UCGABAR"],
}
DIGEST_SIZE = 64  # A cache entry starts with its SHA-256.


@pytest.fixture(scope="module")
def kernels(bin_dir, tmp_path_factory):
    """Each kernel's template, disassembly and resource report."""
    folder = tmp_path_factory.mktemp("kernels")
    (folder / "config.json").write_text(json.dumps(CONFIG))
    flags = ["--target", "sm_90", "--load-format", "dummy", "--max-num-seqs", "1", "--max-num-batched-tokens", "768"]
    subprocess.run(
        [bin_dir / "vlmc", "compile", folder, "-o", folder / "model.plan", *flags],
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


def test_no_kernel_spills_more_than_a_few_registers(kernels):
    for name, text in kernels:
        assert int(re.search(r"STACK:(\d+)", text)[1]) <= 32, name


def test_two_decode_kernels_fit_in_the_registers_of_an_sm(kernels):
    for name, text in kernels:
        assert name != "matvec" or int(re.search(r"REG:(\d+)", text)[1]) <= 56


def test_wgmmas_are_not_serialised(kernels):
    for name, text in kernels:
        if "HGMMA" in text:
            assert text.count("HGMMA") >= 2 * text.count("WARPGROUP.ARRIVE"), name


def test_no_load_can_move_ahead_of_the_wait_for_earlier_steps(kernels):
    for name, text in kernels:
        assert not re.search(r"LDG\.\S*CONSTANT", text), name
