"""Fixtures for the end-to-end tests. They also run on an offline GPU host, so nothing is fetched on import."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def has_gpu() -> bool:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return False
    count = ctypes.c_int(0)
    return driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 and count.value > 0


def pytest_collection_modifyitems(items):
    gpu_items = [item for item in items if item.get_closest_marker("gpu")]
    if gpu_items and not has_gpu():
        for item in gpu_items:
            item.add_marker(pytest.mark.skip(reason="needs an NVIDIA GPU"))


@pytest.fixture(scope="session")
def bin_dir() -> Path:
    return Path(os.environ.get("VLMC_BUILD_DIR", Path(__file__).parents[2] / "build")).resolve() / "bin"


@pytest.fixture(scope="session")
def photographs() -> Path:
    """The pictures of Tk's demos, which come with Python. earth.gif, earthris.gif and ouster.png are photographs."""
    return next(Path(sys.base_prefix).glob("lib/tk*/demos/images"))


@pytest.fixture(scope="session")
def smollm_dir() -> Path:
    from huggingface_hub import snapshot_download

    files = ["config.json", "generation_config.json", "model.safetensors", "special_tokens_map.json", "tokenizer*.json"]
    return Path(snapshot_download(SMOLLM, allow_patterns=files))


@pytest.fixture(scope="session")
def smollm_plan(bin_dir, smollm_dir, tmp_path_factory) -> Path:
    plan = tmp_path_factory.mktemp("smollm") / "smollm.plan"
    subprocess.run(
        [bin_dir / "vlmc", "compile", smollm_dir, "-o", plan, "--target", "cpu", "--dtype", "f32"], check=True
    )
    return plan
