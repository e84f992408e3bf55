"""One corpus, in every format that people keep it in."""

import bz2
import json
import lzma

import pytest

from mocamp.errors import InputError
from mocamp.formats.readers.base import MAX_LINE_BYTES, Field
from mocamp.formats.text import read_pairs, read_texts

PAIRS = [['"Hi," he said; R&D', "Größe"], ["b, c", "d"]]
RECORDS = [{"source": source, "target": target} for source, target in PAIRS]
NESTED = "".join(json.dumps({"translation": {"en": en, "de": de}}) + "\n" for en, de in PAIRS)
TSV = '"Hi," he said; R&D\tGröße\nb, c\td\n'
TMX = """<?xml version="1.0"?><tmx version="1.4"><header srclang="en-US"/><body>
<tu><tuv xml:lang="en-US"><seg>"Hi," <bpt i="1">&lt;b&gt;</bpt>he<ept i="1">&lt;/b&gt;</ept> said; R&amp;D</seg></tuv>
    <tuv xml:lang="DE-DE"><note>no text</note><seg><hi>Größe</hi></seg></tuv></tu>
<tu><tuv xml:lang="DE-DE"><seg>d</seg></tuv><tuv xml:lang="en-US"><seg>b, c</seg></tuv></tu>
</body></tmx>"""
WMT = """<dataset id="news"><collection><doc id="1">
<src lang="en"><p><seg id="1">"Hi," he said; R&amp;D</seg><seg id="2">b, c</seg></p></src>
<ref lang="de" translator="A"><p><seg id="2">d</seg><seg id="1">Größe</seg></p></ref>
</doc><doc id="2" testsuite="x"><src lang="en"><seg id="1">no reference</seg></src></doc></collection></dataset>"""
TWO_REFERENCES = WMT.replace("</ref>", '</ref><ref translator="B"><seg id="1">x</seg><seg id="2">y</seg></ref>')
DEFAULTS = ("source", "target")


def fields(*names):
    return [Field(name, "field") for name in names]


def columns(*names):
    return [Field(name, "column") for name in names]


def saved(folder, name, content):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


CORPORA = {
    "a.json": (json.dumps(RECORDS, indent=2), DEFAULTS),
    "array": (json.dumps(RECORDS), DEFAULTS),
    "records.txt": ("\n".join(map(json.dumps, RECORDS)), DEFAULTS),
    "nested.tsv": (NESTED, fields("translation.en", "translation.de")),
    "nested.jsonl.xz": (lzma.compress(NESTED.encode()), fields("translation.en", "translation.de")),
    "a.tsv.bz2": (bz2.compress(TSV.encode()), columns("1", "2")),
    "table.txt": (TSV + "\t\n\n", columns("1", "2")),
    "header.tsv": ("\ufeffSource\tTarget\r\n" + TSV.replace("\n", "\r\n"), DEFAULTS),
    "pandas.tsv": ('en\tde\n"""Hi,"" he said; R&D"\tGröße\nb, c\td\n', fields("en", "de")),
    "quoted.tsv": ('"en"\t"de"\n"""Hi,"" he said; R&D"\t"Größe"\n"b, c"\t"d"\n', columns("en", "de")),
    "a.csv": ('de,id,en\nGröße,1,"""Hi,"" he said; R&D"\nd,2,"b, c"\n', columns("en", "de")),
    "semicolons.csv": ('"""Hi,"" he said; R&D";Größe\nb, c;d\n', columns("1", "2")),
    "unnamed": ('source,target\n"""Hi,"" he said; R&D",Größe\n"b, c",d\n', DEFAULTS),
    "a.tmx": (TMX, DEFAULTS),
    "utf16.tmx": (TMX.encode("utf-16"), fields("en", "de")),
    "a.xml": (WMT, DEFAULTS),
    "references": (TWO_REFERENCES, fields("en", "A")),
}


@pytest.mark.parametrize("name", CORPORA)
def test_every_format_gives_the_same_pairs(tmp_path, name):
    content, chosen = CORPORA[name]
    assert list(read_pairs([saved(tmp_path, name, content)], chosen)) == PAIRS


def test_a_translation_memory_serves_either_direction(tmp_path):
    path = saved(tmp_path, "a.tmx", TMX)
    assert list(read_texts(path, Field("source", language="de"))) == ["Größe", "d"]
    with pytest.raises(InputError, match="DE-DE for both sides"):
        list(read_pairs([path], [Field("source", language="de"), Field("target")]))


def test_wmts_older_files_hold_one_side(tmp_path):
    segments = '<doc docid="1">\n<p>\n<seg id="1">R&D &amp; co</seg>\n<seg id="2"></seg>\n</p>\n</doc>\n'
    sgml = f'<refset setid="news">\n{segments}</refset>\n'
    xml = f'<?xml version="1.0"?><mteval>{sgml.replace("R&D", "R&amp;D")}</mteval>'
    for name, content in (("ref.de.sgm", sgml), ("ref.de.xml", xml)):
        assert list(read_texts(saved(tmp_path, name, content), "target")) == ["R&D & co", ""]


def test_an_array_may_be_longer_than_a_line_or_hold_strings(tmp_path):
    texts = ["a" * (MAX_LINE_BYTES // 2)] * 3
    assert list(read_texts(saved(tmp_path, "a.json", json.dumps(texts)), "text")) == texts


@pytest.mark.parametrize(
    "first", ["[Music] plays", "{name} is here", "<b>Bold</b>", '["No," he said.]', "a\tb", "Hi, to"]
)
def test_prose_that_resembles_a_format_stays_prose(tmp_path, first):
    assert list(read_texts(saved(tmp_path, "a.en", f"{first}\nc\n"), "source")) == [first.replace("\t", " "), "c"]


@pytest.mark.parametrize(
    ("name", "content", "field", "message"),
    [
        ("a.tsv", TSV, "target", "no column 'target'.* from 1 to 2"),
        ("pasted", TSV, "target", "2 columns divided by tabs"),
        ("a.tsv", "en\tde\n" + TSV, Field("2", "column"), "looks like a header"),
        ("a.tsv", TSV + "x\ty\tz\n", Field("2", "column"), "row 3 has 3 columns"),
        ("a.tsv", TSV, Field("0", "column"), "no column '0'"),
        ("a.csv", "target,target\na,b\n", "target", "more than one column"),
        ("a.csv", 'id,target\n1,"a\n2,b\n', "target", "row 2 is not valid CSV"),
        ("a.txt", "plain\n", Field("text", "field"), "line 1 is not a JSON object"),
        ("a.jsonl", NESTED, "target", "translation.de"),
        ("a.tmx", TMX, Field("fr", "field"), "no 'fr'.*en-US"),
        ("a.tmx", TMX[:-9], "target", "not well-formed"),
        ("a.xml", TWO_REFERENCES, "target", "more than one 'target'.*'A', 'B'"),
        ("a.xml", WMT, Field("source", language="de"), "no 'de source'"),
        ("a.xml", "<html><p>text</p></html>", "target", "no segments"),
        ("a.xz", "plain", "target", "damaged"),
        ("a.bz2", "plain", "target", "damaged"),
    ],
    ids=range(16),
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, name, content, field, message):
    with pytest.raises(InputError, match=message):
        list(read_texts(saved(tmp_path, name, content), field))


@pytest.mark.parametrize("endings", [("\n \n", ""), ("", "\n"), ("\n", "\n\n\n")])
def test_trailing_blank_lines_change_nothing(tmp_path, endings):
    paths = [saved(tmp_path, "en", "a\n\nb\nc\n" + endings[0]), saved(tmp_path, "de", "x\n\ny\n\n" + endings[1])]
    assert list(map(list, read_pairs(paths, DEFAULTS))) == [["a", "x"], ["", ""], ["b", "y"], ["c", ""]]


def test_a_text_after_blank_lines_is_not_dropped(tmp_path):
    with pytest.raises(InputError, match=r"de has 3 lines but .*en has 1"):
        list(read_pairs([saved(tmp_path, "en", "a\n"), saved(tmp_path, "de", "x\n\ny\n\n")], DEFAULTS))
