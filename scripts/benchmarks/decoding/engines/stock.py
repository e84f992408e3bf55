"""Stock fairseq's generators."""

from argparse import Namespace
from functools import cache

import torch
from benchmarks.decoding import internals
from benchmarks.decoding.contender import Contender, Setting
from benchmarks.decoding.engines import Translate, in_batches, set_torch_threads
from benchmarks.decoding.workload import FIRST_WORD, dictated_length
from fairseq import iterative_refinement_generator
from torch.nn.utils.rnn import pad_sequence

LENGTH_CLASSES = 256  # of the stock CMLM, whose lengths count BOS and EOS

load = cache(internals.load_stock)
# Stock picks its best length with NumPy, which cannot read a GPU's tensors.
iterative_refinement_generator.np = Namespace(argmax=lambda scores: int(torch.stack(scores).argmax()))


def prepare(contender: Contender, setting: Setting, device: str) -> Translate:
    """Load a model, and give the function that translates with it."""
    set_torch_threads(setting.threads)
    model, config, task = load(contender.model, device)
    model.prepare_for_inference_(config)
    generator = task.build_generator([model], Namespace(**contender.options))
    source_tokenizer, target_tokenizer = internals.tokenizers(contender.model)
    is_cmlm = "iter_decode_max_iter" in contender.options
    pad, opening = task.source_dictionary.pad(), [task.source_dictionary.bos()] if is_cmlm else []

    def translate_batch(texts: list[str]) -> list[str]:
        rows = [torch.tensor(opening + ids) for ids in source_tokenizer.encode(texts)]
        source = pad_sequence(rows, batch_first=True, padding_value=pad).to(device)
        if contender.random_weights and is_cmlm:
            logits = internals.peaked_at(source[:, 1] - FIRST_WORD + 2, LENGTH_CLASSES)
            model.decoder.forward_length = lambda *_, **__: logits
        elif contender.random_weights:
            generator.min_len = generator.max_len_b = dictated_length(texts)
        sample = {"net_input": {"src_tokens": source, "src_lengths": (source != pad).sum(1)}}
        found = task.inference_step(generator, [model], sample)
        return [target_tokenizer.decode(hypotheses[0]["tokens"].tolist()) for hypotheses in found]

    return in_batches(translate_batch, setting.batch_size)
