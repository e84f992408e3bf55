"""A tiny random model of each architecture, built and saved by Transformers, with its own kind of tokenizer."""

import io
import json
from dataclasses import dataclass, field

import sentencepiece
import torch
import transformers

from mocamp.commands.helpers.toy import toy_corpus
from mocamp.pretrained.importing import Choices
from mocamp.symbols import SPECIAL_SYMBOLS
from tests.helpers import scramble

CORPUS = toy_corpus(300, seed=2)
SOURCES, TARGETS = [pair.source for pair in CORPUS], [pair.targets[0] for pair in CORPUS]
PREFIX = "find a poet: "
SIZES = {
    **{
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in (("ffn_dim", 24), ("attention_heads", 2))
    },
    "d_model": 16,
    "encoder_layers": 2,
    "decoder_layers": 1,
    "max_position_embeddings": 512,
}
T5_SIZES = {
    "d_model": 16,
    "d_ff": 24,
    "d_kv": 4,
    "num_heads": 3,
    "num_layers": 2,
    "num_decoder_layers": 2,
    "relative_attention_num_buckets": 8,
    "relative_attention_max_distance": 12,
    "decoder_start_token_id": 0,
}


def trained_pieces(texts, size):
    """Train SentencePiece, and give its file and its ordinary pieces with their scores."""
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=file, vocab_size=size, hard_vocab_limit=False, minloglevel=2
    )
    processor = sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())
    pieces = [(processor.id_to_piece(index), processor.get_score(index)) for index in range(3, len(processor))]
    return file.getvalue(), pieces


SHARED_FILE, PIECES = trained_pieces([*SOURCES, *TARGETS, *[f"{PREFIX}."] * 30], 110)
WORDS = [piece for piece, _ in PIECES]


def unigram(*special):
    # mT5 and mBART have pieces with whitespace, which a dictionary's file cannot hold.
    return [*((token, 0.0) for token in special), *PIECES, ("\x85", -20.0)]


def numbered(tokens):
    return {token: index for index, token in enumerate(dict.fromkeys(tokens))}


def written(path, contents):
    path.write_bytes(contents if isinstance(contents, bytes) else json.dumps(contents).encode())
    return str(path)


def t5_tokenizer(scratch):
    vocabulary = [*unigram("<pad>", "</s>", "<unk>"), ("<extra_id_0>", 0.0)]
    return transformers.T5Tokenizer(vocab=vocabulary, extra_ids=1, clean_up_tokenization_spaces=True)


def pegasus_tokenizer(scratch):
    vocabulary = unigram("<pad>", "</s>", "<mask_1>", "<mask_2>", "<unk_2>", "<unk>")
    return transformers.PegasusTokenizer(vocab=vocabulary, offset=3)


def marian_tokenizer(scratch):
    (source, source_pieces), (target, target_pieces) = trained_pieces(SOURCES, 60), trained_pieces(TARGETS, 60)
    words = [piece for piece, _ in source_pieces + target_pieces]
    vocabulary = written(scratch / "v.json", numbered(["</s>", "<unk>", ">>fr<<", ">>de<<", *words, "<pad>"]))
    return transformers.MarianTokenizer(written(scratch / "s", source), written(scratch / "t", target), vocabulary)


def m2m_tokenizer(scratch):
    vocabulary = written(scratch / "v.json", numbered([*SPECIAL_SYMBOLS, *reversed(WORDS)]))
    languages = [f"__{code}__" for code in ("en", "ha", "is", "ja", "cs", "ru", "zh", "de")]
    model = written(scratch / "s", SHARED_FILE)
    return transformers.M2M100Tokenizer(vocabulary, model, language_codes="wmt21", extra_special_tokens=languages)


def nllb_tokenizer(scratch):
    merges = [("▁", "t"), ("h", "e"), ("▁t", "he"), ("▁", "a"), ("▁", "s")]
    tokens = [*SPECIAL_SYMBOLS, *"▁abcdefghijklmnopqrstuvwxyz", *map("".join, merges)]
    languages = ["deu_Latn", "eng_Latn", "fra_Latn"]
    return transformers.NllbTokenizer(vocab=numbered(tokens), merges=merges, extra_special_tokens=languages)


def bart_tokenizer(scratch):
    merges = [("Ġ", "t"), ("h", "e"), ("Ġt", "he"), ("Ġ", "a"), ("Ġ", "s")]
    tokens = [*SPECIAL_SYMBOLS, *"Ġabcdefghijklmnopqrstuvwxyz", *map("".join, merges), "<mask>"]
    return transformers.BartTokenizer(vocab=numbered(tokens), merges=merges)


@dataclass(kw_only=True)
class Tiny:
    """A model, what is chosen when it is imported, and how a caller of Transformers would choose the same."""

    model_type: str
    make_tokenizer: object
    config: dict
    generation: dict
    spare_rows: int = 0
    end_bias: float = 1.0
    choices: Choices = field(default_factory=Choices)
    opening: str = ""
    source_lang: str | None = None
    target_setting: tuple[str, str] | None = None  # a generation setting, and the token whose id it takes

    def settings_for(self, original):
        """Choose the languages in Transformers, and give the keywords for its `generate`."""
        if self.source_lang:
            original.tokenizer.src_lang = self.source_lang
        if self.target_setting is None:
            return {}
        name, token = self.target_setting
        return {name: original.tokenizer.convert_tokens_to_ids(token)}

    def save(self, path):
        path.mkdir(parents=True)
        (scratch := path / "scratch").mkdir()
        tokenizer = self.make_tokenizer(scratch)
        tokenizer.save_pretrained(path)
        size = max({**tokenizer.get_vocab(), **getattr(tokenizer, "lang_token_to_id", {})}.values()) + 1
        ids = {"pad_token_id": tokenizer.pad_token_id, "eos_token_id": tokenizer.eos_token_id}
        if self.model_type == "marian":
            ids["decoder_start_token_id"] = tokenizer.pad_token_id
        config = transformers.AutoConfig.for_model(
            self.model_type, vocab_size=size + self.spare_rows, **ids, **self.config
        )
        model = transformers.AutoModelForSeq2SeqLM.from_config(config)
        self._draw_weights(model)
        model.generation_config.update(**{"num_beams": 4, "max_length": 10, **self.generation})
        if self.model_type == "marian":
            model.generation_config.bad_words_ids = [[tokenizer.pad_token_id]]
        model.save_pretrained(path)
        return path

    @torch.no_grad()
    def _draw_weights(self, model):
        """Make outputs that depend on the source, end at many lengths, and hold no padding or spare row."""
        config, sinusoids = model.config, self.model_type in ("marian", "pegasus")
        fixed = {key: value.clone() for key, value in model.state_dict().items() if sinusoids and "positions" in key}
        if self.config.get("feed_forward_proj"):
            model.lm_head.weight = torch.nn.Parameter(model.lm_head.weight.clone())
        scramble(model, 0).load_state_dict(fixed, strict=False)
        for name, weight in model.named_parameters():
            if "encoder_attn" in name or "EncDecAttention" in name:
                weight *= 1 if "norm" in name else 3
        if getattr(config, "scale_embedding", False):
            model.get_input_embeddings().weight *= 0.5
        if hasattr(model, "final_logits_bias") and self.model_type != "bart":
            model.final_logits_bias.normal_(0, 0.1)
            model.final_logits_bias[0, config.eos_token_id] = self.end_bias
        model.lm_head.weight[config.eos_token_id] *= 1.5
        model.lm_head.weight[config.vocab_size - self.spare_rows :] = 0
        if config.pad_token_id == 1:
            model.lm_head.weight[config.pad_token_id] = 0


def mbart_tokenizer(scratch):
    return transformers.MBartTokenizer(vocab=unigram(*SPECIAL_SYMBOLS))


def mbart50_tokenizer(scratch):
    return transformers.MBart50Tokenizer(vocab=unigram("<unk>", "<s>", "</s>"))


GATED = {**T5_SIZES, "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
SCALED = {**SIZES, "scale_embedding": True}
TINY = {
    "t5": Tiny(
        model_type="t5",
        make_tokenizer=t5_tokenizer,
        config={**T5_SIZES, "task_specific_params": {"poetry": {"prefix": PREFIX, "no_repeat_ngram_size": 2}}},
        generation={"early_stopping": True, "no_repeat_ngram_size": 2},
        spare_rows=3,
        choices=Choices(task="poetry"),
        opening=PREFIX,
    ),
    "flan-t5": Tiny(
        model_type="t5",
        make_tokenizer=t5_tokenizer,
        config=GATED,
        generation={"length_penalty": 0.5},
        choices=Choices(prefix=PREFIX),
        opening=PREFIX,
    ),
    "mt5": Tiny(
        model_type="mt5", make_tokenizer=t5_tokenizer, config=GATED, generation={"min_length": 4}, spare_rows=2
    ),
    "pegasus": Tiny(
        model_type="pegasus",
        make_tokenizer=pegasus_tokenizer,
        config={**SCALED, "activation_function": "relu"},
        generation={"length_penalty": 0.6, "num_beams": 8},
        end_bias=0.2,
    ),
    "marian": Tiny(
        model_type="marian",
        make_tokenizer=marian_tokenizer,
        config={**SCALED, "activation_function": "swish"},
        generation={"renormalize_logits": True},
        choices=Choices(languages=("en", "de")),
        opening=">>de<< ",
    ),
    "mbart": Tiny(
        model_type="mbart",
        make_tokenizer=mbart_tokenizer,
        config=SCALED,
        generation={},
        choices=Choices(languages=("fr", "de")),
        source_lang="fr_XX",
        target_setting=("decoder_start_token_id", "de_DE"),
    ),
    "mbart-50": Tiny(
        model_type="mbart",
        make_tokenizer=mbart50_tokenizer,
        config={**SCALED, "decoder_start_token_id": 2},
        generation={"early_stopping": True},
        choices=Choices(languages=("fr_XX", "de_DE")),
        source_lang="fr_XX",
        target_setting=("forced_bos_token_id", "de_DE"),
    ),
    "m2m100": Tiny(
        model_type="m2m_100",
        make_tokenizer=m2m_tokenizer,
        config=SIZES,
        generation={"early_stopping": True},
        spare_rows=8,
        choices=Choices(languages=("cs", "de")),
        source_lang="cs",
        target_setting=("forced_bos_token_id", "__de__"),
    ),
    "nllb": Tiny(
        model_type="m2m_100",
        make_tokenizer=nllb_tokenizer,
        config=SIZES,
        generation={},
        spare_rows=2,
        choices=Choices(languages=(None, "deu_Latn")),
        target_setting=("forced_bos_token_id", "deu_Latn"),
    ),
    "bart-cnn": Tiny(
        model_type="bart",
        make_tokenizer=bart_tokenizer,
        config=SIZES,
        generation={"forced_bos_token_id": 0, "min_length": 4, "no_repeat_ngram_size": 3, "length_penalty": 2.0},
    ),
    "bart-xsum": Tiny(
        model_type="bart",
        make_tokenizer=bart_tokenizer,
        config=SIZES,
        generation={"early_stopping": True, "no_repeat_ngram_size": 3, "num_beams": 6},
    ),
}
