"""A tiny f32 Qwen2.5-VL with random weights and a token for each byte, and a client for tests of the API."""

import contextlib
import dataclasses
import io
import json
import subprocess
from pathlib import Path

import numpy as np
import openai
import pytest
import torch
from PIL import Image
from prometheus_client.parser import text_string_to_metric_families
from random_models import Recipe
from random_vision_models import VisionRecipe, write_vision_checkpoint
from safetensors.torch import load_file, save_file
from serving import serve

CONTEXT = 512
PAGE = 64
END = 301  # The model's stop token.
SPARE = 300  # An id that has a logit and no text.
POISON = 399  # Its embedding is NaN.
ROPE = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": [4, 6, 6]}
RECIPE = VisionRecipe(
    Recipe("qwen2_5_vl", 64, 2, 1, 128, vocab=400, config={"rope_parameters": ROPE, "eos_token_id": END}),
    vision={"depth": 2, "hidden_size": 64, "num_heads": 2, "intermediate_size": 64, "out_hidden_size": 64}
    | {"fullatt_block_indexes": [1]},
    processor={"size": {"shortest_edge": 56 * 56, "longest_edge": 200 * 28 * 28}},
)
# As Qwen2-VL ships it.
GENERATION_CONFIG = {"eos_token_id": END, "temperature": 0.01, "top_p": 0.001, "top_k": 1}
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'text' %}{{ part.text }}{% else %}<|vision_start|><|{{ part.type }}_pad|><|vision_end|>"
    "{% endif %}{% endfor %}{% endif %}[end]{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"
)


@dataclasses.dataclass
class TinyModel:
    bin_dir: Path
    plan: Path
    reference: torch.nn.Module

    @contextlib.contextmanager
    def serve(self, *flags):
        with serve(self.bin_dir, self.plan, "--served-model-name", "tiny", "--threads", 1, *flags) as server:
            yield Api(server)


class Api:
    """Every field goes through `extra_body`, which takes those that OpenAI does not have too."""

    def __init__(self, server):
        self.server = server
        self.client = openai.OpenAI(base_url=f"{server.url}/v1", api_key="none", max_retries=0)

    def complete(self, prompt="Once upon a time", stream=False, **fields):
        return self.client.completions.create(model="tiny", prompt=prompt, stream=stream, extra_body=fields)

    def chat(self, *parts, stream=False, **fields):
        messages = fields.pop("messages", None) or [user(*parts)]
        return self.client.chat.completions.create(model="tiny", messages=messages, stream=stream, extra_body=fields)

    def tokens(self, **fields):
        """Those of a completion."""
        return self.complete(return_token_ids=True, **fields).choices[0].token_ids

    def post(self, path, **fields):
        return self.client.post(self.server.url + path, body=fields, cast_to=object)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.server.http.get("/metrics").text)
        [value] = [
            s.value for f in families for s in f.samples if s.name == name and labels.items() <= s.labels.items()
        ]
        return value

    def rendered(self, **fields):
        return self.post("/detokenize", tokens=self.post("/tokenize", **fields)["tokens"])["prompt"]


def user(*parts):
    return {"role": "user", "content": [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts]}


def noise(width, height, seed=0):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(height, width, 3), dtype=np.uint8)).save(
        file, "PNG"
    )
    return file.getvalue()


@pytest.fixture(scope="module")
def tiny(bin_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    reference = write_vision_checkpoint(RECIPE, folder)
    weights = load_file(folder / "model.safetensors")
    weights["model.embed_tokens.weight"][POISON] = torch.nan
    # No greedy reply may reach it.
    weights["lm_head.weight"][POISON] = reference.lm_head.weight[POISON] = 0
    save_file(weights, folder / "model.safetensors")
    (folder / "generation_config.json").write_text(json.dumps(GENERATION_CONFIG))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    flags = f"--target cpu --dtype f32 --max-model-len {CONTEXT} --max-num-seqs 16 --max-num-batched-tokens 512"
    subprocess.run([bin_dir / "vlmc", "compile", folder, "-o", folder / "plan", *flags.split()], check=True)
    return TinyModel(bin_dir, folder / "plan", reference)
