"""What an operator sees of the server: metrics, probes, the key, ids, the log, overload and shutdown."""

import os
import re
import subprocess
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from serving import image_part, serve
from tiny_api_model import PAGE, noise
from tiny_api_model import tiny as tiny

ORIGIN = "https://app.example"
LONG = {"max_tokens": 490, "ignore_eos": True, "return_token_ids": True}


@pytest.fixture(scope="module")
def api(tiny):
    with tiny.serve("--allowed_origins", f'["{ORIGIN}", "http://other.example"]', "--enable-auto-tool-choice") as api:
        yield api


def wait_until_idle(api):
    while api.metric("vllm:num_requests_running") or api.metric("vllm:num_requests_waiting"):
        pass


def test_metrics_have_the_names_and_labels_of_vllm(tiny):
    with tiny.serve() as api:
        question = [image_part(noise(252, 280)), "What?"]  # The last whole page ends within the image.
        replies = [api.chat(*question, max_tokens=5, ignore_eos=True) for _ in range(2)]
        stopped = api.complete([5], stop_token_ids=[7], logit_bias={7: 100})
        assert stopped.choices[0].finish_reason == "stop"
        prompts = 2 * replies[0].usage.prompt_tokens + 1
        expected = {
            "vllm:num_requests_running": 0,
            "vllm:kv_cache_usage_perc": 0,
            "vllm:prompt_tokens_total": prompts,
            "vllm:generation_tokens_total": 11,
            "vllm:prefix_cache_queries_total": prompts,
            "vllm:prefix_cache_hits_total": PAGE,
            "vllm:mm_cache_queries_total": 2,
            "vllm:mm_cache_hits_total": 1,
            "vllm:num_preemptions_total": 0,
            "vllm:time_to_first_token_seconds_count": 3,
            "vllm:inter_token_latency_seconds_count": 8,
            "vllm:request_time_per_output_token_seconds_count": 2,
            "vllm:e2e_request_latency_seconds_count": 3,
            "vllm:request_queue_time_seconds_count": 3,
            "vllm:request_prompt_tokens_sum": prompts,
            "vllm:request_generation_tokens_sum": 11,
        }
        assert {name: api.metric(name, model_name="tiny", engine="0") for name in expected} == expected
        assert [api.metric("vllm:request_success_total", finished_reason=why) for why in ("stop", "length")] == [1, 2]
        assert api.metric("vllm:cache_config_info", block_size=str(PAGE), enable_prefix_caching="True") == 1
        first, whole = (
            api.metric(f"vllm:{name}_seconds_sum") for name in ("time_to_first_token", "e2e_request_latency")
        )
        assert 0 < first < whole


def test_a_disconnect_cancels_its_request(tiny):
    with tiny.serve("--max-num-seqs", 1) as api:
        stream = api.client.completions.create(
            model="tiny", prompt=[5], n=1000, stream=True, extra_body=LONG, extra_headers={"X-Request-Id": "leaver"}
        )
        next(stream)
        assert api.metric("vllm:num_requests_waiting") > 0
        stream.close()
        assert api.server.log_line("leaver").startswith("leaver: status 499, 1 tokens in, ")
        wait_until_idle(api)
        assert api.metric("vllm:generation_tokens_total") < 1000 * 490
        assert api.metric("vllm:kv_cache_usage_perc") == 0


def test_beyond_the_queue_is_429_with_retry_after(tiny):
    with tiny.serve("--max-queued-requests", 1000, "--max-num-seqs", 1) as api:
        with api.complete([5], n=1000, stream=True, **LONG), pytest.raises(openai.RateLimitError) as refusal:
            api.complete([5], n=900)
        assert refusal.value.response.headers["Retry-After"] == "1"
        wait_until_idle(api)
        assert len(api.complete([5], n=900, max_tokens=1).choices) == 900
        assert api.metric("vlmc:responses_total", status="429") == 1


def test_sigterm_lets_running_requests_finish_and_refuses_others(tiny):
    with tiny.serve("--max-num-seqs", 1) as api, ThreadPoolExecutor(1) as pool:
        holder = api.complete([5], n=1000, stream=True, priority=-1, **LONG)
        next(holder)
        # It waits behind the holder, so it cannot end before the holder leaves.
        waiting = pool.submit(api.complete, [5], max_tokens=20, ignore_eos=True)
        while api.metric("vllm:prefix_cache_queries_total") + api.metric("vllm:num_requests_waiting") != 1001:
            pass
        api.server.process.terminate()
        while (health := api.server.http.get("/health")).status_code == 200:
            pass
        assert (health.status_code, health.headers["Connection"]) == (503, "close")
        with pytest.raises(openai.InternalServerError, match="shutting down"):
            api.complete()
        holder.close()
        assert waiting.result().usage.completion_tokens == 20
        assert api.server.process.wait(timeout=60) == 0


@pytest.mark.parametrize("variable", ["VLMRUN_API_KEY", "VLLM_API_KEY"])
def test_the_key_guards_all_but_health_metrics_and_the_page(tiny, variable):
    with serve(tiny.bin_dir, tiny.plan, env=os.environ | {variable: "secret"}) as server:
        for path in ("/health", "/metrics", "/", "/chat_page.js"):
            assert server.http.get(path).status_code == 200
        for path in ("/v1/models", "/version", "/absent", "//v1/models"):
            assert server.http.get(path).status_code == 401
        for path in ("/v1/chat/completions", "/v1/completions", "/tokenize", "/detokenize"):
            assert server.http.post(path, json={}).status_code == 401
        assert server.http.get("/version", headers={"Authorization": "Bearer secret"}).status_code == 200


def test_version_names_the_plan_and_its_compiler(tiny, api):
    version = api.server.http.get("/version").json()
    compiler = subprocess.check_output([tiny.bin_dir / "vlmc", "--version"], text=True).split()[-1]
    assert (version["version"], version["compiler_version"]) == (compiler, compiler)
    with tiny.plan.open("rb") as plan:
        assert int(version["plan_hash"], 16) == int.from_bytes(plan.read(4096)[-8:], "little")


def test_request_ids_are_kept_or_made(api):
    create = api.client.completions.with_raw_response.create
    for given in ('trace-"7"', None, "two words", "x" * 200):
        response = create(model="tiny", prompt="a", max_tokens=1, extra_headers={"X-Request-Id": given or ""})
        request_id = response.headers["X-Request-Id"]
        assert request_id == given if given == 'trace-"7"' else re.fullmatch("[0-9a-f]{32}", request_id)
        assert response.parse().id == f"cmpl-{request_id}"
        assert api.server.log_line(request_id).startswith(f"{request_id}: status 200, 1 tokens in, 1 out; ms: parse ")


def test_the_log_has_failures_and_none_of_their_text(api):
    with pytest.raises(openai.BadRequestError, match="private") as refusal:
        api.chat(messages=[{"role": "private", "content": "private"}])
    request_id = refusal.value.request_id
    assert re.fullmatch(rf"{request_id}: status 400; ms: refuse [\d.]+\n", api.server.log_line(request_id))


def test_cors_is_for_the_origins_given(tiny, api):
    asks = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization, x-custom"}

    def allowed(server, origin):
        preflight = server.http.options("/v1/completions", headers={"Origin": origin, **asks})
        answer = server.http.get("/v1/models", headers={"Origin": origin})
        if preflight.is_success:
            assert preflight.headers["Access-Control-Allow-Headers"] == "authorization, x-custom"
        return [response.headers.get("Access-Control-Allow-Origin") for response in (preflight, answer)]

    assert allowed(api.server, ORIGIN) == [ORIGIN] * 2
    assert allowed(api.server, f"{ORIGIN}.test") == [None] * 2
    with tiny.serve() as closed, tiny.serve("--allowed-origins", "*", "--api-key", "secret") as anyone:
        assert allowed(closed.server, ORIGIN) == [None] * 2
        assert allowed(anyone.server, ORIGIN) == [ORIGIN] * 2


def test_a_slow_template_holds_up_no_other_request(tiny):
    slow = "{% for a in range(90000) %}{% for b in range(90000) %}{% endfor %}{% endfor %}"
    with tiny.serve("--chat-template", slow) as api, ThreadPoolExecutor(1) as pool:
        rendering = pool.submit(api.chat, "Hi")
        while not api.metric("vllm:num_requests_waiting"):
            pass
        assert api.complete(max_tokens=1).usage.completion_tokens == 1
        assert isinstance(rendering.exception(), openai.BadRequestError)
        assert [" status 200" in api.server.later_lines.get(timeout=60) for _ in range(2)] == [True, False]
