"""COMET (Rei et al. 2020), a learned translation metric, on the models of its makers' package `unbabel-comet`.

The package's own `predict` starts a Lightning trainer at each call, which is slow and would join a distributed run's
workers. So this module feeds the model itself.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from mocamp.errors import InputError, first_line, import_extra
from mocamp.metrics.base import BatchMetric, MetricOptions, Triple

DEFAULT_MODEL = "Unbabel/wmt22-comet-da"
CHECKPOINT_IN_FOLDER = "checkpoints/model.ckpt"
TRIPLES_AT_ONCE = 32


class Comet(BatchMetric):
    """The mean of a COMET model's scores, times 100."""

    name = "comet"

    def __init__(self, options: MetricOptions) -> None:
        self.model_name = options.comet_model or DEFAULT_MODEL
        device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
        self.model = load_model(self.model_name).to(device).eval()

    @torch.no_grad()
    def _scores(self, triples: Sequence[Triple]) -> list[float]:
        # In this order a batch needs little padding, and a source's candidates stay together.
        distinct = sorted(set(triples), key=lambda one: (len(one.source), one.source, one))
        embeds_texts_apart = self.model.hparams.class_identifier == "regression_metric"
        predict = self._predict_from_embeddings if embeds_texts_apart else self._predict
        scores: dict[Triple, float] = {}
        for start in range(0, len(distinct), TRIPLES_AT_ONCE):
            batch = distinct[start : start + TRIPLES_AT_ONCE]
            scores.update(zip(batch, predict(batch).tolist(), strict=True))
        return [100 * scores[triple] for triple in triples]

    def _predict(self, batch: Sequence[Triple]) -> Tensor:
        """Score a batch by the step that the package's `predict` takes, which every kind of model has."""
        samples = [{"src": one.source, "mt": one.hypothesis, "ref": one.reference} for one in batch]
        return self.model.predict_step(self._on_device(self.model.prepare_for_inference(samples))).scores

    def _predict_from_embeddings(self, batch: Sequence[Triple]) -> Tensor:
        """Give `_predict`'s scores, but embed a source or a reference once, however many candidates share it."""
        texts = list(dict.fromkeys(text for triple in batch for text in triple))
        tokens = self._on_device(dict(self.model.encoder.prepare_sample(texts)))
        vectors = self.model.get_sentence_embedding(tokens["input_ids"], tokens["attention_mask"])
        rows = torch.tensor([[texts.index(text) for text in triple] for triple in batch])
        hypotheses, references, sources = vectors[rows].unbind(1)
        return self.model.estimate(sources, hypotheses, references).score

    def _on_device(self, inputs: Any) -> Any:
        return self.model.transfer_batch_to_device(inputs, self.model.device, 0)

    def _settings(self, references: int) -> str:
        return f"nrefs:{references}|model:{self.model_name}|scale:100"


def load_model(name: str) -> Any:
    """Load a COMET model by its name on the Hugging Face hub, or from its folder or its checkpoint file."""
    comet, path = import_extra("comet", "comet"), Path(name)
    if path.is_dir():
        path = path / CHECKPOINT_IN_FOLDER
    elif not path.is_file():
        try:
            path = Path(comet.download_model(name))
        except KeyError:  # its answer to every failure, be it a wrong name or no network
            raise InputError(
                f"cannot download the COMET model {name}; check the name, the network and your access to the model, "
                "or give a folder that holds it"
            ) from None
    try:
        return comet.load_from_checkpoint(str(path.absolute()))
    except Exception as error:  # the package raises plain ones
        raise InputError(
            f"cannot load the COMET model {name} ({first_line(error)}); "
            f"its folder must hold hparams.yaml and {CHECKPOINT_IN_FOLDER}"
        ) from None
