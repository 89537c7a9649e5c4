"""Compares our tokenizer with the `tokenizers` package, for each kind of tokenizer.json that the families ship."""

import json
import os
import random
import subprocess
import unicodedata
from pathlib import Path

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

CORPUS = [
    "",
    " ",
    "The ferry left at dawn, and nobody on the quay knew when it would be back.",
    " I'm sure they'VE said it's Maria's; we'LL see, won't we? HE'D say 'ſ is an old s.",
    "parseHTTPResponse XMLHttpRequest snake_case_name SCREAMING_CASE ǅungla ʰmodifier",
    "Größere Bären mögen süße Äpfel. Où est passée l'œuvre ? ¿Mañana? İstanbul'da ılık bir gün.",
    "Tiếng Việt có nhiều dấu, tie\u0302\u0301ng Vie\u0323\u0302t cu\u0303ng va\u0302\u0323y.",
    "Паром ушёл на рассвете. Ґанок і їжак. Το πλοίο έφυγε την αυγή. ΟΔΥΣΣΕΥΣ ᾯ",
    "渡轮在黎明时分离开了码头，没有人知道它何时回来。渡輪𠮷野家",
    "フェリーは夜明けに出航した。か\u3099っこう、ﾊﾝｶｸ、ＦＵＬＬ　ｗｉｄｔｈ",
    "배는 새벽에 떠났다. \u1112\u1161\u11ab\u1100\u1173\u11af 가\u11a7 가\u11a8 각\u11a8",
    "غادَرَتِ السَّفِينَةُ عند الفجر ٢٠٢٤. הַסְּפִינָה יצאה עם שחר. می\u200cروم",
    "नौका भोर में चली गई। क़िला क\u093cिला ১২৩ কো\u09c7\u09be படகு புறப்பட்டது. పడవ",
    "เรือออกตอนรุ่งสาง ເຮືອ កប៉ាល់ သင်္ဘော གྲུ་གཟིངས ᠮᠣᠩᠭᠣᠯ\u180eᠠ ጀልባ ნავი նավ",
    "Z\u0351\u036b\u0343a\u0334\u0321l\u0345\u0301g\u0327\u0308o \u0301alone \u212b \u2126 \ufb01 \u0344 \uf900",
    "👋 👩\u200d👩\u200d👧\u200d👦 👍🏽 🇧🇷🇯🇵 ❤\ufe0f 1\ufe0f\u20e3 🫠🫠🫠 \ufffd \U0010ffff \ue000",
    'def mean(xs):\n\tif not xs:\r\n        return 0  # empty\n\n\n    return sum(xs) / len(xs)\n{"a": [1, null]}\n',
    "for (int i = 0; i <= n; ++i) { p->x[i] ^= 0xFF; }\n//\n/* https://example.org/a/b?c=d&e=%20 */\n/path",
    "0 12 345 6789 1234567890 3.14159 1,000,000 -7e-12 v2.10b ½ x² Ⅷ ① ४२ 𝟘𝟙",
    "  two   three    four\t\ttabs \n \n\r\n\r end  ",
    "a\u00a0b\u2003c\u3000\u3000d\u2028e\u2029\u0085f\u200b\ufeffg \u180e\u180e h\x0b\x0c\x1c\x1f\x00\x7f\u00ad",
    "▁already ▁▁marked Ġspelled <0x41> <0xZZ> <unk>",
    "<s>[INST] hello [/INST]hi</s><s> again </s> <|im_start|>user\nhey<|im_end|>\n<|endoftext|><|im_",
    "a  <left>  b  <right>  c \u3000<both>\u2003\n<both> <right> <left><tool_call>{}</tool_call><tool",
    "solo, solos _solo solo1 ésolo solo\u0301 (solo) solo\u200d solo",
    "café cafe\u0301 un café <end> x<end> new york  new york 日本語 naïve",
    "a" * 700 + " " * 700 + "B" * 700 + "\n" * 70 + "7" * 70 + "語" * 70,
]

ADDED_TOKENS = [
    AddedToken("<|im_start|>", special=True),
    AddedToken("<|im_end|>", special=True),
    AddedToken("<end>", special=True, normalized=True),
    AddedToken("<tool_call>", normalized=False),
    AddedToken("<tool", normalized=False),
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("<both>", lstrip=True, rstrip=True, normalized=True),
    AddedToken("solo", single_word=True, normalized=False),
    AddedToken("cafe\u0301", normalized=True),
    AddedToken("new york", normalized=True, single_word=True),
    AddedToken("naïve", normalized=False),
    AddedToken("日本語", normalized=False),
    AddedToken("\t\t", normalized=False),
]

CONTRACTIONS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
QWEN_PATTERN = "|".join([CONTRACTIONS, LEAD + r"\p{L}+", r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n]*", SPACES])
LLAMA3_PATTERN = QWEN_PATTERN.replace(r"|\p{N}|", r"|\p{N}{1,3}|")
NEMO_PATTERN = "|".join(
    [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*", r"\p{N}", r" ?[^\s\p{L}\p{N}]+[\r\n/]*", SPACES]
)


def add_bos(tokenizer):
    return processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", tokenizer.token_to_id("<s>"))])


def with_model(tokenizer, edit):
    file = json.loads(tokenizer.to_str())
    edit(file["model"])
    return Tokenizer.from_str(json.dumps(file))


def byte_level(pattern, normalizer=None):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(pattern), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    tokenizer.train_from_iterator(
        CORPUS, trainers.BpeTrainer(vocab_size=1500, initial_alphabet=alphabet, show_progress=False)
    )
    return tokenizer


def ignoring_merges(pattern):
    # With a third of the merges gone, many words are reachable only as a whole.
    tokenizer = with_model(
        byte_level(pattern), lambda model: model.update(ignore_merges=True, merges=model["merges"][:800])
    )
    tokenizer.add_special_tokens(["<s>", "</s>"])
    return tokenizer


def qwen():
    tokenizer = byte_level(QWEN_PATTERN, normalizers.NFC())
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    return tokenizer


def llama3():
    tokenizer = ignoring_merges(LLAMA3_PATTERN)
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(trim_offsets=False), add_bos(tokenizer)])
    return tokenizer


def nemo():
    tokenizer = ignoring_merges(NEMO_PATTERN)
    tokenizer.post_processor = add_bos(tokenizer)
    return tokenizer


def sentencepiece(prepend_scheme, fallback_bytes=range(256), fuse_unk=True):
    """Mistral's and Mixtral's kind; in its old form if `prepend_scheme` is None."""
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", byte_fallback=True, fuse_unk=fuse_unk))
    if prepend_scheme is None:
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=prepend_scheme, split=False)
    strip = [] if prepend_scheme == "never" else [decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *strip]
    )
    alphabet = list("▁abcdefghijklmnopqrstuvwxyzéерο語ا\u0301")
    trainer = trainers.BpeTrainer(
        vocab_size=800,
        special_tokens=["<unk>", "<s>", "</s>"],
        initial_alphabet=alphabet,
        limit_alphabet=len(alphabet),
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.post_processor = add_bos(tokenizer)

    def add_bytes(model):
        for byte in fallback_bytes:
            model["vocab"][f"<0x{byte:02X}>"] = len(model["vocab"])

    return with_model(tokenizer, add_bytes)


HUB_KINDS = {"smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct", "gpt2": "openai-community/gpt2"}
TRAINED_KINDS = {
    "qwen": qwen,
    "llama3": llama3,
    "nemo": nemo,
    "mistral-old": lambda: sentencepiece(None),
    "mistral-first": lambda: sentencepiece("first"),
    "mistral-always": lambda: sentencepiece("always"),
    "mistral-never": lambda: sentencepiece("never"),
    "fused-unknowns": lambda: sentencepiece("first", fallback_bytes=range(0xE0)),
    "separate-unknowns": lambda: sentencepiece("first", fallback_bytes=range(0xE0), fuse_unk=False),
}


class Pair:
    """One tokenizer.json, as `tokenizers` reads it and as we do."""

    def __init__(self, path):
        self.path = path
        self.reference = Tokenizer.from_file(str(path))

    def ask(self, requests):
        driver = Path(os.environ["VLMC_BUILD_DIR"]) / "bin" / "tokenizer_driver"
        return json.loads(subprocess.check_output([driver, self.path], input=json.dumps(requests).encode()))["answers"]

    def check_encoding(self, texts):
        requests = [{"text": text, "add_special_tokens": add} for text in texts for add in (False, True)]
        for request, answer in zip(requests, self.ask(requests), strict=True):
            expected = self.reference.encode(request["text"], add_special_tokens=request["add_special_tokens"])
            assert answer["ids"] == expected.ids, ascii(request)

    def check_decoding(self, sequences):
        requests = [{"ids": ids, "skip_special_tokens": skip} for ids in sequences for skip in (False, True)]
        for request, answer in zip(requests, self.ask(requests), strict=True):
            assert "".join(answer["pieces"]) == self.reference.decode(**request), request
            # Streaming: once a plain letter has been decoded, nothing is still held back.
            if request["ids"][-1:] == [self.reference.token_to_id("a")]:
                assert answer["pieces"][-1] == "", request


def save(tokenizer, folder):
    path = folder / "tokenizer.json"
    tokenizer.save(str(path))
    return path


@pytest.fixture(scope="module", params=[*HUB_KINDS, *TRAINED_KINDS])
def pair(request, tmp_path_factory):
    if request.param in HUB_KINDS:
        return Pair(hf_hub_download(HUB_KINDS[request.param], "tokenizer.json"))
    tokenizer = TRAINED_KINDS[request.param]()
    tokenizer.add_tokens(ADDED_TOKENS)
    return Pair(save(tokenizer, tmp_path_factory.mktemp(request.param)))


def random_texts(rng, count):
    """Splices of the corpus, added tokens, white space and arbitrary assigned characters."""

    def fragment():
        line = rng.choice(CORPUS[2:])
        start = rng.randrange(len(line))
        character = chr(rng.randrange(rng.choice([0x80, 0x3400, 0x20000])))
        return rng.choice(
            [
                line[start : start + rng.randint(1, 12)],
                line[start] * rng.randint(1, 4),
                rng.choice(ADDED_TOKENS).content,
                rng.choice([" ", "  ", "\n", "\t", "'"]),
                "?" if unicodedata.category(character) in ("Cs", "Cn") else character,
            ]
        )

    return ["".join(fragment() for _ in range(rng.randint(1, 12))) for _ in range(count)]


def test_encodes_the_corpus(pair):
    pair.check_encoding([*CORPUS, "\n".join(CORPUS)])


def test_encodes_random_text(pair):
    pair.check_encoding(random_texts(random.Random(1), 300))


def test_decodes_the_corpus(pair):
    letter = pair.reference.token_to_id("a")
    pair.check_decoding([[*pair.reference.encode(text).ids, letter] for text in CORPUS])


def test_decodes_random_ids(pair):
    rng = random.Random(2)
    size = pair.reference.get_vocab_size()
    text_ids = pair.reference.encode("".join(CORPUS[:-1])).ids

    def fragment():
        start = rng.randrange(len(text_ids))
        # Slices of real text split characters; the top of the range holds added tokens and undefined ids.
        return rng.choice([text_ids[start : start + 4], [rng.randrange(size)], [rng.randrange(size - 20, size + 5)]])

    pair.check_decoding([[i for _ in range(rng.randint(0, 6)) for i in fragment()] for _ in range(300)])


def test_normalizes_every_mark_and_composite(tmp_path):
    texts = []
    for character in map(chr, range(0x80, 0x30000)):
        if unicodedata.combining(character):
            texts.append(f"a\u0345{character}\u0334")
        if (parts := unicodedata.normalize("NFD", character)) != character and not "가" < character < "힣":
            texts += [character, parts]
    Pair(save(qwen(), tmp_path)).check_encoding([" ".join(texts[i : i + 50]) for i in range(0, len(texts), 50)])
