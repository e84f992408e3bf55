"""Fetch a recipe's corpus into a folder: python download.py NAME FOLDER.

MIRROR=URL replaces the address of multi30k, samsum or en-zh, up to the file's name.
"""

import gzip
import hashlib
import io
import json
import os
import sys
import tempfile
import urllib.request
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

from mocamp.errors import InputError, first_line, import_extra
from mocamp.formats.atomic import new_folder

MULTI30K = "https://raw.githubusercontent.com/multi30k/dataset/a3d2e0d26b56f3846f66a952536ffed4e401d05a/data/task1/raw"
MULTI30K_SHA256 = {  # of the text, since gzip's bytes vary
    "train.en": "460a15fbd157e34a7a9957ee388c1ca247fe47af3ef25fb50442af6c274e0fc6",
    "train.de": "2c2b73fd2b548fbcde3a875e0a78d6ee94d498bfdee6bd3eae3945779e9ddf72",
    "val.en": "1f2a23d992769b5b3d209b0a10dd0b77c08cceb1f20dfb97ed0aafa49d107227",
    "val.de": "660e09eb7e1da2f856ea13ee5ad3cf6d36b3d5b0b733c857e94c5747a3dfc660",
    "test_2016_flickr.en": "399a4382932c1aadd3ceb9bef1008d388a64c76d4ae4e9d4728c6f4301cac182",
    "test_2016_flickr.de": "4be6b5b3236b79c25475c6bb829800a7ce559e9ba7a1f6c2394fe4d40be46d16",
}
SAMSUM = "https://arxiv.org/src/1911.12237v2/anc"
SAMSUM_SHA256 = "a97674c66726f66b98a08ca5e8868fb8af9d4843f2b05c4f839bc5cfe91e8899"
TATOEBA = "https://www.manythings.org/anki"  # it grows, so it has no checksum
# On the Hugging Face hub: arguments of `load_dataset`, and the source's and the target's field.
HUB = {
    **{
        f"{year}-{source}-{target}": ({"path": f"wmt/{year}", "name": f"{other}-en"}, source, target)
        for year, other in (("wmt14", "de"), ("wmt16", "ro"), ("wmt17", "zh"))
        for source, target in (("en", other), (other, "en"))
    },
    "cnndm": ({"path": "abisee/cnn_dailymail", "name": "3.0.0"}, "article", "highlights"),
    "xsum": ({"path": "EdinburghNLP/xsum"}, "document", "summary"),
    "gigaword": ({"path": "Harvard/gigaword", "revision": "refs/convert/parquet"}, "document", "summary"),
}


def fetch(base: str, name: str) -> bytes:
    url = f"{os.environ.get('MIRROR', base)}/{name}"
    try:
        with urllib.request.urlopen(urllib.request.Request(url, headers={"User-Agent": "mocamp"}), timeout=60) as reply:
            return reply.read()
    except OSError as error:
        raise InputError(f"cannot download {url} ({first_line(error)}); give the recipe a corpus folder") from None


def verify(name: str, content: bytes, expected: str) -> None:
    if hashlib.sha256(content).hexdigest() != expected:
        raise InputError(f"the download of {name} has the wrong checksum; try again, or give a corpus folder")


def write_pairs(path: Path, pairs: Iterable[tuple[str, str]]) -> None:
    with gzip.open(path, "wt", encoding="utf-8", compresslevel=3) as file:
        file.writelines(json.dumps({"source": source, "target": target}) + "\n" for source, target in pairs)


def multi30k(out: Path) -> None:
    for name, expected in MULTI30K_SHA256.items():
        content = fetch(MULTI30K, f"{name}.gz")
        verify(name, gzip.decompress(content), expected)
        (out / f"{name}.gz").write_bytes(content)


def samsum(out: Path) -> None:
    py7zr = import_extra("py7zr", "recipes")
    verify("corpus.7z", content := fetch(SAMSUM, "corpus.7z"), SAMSUM_SHA256)
    with tempfile.TemporaryDirectory() as scratch, py7zr.SevenZipFile(io.BytesIO(content)) as archive:
        archive.extractall(scratch)
        for split, name in (("train", "train"), ("valid", "val"), ("test", "test")):
            rows = json.loads(Path(scratch, f"{name}.json").read_text(encoding="utf-8"))
            write_pairs(out / f"{split}.jsonl.gz", ((row["dialogue"], row["summary"]) for row in rows))


def tatoeba(out: Path) -> None:
    """A hash of the English picks the split, so that no test sentence is also trained on."""
    table = zipfile.ZipFile(io.BytesIO(fetch(TATOEBA, "cmn-eng.zip"))).read("cmn.txt").decode()
    rows = [line.split("\t") for line in table.split("\n") if line]
    splits = [{0: "valid", 1: "test"}.get(zlib.crc32(row[0].encode()) % 25, "train") for row in rows]
    files = {"attribution.txt": [row[2] for row in rows]}
    for split, row in zip(splits, rows, strict=True):
        for language, text in zip(("en", "zh"), row, strict=False):
            files.setdefault(f"{split}.{language}", []).append(text)
    for name, lines in files.items():
        (out / f"{name}.gz").write_bytes(gzip.compress("".join(f"{line}\n" for line in lines).encode()))


def from_hub(name: str, out: Path) -> None:
    arguments, source, target = HUB[name]
    corpus = import_extra("datasets", "recipes").load_dataset(**arguments)
    for ours, theirs in (("train", "train"), ("valid", "validation"), ("test", "test")):
        rows = (row.get("translation", row) for row in corpus[theirs])
        write_pairs(out / f"{ours}.jsonl.gz", ((row[source], row[target]) for row in rows))


def download(name: str, folder: Path) -> None:
    with new_folder(folder, (), overwrite=False) as scratch:
        if name in HUB:
            from_hub(name, scratch)
        else:
            {"multi30k": multi30k, "samsum": samsum, "en-zh": tatoeba}[name](scratch)


if __name__ == "__main__":
    try:
        download(sys.argv[1], Path(sys.argv[2]))
    except InputError as error:
        sys.exit(f"mocamp: error: {error}")
