import gzip

import pytest

from mocamp.errors import InputError
from mocamp.formats.text import MAX_LINE_BYTES, one_line, read_pairs, read_texts

CLEAN = ["a b", "", "Größe c"]


def read(tmp_path, content, name="text"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return list(read_texts(tmp_path / name, "source"))


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffa b\n\nGröße c\n",
        "a b\r\n\r\nGröße c\r\n",
        "a b\n\nGröße c",
        " a\tb \n\t\nGröße c\n",
        "a\u2028b\n\nGröße\x85c\n",
        "a\rb\n\nGröße\fc\n",
    ],
)
def test_files_as_people_save_them(tmp_path, content):
    assert read(tmp_path, content) == read(tmp_path, gzip.compress(content.encode()), "text.gz") == CLEAN


def test_whatever_a_model_writes_is_read_back_as_one_line(tmp_path):
    (line,) = read(tmp_path, one_line("".join(map(chr, range(0x3000)))) + "\n")
    assert line.splitlines() == [line]


def test_json_lines_keep_their_newlines(tmp_path):
    assert read(tmp_path, '\ufeff{"source": "a\\r\\nb\u2028c"}\r\n\n{"source": ""}', "x.jsonl") == ["a\nb c", ""]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("x", "a\nGröße\n".encode("latin-1"), "x line 2 is not UTF-8"),
        ("x", "ab\n".encode("utf-16"), "x line 1 is not UTF-8"),
        ("x", "ab\n".encode("utf-16-le"), "x line 1 holds U.0000"),
        ("x", "a\rb\rc\r", "CR alone"),
        ("x", "a\n" + "b" * (MAX_LINE_BYTES + 1), "x line 2 is longer"),
        ("x.gz", gzip.compress(b"a\n" * 99)[:-9], "damaged"),
        ("x.gz", "plain", "damaged"),
        ("x.jsonl", '{"source": "a"}\n{"sou', "line 2 is not a JSON object"),
        ("x.json", '[{"source": "a"}', "not one JSON array"),
        ("x.jsonl", '{"text": "a"}', "no field 'source'.*text"),
        ("x.jsonl", '{"source": null}', "must be a string"),
        ("x.jsonl", '{"source": "\\ud83d"}', "U.D83D"),
    ],
    ids=range(12),
)
def test_bad_files_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, content, name)


def test_unequal_files_give_both_counts(tmp_path):
    read(tmp_path, "a\n" * 1002, "en")
    read(tmp_path, "b\n" * 999, "de")
    with pytest.raises(InputError, match=r"de has 999 lines but .*en has 1,002"):
        list(read_pairs([tmp_path / "en", tmp_path / "de"], ["source", "target"]))
