"""The real SmolLM2-135M-Instruct, in f32 on the CPU, against transformers' greedy tokens."""

import subprocess

import pytest

NEW_TOKENS = 16
PROMPTS = [
    "What is the capital of France?",
    "Write a haiku about rain.",
    "def fibonacci(n):",
    "What is 1234 + 8765?",
    "Translate to German: the weather is nice today.",
    "¿Cuál es el río más largo del mundo?",
    "请用一句话介绍北京。",
    "Привет! Как дела?",
    "Reply to this with a joke: 🦊🎉",
    "List three prime numbers, one a line.",
    'Fix this JSON: {"name": "Ada", "age": }',
    "Who wrote Pride and Prejudice, and when?",
    "Explain gravity to a five-year-old.",
    "SELECT name FROM users WHERE",
    "?",
    "  two leading spaces,\ta tab\n\nand a blank line  ",
    "Is the following review positive or negative? 'The soup was cold and the waiter rude.'",
    "Continue: Once upon a time, in a village under the sea,",
    "WHY IS THE SKY BLUE?!",
    "Summarise: " + " ".join(f"On day {day} the ship sailed {day * 7} miles." for day in range(1, 15)),
]


@pytest.fixture(scope="module")
def greedy_replies(smollm_dir):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(smollm_dir, padding_side="left")
    model = AutoModelForCausalLM.from_pretrained(smollm_dir, dtype=torch.float32)
    replies = {}
    for prompts in [PROMPTS[:-1], PROMPTS[-1:]]:  # The last one is too long to pad the others to.
        chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
        inputs = tokenizer.apply_chat_template(chats, add_generation_prompt=True, padding=True, return_tensors="pt")
        tokens = model.generate(**inputs, do_sample=False, max_new_tokens=NEW_TOKENS)[:, inputs["input_ids"].shape[1] :]
        replies.update(zip(prompts, tokenizer.batch_decode(tokens, skip_special_tokens=True), strict=True))
    return replies


@pytest.mark.parametrize("prompt", PROMPTS, ids=range(len(PROMPTS)))
def test_greedy_reply_matches_transformers(bin_dir, smollm_plan, greedy_replies, prompt):
    command = [
        bin_dir / "vlmrun",
        smollm_plan,
        "--prompt",
        prompt,
        "--temperature",
        "0",
        "--max-tokens",
        str(NEW_TOKENS),
    ]
    assert subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.decode() == greedy_replies[prompt] + "\n"
