"""Compares the ids that `troupe data` shows with those of AutoTokenizer, for real tokenizers.

Downloads the models' tokenizers by their hub names. The multilingual sample is model-written.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer

# transformers 5 drops a step of its tokenizer.json, so the `tokenizers` library is its reference.
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
LANGUAGE_MODELS = [SMOLLM2, "openai-community/gpt2", "HuggingFaceTB/SmolLM3-3B"]
LANGUAGE_MODELS += ["ibm-granite/granite-3.3-2b-instruct", "allenai/OLMo-2-0425-1B-Instruct"]
CLASSIFIERS = [f"google-bert/bert-base-{name}" for name in ("uncased", "cased", "multilingual-cased")]
CLASSIFIERS += ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base", "answerdotai/ModernBERT-base"]

# Each model has at least this many positions. Longer texts are cut, on both sides of the comparison.
MAX_LENGTH = 512

SENTENCES = [
    "The night ferry doesn't sail before 11:45 p.m.; we'll pay $1,250.75 (or \u20ac1.100,00) for two cabins.",
    "Le bac de nuit ne part qu'après minuit, et l'équipage déjeune déjà sur le pont. « Où est Noël ? »",
    "Die Nachtfähre legt spät ab; auf der Straße davor grüßt der müde Kapitän die Fahrgäste.",
    "¿Cuándo zarpa el último barco? ¡Mañana, señora, después del almuerzo!",
    "A última embarcação não sairá até que o capitão veja a previsão.",
    "Nocny prom odpływa późno, więc załoga ćwiczy na pokładzie. Příští loď už čeká v přístavu.",
    "İstanbul'dan kalkan gece vapuru \u0131ş\u0131klar\u0131n\u0131 söndürdü.",
    "Chuyến phà đêm rời bến lúc mười một giờ, mọi người đều đã ngủ.",
    "Ночной паром отходит поздно, и ещё никто не спит. Їхній човен уже чекає.",
    "Το νυχτερινό πλοίο φεύγει αργά. ΦΑΡΟΣ ΚΑΙ ΛΙΜΕΝΑΣ.",
    "تغادر العَبّارة الليلية متأخرة، فهل وصل الركاب؟ عددهم ٢٣٤.",
    "המעבורת יוצאת מאוחר בלילה, וְהַיָּם שקט.",
    "रात की नाव देर से चलती है, इसलिए यात्री ज़्यादा इंतज़ार करते हैं।",
    "রাতের নৌকা দেরিতে ছাড়ে। இரவுப் படகு தாமதமாகப் புறப்படும்.",
    "เรือข้ามฟากเที่ยวดึกออกช้ากว่ากำหนด",
    "夜班渡轮十一点才开\uff0c乘客们都在码头等候。臺灣的港口也一樣。",
    "夜のフェリーは遅れて出航します。デッキでコーヒーをどうぞ\uff01 ｶﾞｲﾄﾞ付き",
    "밤 배는 늦게 떠납니다. 승객 120명이 부두에서 기다렸습니다.",
    "ღამის ბორანი გვიან გადის. የሌሊቱ ጀልባ ዘግይቶ ይነሳል።",
    "All aboard 🚢! 👩\u200d👩\u200d👧 🇵🇹 👍🏽 \u2764\ufe0f ½ x² \ufb01ne \u2167 ∑ 𠮷",
    "def fare(age):\r\n\tif age <= 12:\n\t\treturn 0   # free\n\n\n    return age**2 // 7",
    "  no\u00a0break\u3000wide\u200bzero\u00adsoft\u2028line\x0bcontrol\x7f\ufffd  ",
    "[CLS] [MASK] [mask] <|endoftext|> <|im_start|>user<|im_end|> ##ing " + "o" * 120,
    "<s>a <mask> b<mask></s> <unk><pad> <think>|||IP_ADDRESS|||<|end_of_text|> 111-----1111 ....... hhhhhh",
]


def multilingual_sample() -> list[str]:
    """Each sentence as written, in upper case, decomposed, and run into the next."""
    joined = [first + second for first, second in zip(SENTENCES, SENTENCES[1:] + SENTENCES[:1], strict=True)]
    decomposed = [unicodedata.normalize("NFD", sentence) for sentence in SENTENCES]
    return [*SENTENCES, *(sentence.upper() for sentence in SENTENCES), *decomposed, *joined]


def character_sample() -> list[str]:
    """Each character below U+10000, alone and where it may share a grapheme with one that is replaced."""
    characters = [chr(code) for code in range(1, 0x10000) if not 0xD800 <= code < 0xE000]
    words = [f"{character} \u00aa{character} {character}\u00aa" for character in characters]
    return [" ".join(["a", *words[start : start + 24]]) for start in range(0, len(words), 24)]


def problems(path: Path) -> list[str]:
    """Questions and answers are rows of their own, so that they fit MAX_LENGTH."""
    rows = [json.loads(line) for line in path.read_text(encoding="utf-8").split("\n") if line.strip()]
    return [row[column] for row in rows for column in ("question", "answer")]


def shown_rows(troupe: Path, model: str, texts: list[str]) -> list[dict[str, Any]]:
    rows = [
        {"text": text, "label": index % 2} if model in CLASSIFIERS else {"text": text}
        for index, text in enumerate(texts)
    ]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.jsonl"
        path.write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
        command = [str(troupe), "data", "--json", "--rows", "all", "--max_length", str(MAX_LENGTH)]
        command += ["--model_name_or_path", model, "--dataset_name", str(path)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"troupe data failed for {model}:\n{result.stderr}")
    shown: list[dict[str, Any]] = json.loads(result.stdout)["rows"]
    return shown


def compare(troupe: Path, model: str, auto: Any, name: str, texts: list[str]) -> bool:
    is_rebuilt = model == SMOLLM2
    tokenizer = (
        Tokenizer.from_file(hf_hub_download(model, "tokenizer.json"))
        if is_rebuilt
        else auto.backend_tokenizer
    )
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_LENGTH)
    end = "" if model in CLASSIFIERS else auto.eos_token
    expected = tokenizer.encode_batch([text.removesuffix(end) + end for text in texts])
    found = [row["input_ids"] for row in shown_rows(troupe, model, texts)]
    if len(found) != len(texts):
        print(f"{model}, {name}: troupe shows {len(found)} rows of {len(texts)}")
        return False
    wrong = [index for index, ids in enumerate(found) if ids != expected[index].ids]
    tokens = sum(len(encoding.ids) for encoding in expected)
    cut = sum(bool(encoding.overflowing) for encoding in expected)
    print(f"{model}, {name}: {len(texts)} texts, {tokens} tokens, {cut} cut, {len(wrong)} differ")
    for index in wrong[:3]:
        print(f"  {texts[index]!r}\n    troupe:     {found[index]}\n    reference:  {expected[index].ids}")
    return not wrong


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--troupe", type=Path, required=True, help="the program to check")
    parser.add_argument("--data", type=Path, help="JSON Lines with `question` and `answer`, such as GSM8K")
    models = LANGUAGE_MODELS + CLASSIFIERS
    parser.add_argument("--models", nargs="+", choices=models, default=models, help="which to check")
    arguments = parser.parse_args()
    samples = {"multilingual sample": multilingual_sample(), "characters": character_sample()}
    if arguments.data:
        samples[arguments.data.name] = problems(arguments.data)
    results = []
    for model in arguments.models:
        auto = AutoTokenizer.from_pretrained(model)
        results += [compare(arguments.troupe.absolute(), model, auto, *item) for item in samples.items()]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
