import gzip
import json
import random
import unicodedata

import pytest
import sacrebleu
from rouge_score.rouge_scorer import RougeScorer
from sacrebleu.significance import PairedTest

from mocamp.errors import InputError
from mocamp.metrics import MetricOptions, build_metric
from mocamp.metrics.base import ROUGE_KINDS
from mocamp.metrics.bootstrap import paired_bootstrap
from mocamp.metrics.language import detect_language
from mocamp.metrics.rouge import MAX_WORDS, split_sentences
from tests.helpers import write_lines
from tests.metrics.one_source import judge, statistics
from tests.runner import mocamp

STOCK_ROUGE = RougeScorer(ROUGE_KINDS, use_stemmer=True)


def stock_rouge(hypothesis, references):
    hypothesis, *references = ("\n".join(split_sentences(text)) for text in (hypothesis, *references))
    scores = STOCK_ROUGE.score_multi(references, hypothesis)
    return [100 * scores[kind].fmeasure for kind in ROUGE_KINDS]


def random_text(draws):
    words = ["the", "Cats", "cat", "running", "runs", "a", "naïve", "3.5", "it's", "dog.", "dog!", "\n", "--"]
    return " ".join(draws.choices(words, k=draws.choice([0, 1, 5, 30, 90])))


def test_english_rouge_is_rouge_scores():
    draws, metric = random.Random(0), build_metric("rouge", [], MetricOptions(language="en"))
    for _ in range(200):
        hypothesis, references = random_text(draws), [random_text(draws) for _ in range(draws.randint(1, 3))]
        assert statistics(metric, [hypothesis], references)[0][1:] == pytest.approx(stock_rouge(hypothesis, references))


def test_lsum_chooses_among_equal_subsequences_as_rouge_score_does():
    draws, metric = random.Random(0), build_metric("rouge", [], MetricOptions(language="en"))
    for _ in range(300):
        hypothesis, reference = (" ".join(draws.choices(words, k=draws.randint(1, 25))) for words in ("abx\n", "aby\n"))
        (row,) = statistics(metric, [hypothesis], [reference])
        assert row[1:] == pytest.approx(stock_rouge(hypothesis, [reference]))


def test_sentence_bleu_and_chrf_are_sacrebleus():
    draws = random.Random(0)
    for name, stock in (("bleu", sacrebleu.sentence_bleu), ("chrf", sacrebleu.sentence_chrf)):
        reference, *hypotheses = ["the cat runs", *(random_text(draws) for _ in range(30))]
        expected = [stock(text, [reference]).score for text in hypotheses]
        assert judge(build_metric(name, [reference]), hypotheses, reference) == expected


@pytest.mark.parametrize("name", ["rouge", "bleu", "chrf"])
@pytest.mark.parametrize(
    ("language", "reference", "near", "far"),
    [
        ("zh", "我今天想去公园散步。", "我明天想去公园散步。", "他们在家里看书。"),
        ("ja", "今日は公園を散歩したいです。", "明日は公園を散歩したいです。", "彼らは家で本を読む。"),
        ("th", "วันนี้ฉันอยากไปเดินเล่น", "พรุ่งนี้ฉันอยากไปเดินเล่น", "เขาอ่านหนังสือ"),
        ("xx", "Кошка спит на тёплом окне", "Кошка спит на холодном окне", "Собака бежит по полю"),
        ("xx", "बिल्ली गरम खिड़की पर सोती है", "बिल्ली ठंडी खिड़की पर सोती है", "कुत्ता दौड़ता है"),
        ("xx", "Die Bären sind schön müde", "Die Bären sind schün müde", "Ein Hund bellt"),
    ],
)
def test_every_script_ranks(name, language, reference, near, far):
    assert detect_language([reference]) == language
    same, close, distant = judge(build_metric(name, [reference]), [reference, near, far], reference)
    assert same == pytest.approx(100) and same > close > distant


def test_english_with_an_accented_name_is_english():
    assert detect_language(["Beyoncé sang at the café on Monday."]) == "en"


@pytest.mark.parametrize(
    ("tags", "tokenizer", "stemmer"),
    [
        ("en EN en-US en_GB.UTF-8 eng eng_Latn en_XX English", "13a", "porter"),
        ("zh ZH zh-CN zh_Hans zh-Hant-TW zho_Hans cmn yue nan_Hant Chinese", "zh", "no"),
        ("ja-JP ja_XX jpn_Jpan th_TH tha lao_Laoo my_MM khm shn_Mymr", "char", "no"),
        ("de de-CH deu_Latn enm zh-Latn-pinyin ms-MY", "13a", "no"),
    ],
)
def test_a_language_tag_acts_as_its_language(tags, tokenizer, stemmer, monkeypatch):
    monkeypatch.setattr("mocamp.metrics.sacre.is_installed", lambda name: False)
    for tag in tags.split():
        options = MetricOptions(language=tag)
        assert f"|tok:{tokenizer}|" in build_metric("bleu", [], options).signature(1), tag
        assert f"|stem:{stemmer}|" in build_metric("rouge", [], options).signature(1), tag


@pytest.mark.parametrize("name", ["bleu", "chrf", "rouge", "operator:eq"])
@pytest.mark.parametrize("text", ["Ein Mädchen läuft über die Brücke.", "소녀가 다리 위를 달린다"])
def test_canonically_equal_texts_score_alike_and_the_signature_says_so(name, text):
    decomposed = unicodedata.normalize("NFD", text)
    plain = build_metric(name, [text])
    perfect = judge(plain, [text], text)
    assert "norm" not in plain.signature(1)
    for hypothesis, reference in ((decomposed, text), (text, decomposed)):
        metric = build_metric(name, [reference])
        assert judge(metric, [hypothesis], reference) == perfect
        assert metric.signature(1) == plain.signature(1) + "|norm:nfc"


def test_rouge_scores_a_long_document_and_refuses_a_longer_one():
    sentences = [f"a{index} b{index} c{index} d{index}." for index in range(2500)]
    reference, backwards = " ".join(sentences), " ".join(reversed(sentences))
    metric = build_metric("rouge", [], MetricOptions(language="de"))
    assert statistics(metric, [backwards], [reference]) == [pytest.approx([1, 100, 100 * 7500 / 9999, 0.04, 100])]
    assert judge(metric, ["word " * MAX_WORDS], "other") == [0]
    with pytest.raises(InputError, match=r"up to 50,000 words.* has 50,001"):
        judge(metric, ["word " * (MAX_WORDS + 1)], "other")


def test_sentences():
    text = 'Mr. J. Doe paid 3.50 in the U.S. today. "Why?" she asked . He can\'t. 好。对'
    expected = ["Mr. J. Doe paid 3.50 in the U.S. today.", '"Why?"', "she asked .", "He can't.", "好。", "对"]
    assert [sentence.strip() for sentence in split_sentences(text)] == expected
    assert split_sentences("One. Two\nthree") == ["One. Two", "three"]


def test_the_bootstrap_tells_a_real_gain_from_noise():
    draws, metric = random.Random(0), build_metric("operator:eq", [])
    base = [[1, draws.random()] for _ in range(300)]
    better, shuffled = [[1, x + draws.gauss(0.05, 0.1)] for _, x in base], [[1, x + 1e-3] for _, x in base[::-1]]
    p_values = [paired_bootstrap(metric, system, base)["metric"] for system in (better, shuffled, base)]
    assert p_values[0] < 0.01 and p_values[1] > 0.3 and p_values[2] == 1


@pytest.mark.parametrize(("name", "stock"), [("bleu", sacrebleu.BLEU), ("chrf", sacrebleu.CHRF)])
def test_p_values_are_sacrebleus(name, stock):
    draws, words = random.Random(1), ["the", "a", "cat", "dog", "sees", "runs", "home"]
    references = [" ".join(draws.choices(words, k=12)) for _ in range(41)]

    def translate():
        return [" ".join(word for word in text.split() if draws.random() < 0.8) for text in references]

    systems = {"baseline": translate(), "system": translate()}
    test = PairedTest(list(systems.items()), {name: stock(references=[references])}, None, test_type="bs")
    _, (_, expected) = test()[1].values()

    metric = build_metric(name, references)
    baseline, system = (
        [statistics(metric, [text], [reference])[0] for text, reference in zip(texts, references, strict=True)]
        for texts in systems.values()
    )
    assert 0.01 < expected.p_value < 0.5
    assert paired_bootstrap(metric, system, baseline) == {name: expected.p_value}


def unscorable(hypothesis, reference):
    return float("nan")


def test_a_users_metric_must_exist_and_be_finite():
    with pytest.raises(InputError, match="cannot import"):
        build_metric("no_such_module:f", [])
    with pytest.raises(InputError, match="finite"):
        judge(build_metric(f"{__name__}:unscorable", []), ["a"], "a")


def test_score_equals_the_stock_tools_on_real_summaries(corpora, tmp_path):
    path = corpora / "cnndm-sample/test.jsonl.gz"
    rows = [json.loads(line) for line in gzip.decompress(path.read_bytes()).splitlines()]
    pairs = [(text, row["target"], row["targets"][1]) for row in rows for text in row["candidates"].values()]
    hypotheses, *references = ([" ".join(text.split()) for text in column] for column in zip(*pairs, strict=True))
    files = [write_lines(tmp_path / str(index), texts) for index, texts in enumerate([hypotheses, *references])]
    report = json.loads(mocamp("score --json --metric bleu chrf rouge --hyp", files[0], "--ref", *files[1:]).out)
    for name, stock in (("bleu", sacrebleu.BLEU(force=True)), ("chrf", sacrebleu.CHRF())):
        assert report[name] == stock.corpus_score(hypotheses, references).score
        assert report["signatures"][name] == str(stock.get_signature())
    each = [stock_rouge(text, others) for text, *others in zip(hypotheses, *references, strict=True)]
    expected = [sum(column) / len(each) for column in zip(*each, strict=True)]
    assert [report[kind] for kind in ROUGE_KINDS] == pytest.approx(expected, abs=1e-9)
