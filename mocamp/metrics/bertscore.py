"""BERTScore F1 (Zhang et al. 2020), with bert-score's defaults: no IDF weights and no rescaling."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.errors import InputError, first_line, import_extra
from mocamp.metrics.base import MetricOptions, PerSourceMetric, Rows

DEFAULT_MODELS = {"en": "FacebookAI/roberta-large", "zh": "google-bert/bert-base-chinese"}
MULTILINGUAL_MODEL = "google-bert/bert-base-multilingual-cased"
# The layers that the metric's authors tuned on WMT16.
LAYERS = {
    "roberta-large": 17,
    "roberta-base": 10,
    "xlm-roberta-base": 9,
    "bert-base-uncased": 9,
    "bert-base-chinese": 8,
    "bert-base-multilingual-cased": 9,
    "distilbert-base-uncased": 5,
}
# These models' tokens carry the space before a word. bert-score puts one before the text, for its first word's sake.
LEADING_SPACE_MODELS = ("roberta", "gpt2")
DEFAULT_POSITIONS = 512  # for a model with relative positions, such as T5


class BertScore(PerSourceMetric):
    """Matches each token with the most similar one in the other text. A hypothesis takes its best reference."""

    name = "bertscore"

    def __init__(self, language: str, options: MetricOptions) -> None:
        self.model_name = options.bertscore_model or DEFAULT_MODELS.get(language, MULTILINGUAL_MODEL)
        self.layer = tuned_layer(self.model_name) if options.bertscore_layer is None else options.bertscore_layer
        self.tokenizer, encoder = load_encoder(self.model_name, self.layer)
        self.encoder = encoder.to(options.device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
        self.max_tokens = min(self.tokenizer.model_max_length, usable_positions(encoder))
        self.prefix = " " if encoder.config.model_type in LEADING_SPACE_MODELS else ""

    @torch.no_grad()
    def _statistics(self, hypotheses: Sequence[str], references: Sequence[str]) -> Rows:
        """Give [1, F1] for each of K hypotheses of N tokens, against R references of S tokens."""
        vectors, is_token, is_word = self._embed([*hypotheses, *references])
        ours, theirs = slice(len(hypotheses)), slice(len(hypotheses), None)
        similarity = torch.einsum("knd,rsd->krns", vectors[ours], vectors[theirs])
        precision = mean_best_match(similarity, is_word[ours, None], is_token[None, theirs])
        recall = mean_best_match(similarity.transpose(2, 3), is_word[None, theirs], is_token[ours, None])
        f1 = (2 * precision * recall / (precision + recall)).nan_to_num()  # an empty text scores 0
        return [[1, 100 * score] for score in f1.amax(1).tolist()]

    def _embed(self, texts: Sequence[str]) -> tuple[Tensor, Tensor, Tensor]:
        """Give unit vectors (texts, N, D), with masks (texts, N) of all tokens and of those that are not special."""
        stripped = (text.strip() for text in texts)
        batch = self.tokenizer(
            [self.prefix + text if text else "" for text in stripped],
            padding=True,
            truncation=True,
            max_length=self.max_tokens,
            return_special_tokens_mask=True,
            return_tensors="pt",
        ).to(self.encoder.device)
        is_word = batch.pop("special_tokens_mask") == 0
        vectors = F.normalize(self.encoder(**batch).last_hidden_state.float(), dim=2)
        return vectors, batch["attention_mask"].bool(), is_word

    def _settings(self, references: int) -> str:
        return f"nrefs:{references}|model:{self.model_name}|layer:{self.layer}|idf:no|rescale:no"


def mean_best_match(similarity: Tensor, is_word: Tensor, is_other_token: Tensor) -> Tensor:
    """Average, over one text's words, the similarity of their best match in the other. (K, R, N, S) -> (K, R)."""
    best = similarity.masked_fill(~is_other_token[:, :, None], -1).amax(3)
    return best.masked_fill(~is_word, 0).sum(2) / is_word.sum(2)


def tuned_layer(model_name: str) -> int:
    """Look up the layer that suits a model."""
    short_name = model_name.rpartition("/")[2]
    if short_name not in LAYERS:
        raise InputError(f"no BERTScore layer is known for {model_name}; give one with the bertscore-layer flag")
    return LAYERS[short_name]


def load_encoder(model_name: str, layer: int) -> tuple[Any, Any]:
    """Load a Hugging Face model's tokenizer, and its encoder without the layers above `layer`."""
    transformers = import_extra("transformers", "hf")
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # the layers that we leave out would be reported as unused
    try:
        config = transformers.AutoConfig.from_pretrained(model_name, trust_remote_code=False)
        depth = config.num_hidden_layers
        config.num_hidden_layers = min(max(layer, 1), depth)
        tokenizer = transformers.AutoTokenizer.from_pretrained(model_name, trust_remote_code=False)
        model = transformers.AutoModel.from_pretrained(model_name, config=config, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot load {model_name} for BERTScore: {first_line(error)}") from None
    finally:
        transformers.logging.set_verbosity(verbosity)
    if not 1 <= layer <= depth:
        raise InputError(f"the BERTScore layer must be from 1 to {depth} for {model_name}, not {layer}")
    return tokenizer, model.get_encoder() if config.is_encoder_decoder else model


def usable_positions(encoder: Any) -> int:
    """Count the tokens that an encoder has positions for. RoBERTa and its kin start numbering after the padding id."""
    positions: int = getattr(encoder.config, "max_position_embeddings", DEFAULT_POSITIONS)
    for name, module in encoder.named_modules():
        if name == "embeddings.position_embeddings" and module.padding_idx is not None:
            return positions - module.padding_idx - 1
    return positions
