"""The words that translation papers counted before sacreBLEU: Moses's tokens, with or without split compounds."""

import re

from mocamp.errors import InputError, import_extra
from mocamp.metrics.language import subtags_of

MOSES_TOKENIZERS = ("moses", "moses-compound")
_INNER_HYPHEN = re.compile(r"(\S)-(\S)")


class MosesWords:
    """Splits a text as one of `MOSES_TOKENIZERS` does, and joins the words with spaces."""

    def __init__(self, name: str, language_tag: str | None) -> None:
        sacremoses = import_extra("sacremoses", "bpe")
        languages = sacremoses.NonbreakingPrefixes().available_langs  # from names and codes to codes
        language = languages.get(subtags_of(language_tag or "")[0])
        if language is None:
            raise InputError(
                f"the tokenizer {name} needs the references' language, which score and sweep take as --language; "
                f"it knows {', '.join(sorted(set(languages.values())))}"
            )
        self.tokenizer = sacremoses.MosesTokenizer(language)
        self.splits_compounds = name == "moses-compound"
        self.signature = f"{name}-{language}"

    def __call__(self, text: str) -> str:
        words: str = self.tokenizer.tokenize(text, escape=False, return_str=True)
        return split_compounds(words) if self.splits_compounds else words


def split_compounds(words: str) -> str:
    """Make a word of each hyphen inside a word, as fairseq's `compound_split_bleu.sh` does."""
    return _INNER_HYPHEN.sub(r"\1 ##AT##-##AT## \2", words)
