#!/usr/bin/env bash
# Compiles a model from the hub, serves it, and asks it a question through the OpenAI API.
#
#   ./dev build vlmc vlmrun
#   PATH=$PWD/build/bin:$PATH examples/serve_and_ask.sh
set -euo pipefail
port=${PORT:-8000}

vlmc compile HuggingFaceTB/SmolLM2-135M-Instruct -o smollm.plan >&2

vlmrun smollm.plan --port "$port" &
trap 'kill $! && wait' EXIT
curl -fs --retry 30 --retry-connrefused --retry-delay 1 "http://127.0.0.1:$port/health" >/dev/null

curl -fsS "http://127.0.0.1:$port/v1/chat/completions" -H 'Content-Type: application/json' -d '{
  "model": "HuggingFaceTB/SmolLM2-135M-Instruct",
  "messages": [{"role": "user", "content": "What is the capital of France?"}],
  "temperature": 0,
  "max_tokens": 32
}'
