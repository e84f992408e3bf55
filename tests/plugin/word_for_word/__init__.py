"""A `--user-dir` that adds a family from outside mocamp. Its model replaces each source word by one target word."""

from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F

from mocamp.families.base import Architecture, Family, Likelihood, Scored
from mocamp.families.candidates import Candidates
from mocamp.nn.grid import lay_out
from mocamp.nn.transformer import Transformer
from mocamp.plugin import add_family
from mocamp.settings import setting
from mocamp.symbols import EOS, FIRST_WORD, PAD, is_word


@dataclass(frozen=True, kw_only=True)
class WordOptions:
    sharpness: float = setting(1.0, "multiply the logits by this", within=(0.1, 10), fairseq="word_sharpness")


class WordForWord(Transformer):
    def log_probs(self, source):
        """Predict a target word for each source position. (B, S) -> (B, S, V)."""
        tokens, positions, grid = lay_out(source)
        states = self.decoder(self.decoder.embed_tokens(tokens), positions, grid, source=self.encode(source))
        return grid.pad(self.config.options.sharpness * self.decoder.output_projection(states)).log_softmax(2)


def word_log_probs(log_probs, targets):
    """Pick the log-probabilities of targets' words. (B, S, V), (B, K, S) -> (B, K, S)."""
    return log_probs.gather(2, targets.transpose(1, 2)).transpose(1, 2) * is_word(targets)


def reference_log_probs(log_probs, target):
    """Pick those of references (B, N), cut or padded to the sources' width. -> (B, S)."""
    fitted = F.pad(target, (0, log_probs.size(1) - target.size(1)), value=PAD)
    return word_log_probs(log_probs, fitted[:, None])[:, 0]


class WordFamily(Family):
    name = "word_for_word"
    description = "a word-for-word model"
    network_class = WordForWord
    task = "cmlm"
    architectures: ClassVar = {
        "word_tiny": Architecture(
            width=16,
            hidden=16,
            encoder_layers=1,
            decoder_layers=1,
            heads=2,
            dropout=0.0,
            training={"lr": [0.03], "warmup_updates": 10, "max_tokens": 512},
        )
    }
    options_class = WordOptions

    def likelihood(self, network, batch):
        picked = reference_log_probs(network.log_probs(batch.source), batch.target)
        return Likelihood(-picked.sum(), int(is_word(batch.target).sum()), {})

    def score_candidates(self, network, batch, candidates):
        log_probs, lengths = network.log_probs(batch.source), is_word(candidates.tokens).sum(2)
        reference_loss = -reference_log_probs(log_probs, batch.target).mean(1).sum()
        if not candidates.tokens.numel():
            return Scored(reference_loss, torch.zeros_like(candidates.log_probs), lengths)
        return Scored(reference_loss, word_log_probs(log_probs, candidates.tokens), lengths)

    def search(self, networks, source, decoding, request):
        """The k-th candidate has the k-th likeliest word at every position."""
        log_probs = sum(network.log_probs(source) for network in networks) / len(networks)
        words = FIRST_WORD + log_probs[:, :, FIRST_WORD:].topk(request.nbest).indices.transpose(1, 2)
        ending = torch.where(source == PAD, PAD, EOS)[:, None]
        tokens = words.where(is_word(source)[:, None], ending)
        picked = word_log_probs(log_probs, tokens)
        scores = picked.sum(2) / (tokens != PAD).sum(2)
        return Candidates(tokens=tokens, log_probs=picked, scores=scores, capped=torch.zeros_like(scores).bool())


add_family(WordFamily())
