#!/usr/bin/env bash
# Compiles a vision model from the hub, serves it, and asks it about an image through the OpenAI API.
#
#   ./dev build vlmc vlmrun
#   PATH=$PWD/build/bin:$PATH examples/ask_about_image.sh photo.jpg
set -euo pipefail
image=${1:?name an image file}
port=${PORT:-8000}

vlmc compile HuggingFaceTB/SmolVLM-256M-Instruct -o smolvlm.plan >&2

vlmrun smolvlm.plan --port "$port" &
trap 'kill $! && wait' EXIT
curl -fs --retry 30 --retry-connrefused --retry-delay 1 "http://127.0.0.1:$port/health" >/dev/null

# Without "detail": "low", the model also sees the image enlarged, in up to 16 tiles.
curl -sS --fail-with-body "http://127.0.0.1:$port/v1/chat/completions" -H 'Content-Type: application/json' -d @- <<EOT
{
  "messages": [{"role": "user", "content": [
    {"type": "image_url", "image_url": {"url": "data:image/*;base64,$(base64 -w0 "$image")", "detail": "low"}},
    {"type": "text", "text": "Describe this image in one sentence."}
  ]}],
  "temperature": 0,
  "max_tokens": 32
}
EOT
