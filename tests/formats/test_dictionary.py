import pytest
from fairseq.data import Dictionary

from mocamp.errors import InputError
from mocamp.formats.dictionary import read_dictionary, write_dictionary


def test_a_dictionary_is_read_and_written_as_fairseq_reads_it(tmp_path):
    given, copy = tmp_path / "given.txt", tmp_path / "copy.txt"
    given.write_text("a -1\nb +2\n\xa0 0\n<unk> 0 #fairseq:overwrite\na 3 #fairseq:overwrite\n", encoding="utf-8")
    write_dictionary(copy, read_dictionary(given))
    assert read_dictionary(given) == Dictionary.load(str(given)).symbols == Dictionary.load(str(copy)).symbols


def test_a_count_is_any_number(tmp_path):
    (tmp_path / "dict.txt").write_text("a -3.25\nb 1e-3\n")
    assert read_dictionary(tmp_path / "dict.txt")[4:] == ["a", "b"]
    (tmp_path / "dict.txt").write_text("a 1\nb many\n")
    with pytest.raises(InputError, match="line 2 is not a symbol and a count"):
        read_dictionary(tmp_path / "dict.txt")
