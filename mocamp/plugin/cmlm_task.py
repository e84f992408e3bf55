"""`--task cmlm`: train a CMLM and decode it by mask-predict."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any, ClassVar

from fairseq.tasks import register_task

from mocamp.decoding import BEAM_SEARCH_ONLY, Decoding
from mocamp.errors import InputError
from mocamp.families.autoregressive.scoring import rerank
from mocamp.families.cmlm.network import MaskedModel
from mocamp.families.cmlm.search import mask_predict
from mocamp.formats.checkpoint import flatten
from mocamp.formats.folder import Folder
from mocamp.nn.tuned import tuned
from mocamp.plugin.cmlm_model import SIZES, training_defaults
from mocamp.plugin.compat import one_line_errors, option
from mocamp.plugin.generation import hypotheses
from mocamp.plugin.model import FairseqFace
from mocamp.plugin.task import TextConfig, TextTask
from mocamp.symbols import EOS


@dataclass
class CmlmConfig(TextConfig):
    cmlm_fast: bool = option(False, "trade a little exactness for speed: fewer candidate passes, narrower numbers")
    cmlm_gold_length: bool = option(False, "decode at the reference's length, in place of the length beam")


@register_task("cmlm", dataclass=CmlmConfig)
class CmlmTask(TextTask):
    name = "cmlm"
    unhonoured: ClassVar[dict[str, tuple[Any, ...]]] = {
        "sampling": (False,),
        "diverse_beam_groups": (-1, 1),
        "lenpen": (1,),
        "no_repeat_ngram_size": (0,),
    }

    @classmethod
    def training_defaults(cls, args: Namespace) -> dict[str, Any]:
        if args.arch not in SIZES:
            raise InputError(f"--task cmlm trains --arch {', '.join(SIZES)}, not {args.arch}")
        return training_defaults(args)

    @classmethod
    def folder_decoding(cls, folder: Folder) -> Decoding:
        """A data folder may have inherited a teacher's beam search settings along with its tokenizer."""
        if folder.target.prefix:
            raise InputError(f"{folder.path} has BART's tokenizer, whose <s> a CMLM cannot write; prepare it afresh")
        return Decoding().updated({key: value for key, value in folder.decoding.items() if key not in BEAM_SEARCH_ONLY})

    @classmethod
    def read_options(cls, decoding: Decoding, options: dict[str, Any]) -> Decoding:
        decoding = super().read_options(decoding, options)
        if decoding.beam not in (1, Decoding.beam, decoding.lengths):
            raise InputError("--beam has no effect on Mask-Predict; the length beam is --iter-decode-with-beam")
        one_length = options.get("cmlm_gold_length") or options.get("score_reference")
        if not 1 <= options.get("nbest", 1) <= (1 if one_length else decoding.lengths):
            limit = (
                "1 at the reference's length" if one_length else f"from 1 to --iter-decode-with-beam {decoding.lengths}"
            )
            raise InputError(f"--nbest must be {limit}, not {options['nbest']}")
        return decoding

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> FairseqFace:
        if not from_checkpoint and not getattr(cfg, "cmlm_separate_embeddings", False):
            joined = self.src_dict == self.tgt_dict and cfg.encoder_embed_dim == cfg.decoder_embed_dim
            vars(cfg).setdefault("share_all_embeddings", joined)
            vars(cfg).setdefault("share_decoder_input_output_embed", True)
        return super().build_model(cfg, from_checkpoint)

    @one_line_errors()
    def build_generator(self, models: list[Any], args: Any, **unused: Any) -> "MaskPredictGenerator":
        options = {**flatten(args), **flatten(self.cfg)}
        return MaskPredictGenerator(models, self.read_options(self.folder_decoding(self.folder), options), options)


class MaskPredictGenerator:
    eos = EOS

    def __init__(self, models: list[Any], decoding: Decoding, options: dict[str, Any]) -> None:
        self.decoding, self.nbest = decoding, options.get("nbest", 1)
        self.keep_history = bool(options.get("retain_iter_history"))
        self.force_words = bool(options.get("score_reference"))
        self.gold_length = self.force_words or options["cmlm_gold_length"]
        self.networks, self.reranker = [model.eval() for model in models], None
        if options.get("iter_decode_with_external_reranker"):
            self.reranker = self.networks.pop()
            if isinstance(self.reranker, MaskedModel) or not self.networks:
                raise InputError("--iter-decode-with-external-reranker needs --path CMLM:AUTOREGRESSIVE_MODEL")
        if not all(isinstance(network, MaskedModel) for network in self.networks):
            raise InputError(
                "--path holds an autoregressive model; decode it with --task seq2seq, "
                "or put it last and add --iter-decode-with-external-reranker"
            )
        if len({network.lead for network in self.networks}) > 1:
            raise InputError("--path mixes mocamp's and stock fairseq's CMLMs; an ensemble must be of one kind")
        self.networks = [tuned(network, narrow=decoding.fast, lasting=True) for network in self.networks]

    @one_line_errors()
    def generate(self, models: list[Any], sample: dict[str, Any], **unused: Any) -> list[list[dict[str, Any]]]:
        source, reference = sample["net_input"]["src_tokens"], sample.get("target")
        if self.gold_length and reference is None:
            raise InputError("--cmlm-gold-length and --score-reference need references, and this input has none")
        candidates = mask_predict(
            self.networks,
            source,
            self.decoding,
            reference=reference if self.gold_length else None,
            force_words=self.force_words,
            keep_history=self.keep_history,
        )
        if self.reranker is not None:
            candidates = rerank(self.reranker, source, candidates)
        return hypotheses(candidates, self.nbest, self.decoding.passes)
