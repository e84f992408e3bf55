"""BERTScore F1 (Zhang et al. 2020), with bert-score's defaults: no IDF weights and no rescaling."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mocamp.errors import InputError, first_line, import_extra
from mocamp.metrics.base import Metric, MetricOptions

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


class BertScore(Metric):
    name = "bertscore"

    def __init__(self, language: str, options: MetricOptions) -> None:
        transformers = import_extra("transformers", "hf")
        self.model_name = options.bertscore_model or DEFAULT_MODELS.get(language, MULTILINGUAL_MODEL)
        self.layer = options.bertscore_layer or LAYERS.get(self.model_name.rpartition("/")[2])
        if self.layer is None:
            raise InputError(
                f"no BERTScore layer is known for {self.model_name}; give one with the bertscore-layer flag"
            )
        verbosity = transformers.logging.get_verbosity()
        transformers.logging.set_verbosity_error()  # the layers that we leave out would be reported as unused
        try:
            config = transformers.AutoConfig.from_pretrained(self.model_name, trust_remote_code=False)
            layers, config.num_hidden_layers = config.num_hidden_layers, self.layer
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(self.model_name, trust_remote_code=False)
            model = transformers.AutoModel.from_pretrained(self.model_name, config=config, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise InputError(f"cannot load {self.model_name} for BERTScore: {first_line(error)}") from None
        finally:
            transformers.logging.set_verbosity(verbosity)
        if not 1 <= self.layer <= layers:
            raise InputError(f"the BERTScore layer must be from 1 to {layers} for {self.model_name}, not {self.layer}")
        self.model = model.to(options.device or ("cuda" if torch.cuda.is_available() else "cpu")).eval()
        self.limit = min(self.tokenizer.model_max_length, config.max_position_embeddings)

    @torch.no_grad()
    def statistics(self, hypotheses: Sequence[str], references: Sequence[str]) -> list[list[float]]:
        texts = [text.strip() for text in (*hypotheses, *references)]
        batch = self.tokenizer(
            texts,
            padding=True,
            truncation=True,
            max_length=self.limit,
            return_special_tokens_mask=True,
            return_tensors="pt",
        ).to(self.model.device)
        real, words = batch["attention_mask"].bool(), batch.pop("special_tokens_mask") == 0
        vectors = F.normalize(self.model(**batch).last_hidden_state.float(), dim=2)
        count = len(hypotheses)
        similarity = torch.einsum("knd,rsd->krns", vectors[:count], vectors[count:])
        precision = _mean_best(similarity, words[:count, None], real[None, count:])
        recall = _mean_best(similarity.transpose(2, 3), words[None, count:], real[:count, None])
        f1 = (2 * precision * recall / (precision + recall)).nan_to_num()  # an empty text scores 0
        return [[1, 100 * score] for score in f1.amax(1).tolist()]

    def signature(self, references: int) -> str:
        return f"nrefs:{references}|model:{self.model_name}|layer:{self.layer}|idf:no|rescale:no"


def _mean_best(similarity: Tensor, words: Tensor, others: Tensor) -> Tensor:
    """The mean over one text's words of their best match in the other. (K, R, N, S) -> (K, R)."""
    best = similarity.masked_fill(~others[:, :, None], -1).amax(3)
    return (best * words).sum(2) / words.sum(2)
