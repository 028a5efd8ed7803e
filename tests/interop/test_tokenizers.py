"""Token ids: ours against llama.cpp, the tokenizers and sentencepiece libraries, and llama.cpp's own vectors."""

import base64
import io
import json
import random

import pytest
import sentencepiece
import tiktoken
from harness import SAMPLE, SHARED, ingot, tokens
from sentencepiece import sentencepiece_model_pb2
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, trainers
from tokenizers.pre_tokenizers import ByteLevel, Digits, Metaspace, Sequence, Split

VOCABULARY = 2000
FRAGMENTS = [
    *[" ", " ", "  ", "\n", "\n\n", "\r\n", "\t", "\x0b", "\x85", "\xa0", "\u180e", "\u2003", "\u2028", "\u3000"],
    *["the", "The", "THE", "camelCase", "HTTPServer", "it's", "I'LL", "we'Re", "'\u017f", "x"],
    *["1", "22", "12345", "3.14", "½", "٣", "!", "...", "/", "~", "$", "+=", "_", "(", "`", "—", "“", "。", "€"],
    *["Ünï", "straße", "Привет", "ΑΒγ", "中文", "ひらカタ", "한국", "مرحبا", "😀", "\ufeff", "\x00", "<note>"],
]
MARKS = ["e\u0301", "हिन्दी", "ไทย่"]
BROKEN = [b"\xff", b"\xc3", b"\xe4\xb8", b"\x80", b"\xf0\x9f", b"\xc0\xaf", b"\xed\xa0\x80", b"\xe0\x80\xa0"]


def mixtures(fragments, count=400):
    rng = random.Random(5)
    parts = [part if isinstance(part, bytes) else part.encode() for part in fragments]
    return [b"".join(rng.choices(parts, k=rng.randint(1, 14))) for _ in range(count)]


def without(*excluded):
    return [*mixtures([part for part in FRAGMENTS + MARKS if part not in excluded]), SAMPLE.read_bytes()[:3000], b""]


ANY_BYTES = without() + mixtures(FRAGMENTS + MARKS + BROKEN)
TRAINING = [text.decode() for text in mixtures(FRAGMENTS + MARKS, 3000)] + SAMPLE.read_text().splitlines()[:200]

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD, SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
NON_ASCII_CASE = ["Ünï", "straße", "Привет", "ΑΒγ", "'\u017f"]


def llama3(digits):
    return rf"{CONTRACTION}|{LEAD}\p{{L}}+|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"


def cased(tail, digits):
    words = f"{LEAD}{UPPER}*{LOWER}+{tail}|{LEAD}{UPPER}+{LOWER}*{tail}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{SPACES}"


def splits(*steps):
    steps = [Split(Regex(step), "isolated") if isinstance(step, str) else step for step in steps]
    return Sequence([*steps, ByteLevel(add_prefix_space=False, use_regex=False)])


# name: (pre-tokenizer, ignore_merges, the fragments on which llama.cpp is known to differ from the library)
PIPELINES = {
    "gpt-2": (ByteLevel(add_prefix_space=False), False, []),
    "smollm": (Sequence([Digits(individual_digits=True), ByteLevel(add_prefix_space=False)]), False, []),
    "llama-bpe": (splits(llama3(r"\p{N}{1,3}")), True, ["'\u017f"]),
    "dbrx": (splits(Split(Regex(llama3(r"\p{N}{1,3}")), "removed", invert=True)), False, ["'\u017f"]),
    "qwen2": (splits(llama3(r"\p{N}{1}")), False, ["'\u017f"]),
    "qwen35": (
        splits(rf"{CONTRACTION}|{LEAD}[\p{{L}}\p{{M}}]+|\p{{N}}| ?[^\s\p{{L}}\p{{M}}\p{{N}}]+[\r\n]*|{SPACES}"),
        False,
        ["'\u017f"],
    ),
    "gpt-4o": (splits(cased(CONTRACTION + "?", r"\p{N}{1,3}")), False, MARKS + NON_ASCII_CASE),
    "tekken": (splits(cased("", r"\p{N}")), True, MARKS + NON_ASCII_CASE),
    "deepseek-v3": (
        splits(
            r"\p{N}{1,3}",
            "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+",
            "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+"
            "| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
        ),
        False,
        ["~"],
    ),
    "deepseek-coder": (
        splits("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", CJK, Digits(individual_digits=True)),
        False,
        ["\u2003", "\u2028", "\u3000"],
    ),
    "bailingmoe": (
        splits(
            r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
        ),
        False,
        ["'\u017f"],
    ),
}


@pytest.fixture(scope="module")
def byte_level():
    """Trained without any splitting, so that its merges cross every boundary and a wrong split changes the ids."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.train_from_iterator(
        TRAINING, trainers.BpeTrainer(vocab_size=VOCABULARY, initial_alphabet=ByteLevel.alphabet())
    )
    tokenizer.add_tokens([AddedToken("<note>", normalized=False)])
    return tokenizer.to_str()


@pytest.fixture(scope="module")
def sentencepiece_model():
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(TRAINING),
        model_writer=model,
        model_type="bpe",
        vocab_size=1000,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        allow_whitespace_only_pieces=True,
        minloglevel=2,
    )
    return model.getvalue()


def convert(folder, *options):
    config = {"architectures": ["LlamaForCausalLM"], "vocab_size": VOCABULARY + 8}
    (folder / "config.json").write_text(json.dumps(config))
    ingot("convert", folder, "--vocab-only", "--outfile", folder / "vocab.gguf", *options)
    assert tokens("ingot", folder / "vocab.gguf", ANY_BYTES) == tokens("llama", folder / "vocab.gguf", ANY_BYTES)
    return folder / "vocab.gguf"


@pytest.mark.parametrize("name", PIPELINES)
def test_pre_tokenizer_is_chosen_by_structure(name, byte_level, tmp_path):
    pipeline, ignore_merges, differing = PIPELINES[name]
    tokenizer = Tokenizer.from_str(byte_level)
    tokenizer.pre_tokenizer = pipeline
    tokenizer.model.ignore_merges = ignore_merges
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    assert ingot("inspect", convert(tmp_path), "--key", "tokenizer.ggml.pre") == name
    texts = without(*differing)
    assert tokens("ingot", tmp_path, texts) == [tokenizer.encode(text.decode()).ids for text in texts]


@pytest.mark.parametrize("name", ["default", "deepseek-llm", "refact", "glm4", "mpt", "falcon3", "hunyuan"])
def test_named_pre_tokenizer(name, byte_level, tmp_path):
    (tmp_path / "tokenizer.json").write_text(byte_level)
    assert ingot("inspect", convert(tmp_path, "--tokenizer-pre", name), "--key", "tokenizer.ggml.pre") == name


def test_tiktoken(byte_level, tmp_path):
    upper, lower = (letters[:-1] + r"&&[^\p{Han}]]" for letters in [UPPER, LOWER])
    words = f"{LEAD}{upper}*{lower}+{CONTRACTION}?|{LEAD}{upper}+{lower}*{CONTRACTION}?"
    pattern = rf"[\p{{Han}}]+|{words}|\p{{N}}{{1,3}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|{SPACES}"
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in printable]
    byte_of = {chr(byte): byte for byte in printable} | {chr(256 + i): byte for i, byte in enumerate(others)}
    ranks = {bytes(map(byte_of.get, text)): rank for text, rank in json.loads(byte_level)["model"]["vocab"].items()}
    lines = [b"%s %d\r\n" % (base64.b64encode(token), ranks[token]) for token in sorted(ranks, key=ranks.get)]
    (tmp_path / "tiktoken.model").write_bytes(b"".join(lines))
    named = {str(len(ranks) + 1): {"content": "[EOS]", "special": True}}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"added_tokens_decoder": named, "eos_token": "[EOS]"}))
    with pytest.raises(RuntimeError, match="split pattern"):
        convert(tmp_path)

    (tmp_path / "tokenization_kimi.py").write_text(pattern)
    metadata = ingot("inspect", convert(tmp_path))["metadata"]
    assert metadata["tokenizer.ggml.eos_token_id"] == len(ranks) + 1
    assert metadata["tokenizer.ggml.tokens"][len(ranks)] == f"<|reserved_token_{len(ranks)}|>"
    encoding = tiktoken.Encoding("kimi", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    texts = mixtures([f"{part} " for part in FRAGMENTS if part not in ["camelCase", "we'Re", "'\u017f", "ΑΒγ"]])
    assert tokens("ingot", tmp_path, texts) == [encoding.encode(text.decode()) for text in texts]


def test_sentencepiece_model(sentencepiece_model, tmp_path):
    (tmp_path / "tokenizer.model").write_bytes(sentencepiece_model)
    processor = sentencepiece.SentencePieceProcessor(model_proto=sentencepiece_model)
    texts = without()
    assert tokens("ingot", convert(tmp_path), texts) == [processor.encode(text.decode()) for text in texts]


@pytest.mark.parametrize("spelling", ["normalizer", "metaspace"])
def test_sentencepiece_as_tokenizer_json(spelling, sentencepiece_model, tmp_path):
    """The ids are shuffled, so that only the order of the merges can give the scores."""
    pieces = [piece.piece for piece in sentencepiece_model_pb2.ModelProto.FromString(sentencepiece_model).pieces]
    known = set(pieces)
    merges = [(p[:i], p[i:]) for p in pieces for i in range(1, len(p)) if p[:i] in known and p[i:] in known]
    shuffled = pieces[:3] + random.Random(1).sample(pieces[3:], len(pieces) - 3)
    ids = {piece: i for i, piece in enumerate(shuffled)}
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    if spelling == "normalizer":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = Metaspace(prepend_scheme="never", split=False)
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    texts = without()
    assert tokens("ingot", convert(tmp_path), texts) == [tokenizer.encode(text.decode()).ids for text in texts]


@pytest.mark.parametrize("name", ["gpt-2", "mpt", "starcoder", "deepseek-llm", "deepseek-coder", "llama-spm", "phi-3"])
def test_outside_vectors(name):
    vocab = SHARED / f"vectors/tokenizers/ggml-vocab-{name}.gguf"
    if not vocab.exists():
        pytest.skip("the outside test vectors are not here")
    texts = vocab.with_suffix(".gguf.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    expected = [[int(i) for i in line.split()] for line in vocab.with_suffix(".gguf.out").read_text().splitlines()]
    assert len(texts) == 46
    assert tokens("ingot", vocab, texts) == expected
    assert tokens("ingot", vocab, ANY_BYTES) == tokens("llama", vocab, ANY_BYTES)
