import pytest

from mocamp.errors import InputError
from mocamp.formats.agreement import check_dictionaries, check_direction


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (("en", "de"), ("de", "en")),
        (("en", "de"), ("en", "fr")),
        (("en_US", "de"), ("de", "en")),
        (("src", "tgt"), ("tgt", "src")),
        (("pt_BR", "pt_PT"), ("pt_PT", "pt_BR")),
        (("de", None), ("en", "de")),
        ((None, "en"), ("en", "de")),
    ],
)
def test_another_direction_is_refused(first, second):
    with pytest.raises(InputError, match=r"the model is .* but the data is .* same direction"):
        check_direction("the model", first, "the data", second)


@pytest.mark.parametrize("first", [("en", "de"), ("en_US", "de"), ("src", "tgt"), ("en", None), (None, None)])
def test_the_same_or_an_unknown_direction_passes(first):
    check_direction("the model", first, "the data", ("en", "de"))


def test_dictionaries_must_be_equal_where_both_are_known():
    check_dictionaries("the model", (1, 2), "the data", [1, 2])
    check_dictionaries("the model", None, "the data", [1, 2])
    with pytest.raises(InputError, match="another dictionary"):
        check_dictionaries("the model", [2, 1], "the data", [1, 2])
