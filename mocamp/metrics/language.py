"""Enough language identification to choose a tokenizer."""

import re
from collections.abc import Sequence

HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
KANA = "\u3040-\u30fa\u30fc-\u30ff\uff66-\uff9f"
SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer have no spaces either
UNSPACED = ("ja", "th", "lo", "my", "km")
_ENGLISH_WORDS = re.compile(r"\b(?:the|and|of|to|with|that|for|his|she|they|from|have|has|at|is|are|on|it)\b")
_SAMPLE = 2000


def detect_language(texts: Sequence[str]) -> str:
    """`zh`, `ja`, `th` for the other unspaced scripts, `en` for English or plain ASCII, and otherwise `xx`."""
    text = " ".join(line[:2000] for line in texts[:: len(texts) // _SAMPLE + 1]).lower()
    letters = "".join(re.findall(r"[^\W\d_]+", text))
    foreign = re.sub("[a-z]+", "", letters)
    for language, script, share in (("ja", KANA, 0.1), ("zh", HAN, 0.2), ("th", SOUTHEAST_ASIAN, 0.2)):
        if len(re.findall(f"[{script}]", foreign)) > share * len(letters):
            return language
    # English keeps its few accented names, so look at its commonest words too.
    reads_english = len(foreign) < 0.1 * len(letters) and len(_ENGLISH_WORDS.findall(text)) > 0.08 * len(text.split())
    return "en" if reads_english or not foreign else "xx"
