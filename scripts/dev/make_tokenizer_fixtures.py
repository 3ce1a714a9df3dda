#!/usr/bin/env python3
"""Writes tests/tokenizers/fixtures: tiny tokenizers, and the reference's results for them.

A case is one of those tokenizers with some changes. The `tokenizers` package is the reference,
except where a case has a tokenizer_config.json, which only transformers reads.
"""

import json
import random
import shutil
import tempfile
from pathlib import Path
from typing import Any

import transformers
from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers as pre,
    processors,
    trainers,
)

FIXTURES = Path(__file__).parents[2] / "tests" / "tokenizers" / "fixtures"

Json = dict[str, Any]

CORPUS = [
    "The tide went out, and the boats lay on the sand until the evening.",
    "I'll mend the nets; we've 12 of them, and it's 1234 steps to the café.",
    "She counted the gulls:  one,   two,    three...\n\nThen she went home.\r\n",
    "你好, said the naïve keeper of the other light. THE END",
] * 3

TEXTS = [
    "",
    " ",
    "The tide went out, and the keeper went home.",
    " the seaside\n\n\n  then   1234567 ½ ٣ $5+x^2",
    "Café cafe\u0301 İ ΟΔΟΣ ß ﬁ a\u0323\u0307 a\u0307\u0323 \u212b",
    "你好。한국 \u1112\u1161\u11ab 가\u11a7 😀😀\u200d❤\ufe0f",
    "I'll, WE'VE, it'ſ «so» — do not…\r\n\r\n \t\u00a0\u3000 ",
    "a\x00b\x07 c\u00add \u0085\u180e\ufffd▁e ▁",
    "<|endoftext|>the <|endoftext [MASK]x[mask]<s> the</s>the <s>",
    "a  <l>  b  <r>  <l> tide tides_tide tide. TIDE  <r>\n\nend <l",
    "the" * 33 + "t " + "the" * 33 + "th",
]

LLAMA3_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def trained(
    splitter: pre.PreTokenizer, special: list[str], alphabet: list[str], size: int
) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = splitter
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    return tokenizer


def byte_level(splitter: pre.PreTokenizer, alphabet: list[str]) -> Tokenizer:
    tokenizer = trained(splitter, ["<|endoftext|>"], alphabet, len(alphabet) + 80)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def split_bytes(words: str) -> pre.PreTokenizer:
    spell = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return pre.Sequence([pre.Split(Regex(words), "isolated"), spell])


def described(tokenizer: Tokenizer) -> Json:
    return dict(json.loads(tokenizer.to_str()))


def llama3() -> Json:
    tokenizer = byte_level(split_bytes(LLAMA3_WORDS), pre.ByteLevel.alphabet())
    first = processors.TemplateProcessing("<|endoftext|> $A", special_tokens=[("<|endoftext|>", 0)])
    tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), first])
    root = described(tokenizer)
    root["model"]["ignore_merges"] = True
    root["model"]["vocab"]["Ġseaside"] = len(root["model"]["vocab"])  # No merge leads to it.
    return root


def mistral() -> Json:
    # Trained on whole lines, it has tokens that span words.
    splitter = pre.Metaspace(prepend_scheme="first", split=False)
    tokenizer = trained(splitter, ["<unk>", "<s>", "</s>"], [], 140)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    root = described(tokenizer)
    model = root["model"]
    # A case takes away the last one, without which emoji are unknown.
    for byte in sorted(range(256), key=lambda byte: byte == 0xF0):
        model["vocab"][f"<0x{byte:02X}>"] = len(model["vocab"])
    model.update(unk_token="<unk>", byte_fallback=True, fuse_unk=True)
    model["merges"] = [" ".join(pair) for pair in model["merges"]]
    return root


def bert() -> Json:
    letters = sorted(set("".join(CORPUS) + "abcdefghijklmnopqrstuvwxyzοδσ") - set(" \r\n"))
    words = ["the", "The", "tide", "went", "cafe", "café", "keep", "##er", "##the", "##ide", "do"]
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *words]
    tokens += [f"##{letter}" for letter in letters]
    tokenizer = Tokenizer(models.WordPiece({token: i for i, token in enumerate(tokens)}))
    tokenizer.add_special_tokens(tokens[:5])
    tokenizer.normalizer = normalizers.BertNormalizer()
    tokenizer.pre_tokenizer = pre.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.decoder = decoders.WordPiece()
    return described(tokenizer)


def make_bases() -> dict[str, Json]:
    alphabet = pre.ByteLevel.alphabet()
    words = pre.ByteLevel(add_prefix_space=False)
    qwen = byte_level(split_bytes(LLAMA3_WORDS.replace("{1,3}", "")), alphabet)
    qwen.normalizer = normalizers.NFC()
    digits = pre.Sequence([pre.Digits(individual_digits=True), words])
    return {
        "gpt2": described(byte_level(words, alphabet)),
        "smollm2": described(byte_level(digits, [c for c in alphabet if c not in "Āćð"])),
        "llama3": llama3(),
        "qwen": described(qwen),
        "mistral": mistral(),
        "bert": bert(),
    }


def added(content: str, **flags: bool) -> Json:
    names = ["single_word", "lstrip", "rstrip", "normalized", "special"]
    return {"content": content, **dict.fromkeys(names, False), **flags}


def with_added(root: Json) -> Json:
    """The change that gives a tokenizer added tokens of every kind."""
    tokens = [
        added("<l>", lstrip=True),
        added("<r>", rstrip=True, special=True),
        added("tide", single_word=True, normalized=True),
        added("\n\n"),
        added("<|end"),
    ]
    vocabulary = dict(root["model"]["vocab"])
    for token in tokens:
        token["id"] = vocabulary.setdefault(token["content"], len(vocabulary))
    return {"added_tokens": root["added_tokens"] + tokens}


def make_cases(bases: dict[str, Json]) -> list[Json]:
    """`patch` is a JSON merge patch of tokenizer.json. With `older`, that file is left out."""
    replace = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
    prepend = {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace]}
    tinyllama = {"normalizer": prepend, "pre_tokenizer": None}
    metaspace = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "always", "split": True}
    folded = {"type": "Sequence", "normalizers": [{"type": "NFKC"}, {"type": "Lowercase"}]}
    patches: list[tuple[str, Json]] = [(name, {}) for name in bases]
    patches += [(name, with_added(bases[name])) for name in ("gpt2", "mistral", "bert")]
    patches += [
        ("mistral", tinyllama),
        ("mistral", tinyllama | with_added(bases["mistral"])),
        ("mistral", {"pre_tokenizer": metaspace, "decoder": metaspace}),
        ("mistral", {"pre_tokenizer": {"prepend_scheme": "never"}, "decoder": None}),
        ("mistral", {"model": {"vocab": {"<0xF0>": None}}}),
        ("mistral", {"model": {"byte_fallback": False, "fuse_unk": False}}),
        ("gpt2", {"normalizer": folded, "pre_tokenizer": {"add_prefix_space": True}}),
    ]
    for behavior in ("Removed", "Contiguous", "MergedWithPrevious", "MergedWithNext"):
        cut = {"type": "Split", "pattern": {"Regex": "[eh]"}, "behavior": behavior}
        patches.append(("mistral", {"pre_tokenizer": cut | {"invert": behavior == "Removed"}}))
    cases: list[Json] = [{"base": name, "patch": patch} for name, patch in patches]

    size = len(bases["gpt2"]["model"]["vocab"])
    classes = {"gpt2": "GPT2", "qwen": "Qwen2", "mistral": "Llama", "bert": "Bert"}
    configs: list[tuple[str, bool, Json]] = [
        ("gpt2", False, {"add_prefix_space": True, "add_bos_token": True}),
        ("gpt2", False, {"split_special_tokens": True}),
        ("gpt2", False, {"pad_token": "<l>", "additional_special_tokens": ["<r>"]}),
        ("gpt2", True, {"added_tokens_decoder": {size: added("<r>", rstrip=True)}}),
        ("gpt2", True, {"add_bos_token": True, "add_eos_token": True}),
        ("qwen", True, {}),
        ("mistral", False, {"legacy": True}),
        ("mistral", False, {"add_prefix_space": False}),
        ("bert", False, {"do_lower_case": False, "tokenize_chinese_chars": False}),
        ("bert", False, {"strip_accents": False}),
        ("bert", False, {"unk_token": "[PAD]", "cls_token": "[MASK]", "sep_token": "[SEP]"}),
        ("gpt2", False, {"tokenizer_class": "PreTrainedTokenizerFast", "add_prefix_space": True}),
        ("bert", True, {"do_lower_case": False, "strip_accents": True}),
    ]
    for name, older, config in configs:
        config.setdefault("tokenizer_class", f"{classes[name]}Tokenizer")
        cases.append({"base": name, "patch": {}, "older": older, "config": config})
    return cases


def patched(target: object, patch: object) -> object:
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    result.update({key: patched(result.get(key), value) for key, value in patch.items()})
    return {key: value for key, value in result.items() if value is not None}


def write_case(case: Json, folder: Path) -> None:
    shutil.copytree(FIXTURES / case["base"], folder, dirs_exist_ok=True)
    whole = folder / "tokenizer.json"
    whole.write_text(json.dumps(patched(json.loads(whole.read_bytes()), case["patch"])))
    if case.get("older"):
        whole.unlink()
    if "config" in case:
        (folder / "tokenizer_config.json").write_text(json.dumps(case["config"]))


def reference(case: Json, folder: Path) -> Tokenizer:
    if "config" in case:
        loaded: Any = transformers.AutoTokenizer.from_pretrained(folder)
        return loaded.backend_tokenizer
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def results(tokenizer: Tokenizer) -> Json:
    ids = [tokenizer.encode(text).ids for text in TEXTS]
    # Ids in any order split characters, as a model's can.
    size = tokenizer.get_vocab_size()
    mixed = ids[5] + ids[8] + ids[9] + random.Random(0).choices(range(size + 2), k=40)
    return {
        "size": size,
        "ids": ids,
        "bare": tokenizer.encode(TEXTS[2], add_special_tokens=False).ids,
        "mixed": mixed,
        "decoded": tokenizer.decode(mixed, skip_special_tokens=False),
        "skipped": tokenizer.decode(mixed, skip_special_tokens=True),
    }


def compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def main() -> None:
    shutil.rmtree(FIXTURES, ignore_errors=True)
    bases = make_bases()
    for name, root in bases.items():
        (FIXTURES / name).mkdir(parents=True)
        (FIXTURES / name / "tokenizer.json").write_text(compact(root) + "\n", encoding="utf-8")
        if name in ("gpt2", "qwen", "bert"):
            Tokenizer.from_str(compact(root)).model.save(str(FIXTURES / name))
    lines = []
    for case in make_cases(bases):
        with tempfile.TemporaryDirectory() as folder:
            write_case(case, Path(folder))
            lines.append(compact(case | results(reference(case, Path(folder)))))
    cases = ",\n".join(lines)
    expected = f'{{"texts":{json.dumps(TEXTS)},\n"cases":[\n{cases}\n]}}\n'
    (FIXTURES / "expected.json").write_text(expected, encoding="utf-8")


if __name__ == "__main__":
    main()
