"""Untidy sources and paragraphs give what their clean sentences give."""

import json
import shutil
import subprocess
import sys

import pytest
import sentencepiece

import mocamp as api
from mocamp.api.documents import join_translations, split_paragraph
from mocamp.commands.helpers.trace import format_trace
from mocamp.formats.folder import Folder
from mocamp.formats.tokenizers import SentencePiece, sentencepiece_symbols
from tests.runner import ROOT

STORED = ROOT / "tests/fixtures/format-1"
SENTENCES = ["The farmer sees a fox.", "A quick goat follows a farmer at night.", "The old dog greets the queen."]
PARAGRAPH = " ".join(SENTENCES)


@pytest.fixture(scope="module")
def model():
    return api.load(STORED / "model", device="cpu")


@pytest.mark.parametrize(
    ("language", "sentences"),
    [
        ("en", ["Dr. Smith paid $3.50 on Jan. 5. ", 'He said "Hi. You there?" ', "Then he left!"]),
        ("en", ['"One is here. ', "Two is here. ", 'Three is here." ', "(So is four.)"]),
        ("en", ["1. Go home.\n", "2. Eat.\n\n", "3. Sleep ... !"]),
        ("src", ["The dog runs. ", "Mr. Cat sleeps. ", "The bird sings."]),
        ("de_DE", ["Am 3. Mai kam er z.B. hier an. ", "Das ist gut. ", "Ja."]),
        ("de", ["der hund rennt . ", "die katze schläft ! ", "der vogel singt ."]),
        ("zh", ["今天天气很好。", "我们去公园吧！", "好吗？"]),
        ("zh", ["「今天天气很好。", "我们去公园吧！", "好吗？」"]),
        ("hi", ["यह है। ", "वह है। ", "ठीक है।"]),
    ],
)
def test_a_paragraph_is_split_and_joined_without_loss(language, sentences):
    text = "".join(sentences)
    assert split_paragraph(text, language) == sentences
    assert join_translations(sentences, [sentence.strip() for sentence in sentences]) == text


@pytest.mark.parametrize("text", ["", "A dog runs.", "A dog runs. A cat sleeps.", "Dr. A. B. Smith is in.", "1. 2. 3."])
def test_one_or_two_sentences_stay_whole(text):
    assert split_paragraph(text, "en") == [text]


def test_the_splitting_needs_no_torch_and_a_plain_sentence_needs_no_splitter():
    program = """
import runpy, sys
runpy.run_path("mocamp/api/documents.py")["split_paragraph"]("A well-fed dog, Rex, runs.", "en")
assert not {"torch", "sentencex"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)


def test_a_translator_gives_a_paragraph_what_it_gives_its_sentences(model):
    alone = model.results(SENTENCES, nbest=3, trace=True, passes=3)
    first, blank, joined = model.results([SENTENCES[0], "", PARAGRAPH], nbest=3, trace=True, passes=3)
    assert (first.text, blank.text) == (alone[0].text, "")
    for rank, candidate in enumerate(joined.candidates):
        assert candidate.text == " ".join(result.candidates[rank].text for result in alone)
    scores, best_scores = [one.score for one in joined.candidates], [one.candidates[0].score for one in alone]
    assert len(scores) == 3 and scores == sorted(scores, reverse=True)
    assert min(best_scores) < scores[0] < max(best_scores)
    last_pass = format_trace(joined.candidates[0].passes, "▁", False).splitlines()[-1]
    assert last_pass.replace("[", "").replace("]", "") == f"pass 3  {joined.text}"


def test_a_note_names_its_sentence(model):
    (result,) = model.results([f"{PARAGRAPH} The {'old ' * 1100}dog runs."], passes=1, lengths=1, max_len_b=30)
    assert any(note.startswith("sentence 4: the input has") for note in result.notes)


def test_a_summarizer_reads_a_paragraph_whole(model, tmp_path):
    path = shutil.copytree(STORED / "model", tmp_path / "model")
    settings = json.loads((path / "mocamp.json").read_text())
    (path / "mocamp.json").write_text(json.dumps({**settings, "split_sentences": False}))
    (whole,) = api.load(path, device="cpu").generate([PARAGRAPH])
    assert whole != model.generate([PARAGRAPH])[0]


@pytest.mark.parametrize(
    ("languages", "splits"),
    [("en de", True), ("pt_BR zho_Hans", True), ("src tgt", False), ("doc sum", False), ("en_long en_short", False)],
)
def test_a_folder_that_does_not_say_is_judged_by_its_languages(languages, splits):
    source, target = languages.split()
    assert Folder(path=STORED, source_lang=source, target_lang=target).splits_sentences == splits


def test_odd_spaces_change_no_output(model):
    untidy = PARAGRAPH.replace(". A", ".\xa0A").replace("a fox", "a  fox").replace("old ", "old\u3000")
    assert model.generate([untidy, "the\u202fdog  sees a cat"]) == model.generate([PARAGRAPH, "the dog sees a cat"])


def test_only_sources_are_normalized():
    folder, untidy = Folder.open(STORED / "data"), "Ma\u0308dchen\xa0 ①\nﬁ"
    assert folder.source.decode(folder.source.encode([untidy])[0]) == "Mädchen ①\nﬁ"
    assert folder.target.decode(folder.target.encode([untidy])[0]) == untidy


def test_an_imported_tokenizer_keeps_its_rules(tmp_path):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES),
        model_prefix=tmp_path / "theirs",
        vocab_size=290,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    path = tmp_path / "theirs.model"
    symbols = ["<s>", "<pad>", "</s>", "<unk>", *sentencepiece_symbols(sentencepiece.SentencePieceProcessor(str(path)))]
    tokenizer = SentencePiece(symbols, path).for_sources()
    assert tokenizer.decode(tokenizer.encode(["a\xa0 fox"])[0]) == "a\xa0 fox"
