# The outside judges of `./dev test` and the linters of `./dev lint`. The product needs none of them.
channels: [conda-forge]
dependencies:
  - python=3.12 # the newest that tokenizers installs with
  - pytorch-cpu=2.13.0 # the newest that torchvision installs with
  - transformers=5.17.0
  - tokenizers=0.23.3
  - peft=0.18.1
  - jinja2=3.1.6
  - numpy=2.5.4
  - pillow=12.3.0
  - torchvision=0.28.0=cpu*
  - ffmpeg=9.0.2
  - openai=2.29.0
  - jsonschema=4.26.0
  - prometheus_client=0.26.0
  - matplotlib-base=3.11.2
  - websocket-client=1.9.2
  - pytest=9.1.1
  - pytest-xdist=3.8.0
  - ruff=0.16.9
  - mypy=1.20.0 # the newest that installs for this Python
  - clang-tools=22.1.0
  - clang-22=22.1.5
