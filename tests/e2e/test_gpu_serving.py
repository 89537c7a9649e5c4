"""Serving on each target, with a tiny random model. Needs no network and no `openai` package."""

import json
import random
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from safetensors.numpy import save_file
from serving import serve
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

VOCAB, HIDDEN, MLP, HEAD, KV_HEADS, LAYERS, CONTEXT = 1024, 256, 512, 64, 2, 2, 512
# Each bucket rounds to bf16 in its own way. Over 200 prompts, bf16 moved a log-probability of this model by 0.05 at
# most from f32, and two buckets can differ by twice that. One wrong page moves it by 2.
ROUNDING = 0.15
UNCACHED = "--no-enable-prefix-caching"  # What a hit leaves of a prompt may fall in another bucket.
PROMPTS = [random.Random(length).choices(range(VOCAB), k=length) for length in (1, 7, 40, 63, 64, 65, 130, 300)]


def write_checkpoint(folder):
    generator = np.random.default_rng(0)

    def matrix(rows, columns, gain=1.0):
        return generator.normal(0, gain / columns**0.5, (rows, columns))

    weights = {
        "model.embed_tokens": matrix(VOCAB, HIDDEN, gain=8),
        "model.norm": np.ones(HIDDEN),
        "lm_head": matrix(VOCAB, HIDDEN, gain=2),
    }
    for layer in range(LAYERS):
        block = {
            "input_layernorm": np.ones(HIDDEN),
            "post_attention_layernorm": np.ones(HIDDEN),
            "self_attn.q_proj": matrix(HIDDEN, HIDDEN, gain=2),
            "self_attn.k_proj": matrix(KV_HEADS * HEAD, HIDDEN),
            "self_attn.v_proj": matrix(KV_HEADS * HEAD, HIDDEN),
            "self_attn.o_proj": matrix(HIDDEN, HIDDEN),
            "mlp.gate_proj": matrix(MLP, HIDDEN),
            "mlp.up_proj": matrix(MLP, HIDDEN),
            "mlp.down_proj": matrix(HIDDEN, MLP),
        }
        weights |= {f"model.layers.{layer}.{name}": value for name, value in block.items()}
    save_file(
        {f"{name}.weight": value.astype(np.float16) for name, value in weights.items()}, folder / "model.safetensors"
    )
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "vocab_size": VOCAB,
        "hidden_size": HIDDEN,
        "intermediate_size": MLP,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HIDDEN // HEAD,
        "num_key_value_heads": KV_HEADS,
        "max_position_embeddings": CONTEXT,
        "eos_token_id": VOCAB - 1,
    }
    (folder / "config.json").write_text(json.dumps(config))
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = Tokenizer(models.BPE({letter: index for index, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.save(str(folder / "tokenizer.json"))


@pytest.fixture(scope="module", params=["cpu", pytest.param("sm_90", marks=pytest.mark.gpu)])
def plan(request, bin_dir, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tiny")
    write_checkpoint(folder)
    limits = ["--max-num-seqs", "8", "--max-num-batched-tokens", "128"]
    path = folder / "tiny.plan"
    subprocess.run([bin_dir / "vlmc", "compile", folder, "-o", path, "--target", request.param, *limits], check=True)
    return path


@pytest.fixture(scope="module")
def server(bin_dir, plan):
    with serve(bin_dir, plan, "--async-scheduling", UNCACHED) as running:
        yield running


def complete(server, prompt, **fields):
    """Each choice's tokens and their log-probabilities."""
    defaults = {"max_tokens": 80, "temperature": 0, "ignore_eos": True, "logprobs": 0, "return_token_ids": True}
    response = server.http.post("/v1/completions", json={"prompt": prompt, **defaults, **fields})
    assert response.status_code == 200, response.text
    choices = response.json()["choices"]
    return [list(zip(choice["token_ids"], choice["logprobs"]["token_logprobs"], strict=True)) for choice in choices]


def assert_greedy(server, prompt, generated):
    """Each token is as likely as the likeliest after a lone prefill of all that came before it."""
    tokens = [token for token, _ in generated]
    for index in range(0, len(tokens), 6):
        [[(_, best)]] = complete(server, prompt + tokens[:index], max_tokens=1)
        [[(_, chosen)]] = complete(server, prompt + tokens[:index], max_tokens=1, logit_bias={tokens[index]: 100})
        assert generated[index][1] == pytest.approx(chosen, abs=ROUNDING)
        assert chosen >= best - ROUNDING


def test_lone_requests_are_greedy_and_give_the_same_bits_twice(server):
    for prompt in PROMPTS[::3]:
        [generated] = complete(server, prompt)
        assert len({token for token, _ in generated}) > 10
        assert complete(server, prompt) == [generated]
        assert_greedy(server, prompt, generated)


def test_concurrent_requests_match_lone_ones(server):
    prompts = PROMPTS * 2  # More than run at once.
    with ThreadPoolExecutor(len(prompts)) as pool:
        results = list(pool.map(lambda prompt: complete(server, prompt)[0], prompts))
    for prompt, generated in zip(prompts, results, strict=True):
        assert_greedy(server, prompt, generated)


def test_running_ahead_changes_no_bit(bin_dir, plan, server):
    stop = complete(server, PROMPTS[2])[0][30][0]
    calls = [
        {"prompt": PROMPTS[6]},
        {"prompt": PROMPTS},
        {"prompt": PROMPTS[2], "stop_token_ids": [stop]},
        {"prompt": PROMPTS[2], "temperature": 1, "seed": 1},
        {"prompt": PROMPTS[2], "repetition_penalty": 1.3, "frequency_penalty": 0.5},
        {"prompt": PROMPTS[1:4], "no_repeat_ngram_size": 1, "min_tokens": 10},
        {"prompt": PROMPTS[1:4], "guided_regex": "[a-z]{99}"},
    ]
    with serve(bin_dir, plan, "--no-async-scheduling", UNCACHED) as stepwise:
        for call in calls:
            assert complete(server, **call) == complete(stepwise, **call)


def test_cache_hits_and_small_chunks_match_lone_requests(bin_dir, plan, server):
    with serve(bin_dir, plan, "--async-scheduling", "--max-num-batched-tokens", 24) as caching:
        for _ in range(2):
            for prompt, generated in zip(PROMPTS, complete(caching, PROMPTS), strict=True):
                assert_greedy(server, prompt, generated[:30])
        hits = re.search(r"^vllm:prefix_cache_hits_total\S* (\d+)", caching.http.get("/metrics").text, re.MULTILINE)
        assert int(hits[1]) == sum((len(prompt) - 1) // 64 * 64 for prompt in PROMPTS)


def test_masks_hold_each_request_of_a_crowd_to_its_own_pattern(server):
    patterns = [r"\d{30}", "[a-f]{10}(-[x-z]{5}){3}", "(yes|no){8}"] * 2

    def text(seed):
        body = {"prompt": PROMPTS[seed], "guided_regex": patterns[seed], "seed": seed, "max_tokens": 50}
        return server.http.post("/v1/completions", json=body).json()["choices"][0]["text"]

    with ThreadPoolExecutor(len(patterns) + 1) as pool:
        free = pool.submit(complete, server, PROMPTS[6])
        assert all(map(re.fullmatch, patterns, pool.map(text, range(len(patterns)))))
    assert_greedy(server, PROMPTS[6], free.result()[0])


def test_echo_scores_a_prompt_as_generating_it_did(server):
    [generated] = complete(server, PROMPTS[5])
    body = {"prompt": PROMPTS[5] + [token for token, _ in generated], "echo": True, "logprobs": 0, "max_tokens": 0}
    scores = server.http.post("/v1/completions", json=body).json()["choices"][0]["logprobs"]["token_logprobs"]
    assert scores[len(PROMPTS[5]) :] == pytest.approx([logprob for _, logprob in generated], abs=ROUNDING)


def test_seeds(server):
    settings = {"temperature": 1, "top_k": 50, "top_p": 0.9, "max_tokens": 20}
    [first] = complete(server, PROMPTS[1], seed=7, **settings)
    assert complete(server, PROMPTS[1], seed=7, **settings) == [first]
    assert complete(server, PROMPTS[1], seed=8, **settings) != [first]
    assert complete(server, PROMPTS[1], **settings) != complete(server, PROMPTS[1], **settings)


def test_a_seed_draws_the_same_in_a_crowd(server):
    # So hot that the noise decides, and rounding cannot.
    settings = {"temperature": 100, "max_tokens": 10}
    crowd = complete(server, PROMPTS[1], seed=3, n=4, **settings)
    for index, generated in enumerate(crowd):
        [alone] = complete(server, PROMPTS[1], seed=3 + index, **settings)
        assert [token for token, _ in alone] == [token for token, _ in generated]


def test_a_small_cache_shortens_the_context_and_preempts(bin_dir, plan, server):
    token_bytes = LAYERS * KV_HEADS * HEAD * 2 * 2
    with serve(bin_dir, plan, "--kv-cache-memory-bytes", 256 * token_bytes, "--async-scheduling") as cramped:
        assert f"Context: 256 tokens, the most that fits of the model's {CONTEXT}" in cramped.log
        prompts = PROMPTS[:6]
        for prompt, generated in zip(prompts, complete(cramped, prompts), strict=True):
            assert_greedy(server, prompt, generated)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--gpu-memory-utilization 0.000001", r"weights and buffers take \d+ bytes.*utilization allows .* raise it to"),
        ("--kv-cache-memory-bytes 128K --max-model-len 512", r"raise it to 524288, or pass --max-model-len 128"),
    ],
)
def test_too_little_memory_is_refused(bin_dir, plan, flags, message):
    result = subprocess.run([bin_dir / "vlmrun", plan, "--check", *flags.split()], capture_output=True, text=True)
    assert result.returncode == 1
    assert re.search(message, result.stderr), result.stderr


def test_chat_says_that_there_is_no_template(server):
    response = server.http.post("/v1/chat/completions", json={"messages": [{"role": "user", "content": "Hi"}]})
    assert response.status_code == 400
    assert "no chat template" in response.json()["error"]["message"]
