"""The four ids that open every fairseq dictionary."""

BOS, PAD, EOS, UNK = range(4)
SPECIAL_SYMBOLS = ("<s>", "<pad>", "</s>", "<unk>")
FIRST_WORD = UNK  # the ids before it only mark where a text begins and ends

BLANK = BOS  # an empty slot of an alignment model, which never writes <s>


def is_word[Ids](ids: Ids) -> Ids:
    """Say whether an id, or each id of a tensor, stands for text."""
    return ids >= FIRST_WORD  # type: ignore[operator,return-value]
