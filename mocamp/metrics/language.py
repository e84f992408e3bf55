"""Enough language identification to choose a tokenizer."""

import re
import unicodedata
from collections.abc import Sequence

# Ranges of characters, for use inside a regular expression's brackets.
HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U0003134f"
KANA = "\u3040-\u30fa\u30fc-\u30ff\uff66-\uff9f"
HANGUL = "\uac00-\ud7a3"
SOUTHEAST_ASIAN = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff"  # Thai, Lao, Burmese and Khmer

UNSPACED = ("ja", "th", "lo", "my", "km")  # like Chinese, these are written without spaces between words
OTHER = "xx"  # a language that no metric treats specially

# The languages that some metric treats specially, with their other ISO 639 codes, their names and common slips.
_OTHER_NAMES = {
    "en": ("eng", "english"),
    "zh": ("zho", "chi", "cmn", "yue", "wuu", "lzh", "cn", "chinese", "mandarin", "cantonese"),
    "ja": ("jpn", "jp", "japanese"),
    "ko": ("kor", "korean"),
    "th": ("tha", "thai"),
    "lo": ("lao",),
    "my": ("mya", "bur", "burmese"),
    "km": ("khm", "khmer"),
}
# ISO 15924's codes for the unspaced scripts, each with a language that is split in the right way.
_SCRIPTS = {
    "hans": "zh",
    "hant": "zh",
    "hani": "zh",
    "jpan": "ja",
    "thai": "th",
    "laoo": "lo",
    "mymr": "my",
    "khmr": "km",
}

_COMMON_ENGLISH_WORD = re.compile(r"\b(?:the|and|of|to|with|that|for|his|she|they|from|have|has|at|is|are|on|it)\b")
_SAMPLE_TEXTS, _SAMPLE_CHARACTERS = 2000, 2000


def subtags_of(tag: str) -> list[str]:
    """Split a tag such as `zh-CN` into its parts, in lower case. The first is the language."""
    return re.split("[-_.@]", tag.strip().lower())


def language_of_tag(tag: str) -> str:
    """Reduce a tag such as `EN`, `zh-CN`, `eng_Latn` or `ja_JP.UTF-8` to the code that the metrics go by."""
    language, *subtags = subtags_of(tag)
    for subtag in subtags:
        if subtag in _SCRIPTS:
            return _SCRIPTS[subtag]
    for code, other_names in _OTHER_NAMES.items():
        if language == code or language in other_names:
            is_romanized = code != "en" and "latn" in subtags
            return OTHER if is_romanized else code
    return OTHER


def detect_language(texts: Sequence[str]) -> str:
    """Guess the language from a sample of the texts.

    The answer is `zh`, `ja`, `ko`, `th` for the other unspaced scripts, `en` for English or plain ASCII, or `OTHER`.
    """
    stride = len(texts) // _SAMPLE_TEXTS + 1
    openings = (unicodedata.normalize("NFC", text)[:_SAMPLE_CHARACTERS] for text in texts[::stride])
    sample = " ".join(openings).lower()
    letters = "".join(re.findall(r"[^\W\d_]+", sample))
    non_ascii = re.sub("[a-z]+", "", letters)
    if not non_ascii:
        return "en"
    # Japanese and Korean come first, because they may be written partly in Han characters.
    scripts = (("ja", KANA, 0.1), ("ko", HANGUL, 0.2), ("zh", HAN, 0.2), ("th", SOUTHEAST_ASIAN, 0.2))
    for language, script, least_share in scripts:
        if len(re.findall(f"[{script}]", non_ascii)) > least_share * len(letters):
            return language
    # English keeps a few accented names, so look for its commonest words too.
    has_few_accents = len(non_ascii) < 0.1 * len(letters)
    has_english_words = len(_COMMON_ENGLISH_WORD.findall(sample)) > 0.08 * len(sample.split())
    return "en" if has_few_accents and has_english_words else OTHER
