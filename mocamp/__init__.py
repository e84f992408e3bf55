"""One-pass models, Mask-Predict and MoCa for fairseq."""

import sys
from typing import TYPE_CHECKING

from mocamp.errors import InputError

if TYPE_CHECKING:
    from os import PathLike

    from mocamp.api.model import Model

__all__ = ["InputError", "load"]
__version__ = "0.6.0"


def load(
    folder: "str | PathLike[str]",
    *others: "str | PathLike[str]",
    reranker: "str | PathLike[str] | None" = None,
    device: str | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    prefix: str | None = None,
) -> "Model":
    """Open a model folder, on a GPU where there is one unless `device` says otherwise.

    A name on the Hugging Face hub, such as "google-t5/t5-small", is imported once into a cache folder.
    Several folders decode as an ensemble. An autoregressive `reranker` chooses among their candidates.
    The languages and the `prefix` replace those that an imported model was stored with.
    """
    from mocamp.api.model import Model

    languages = (source_lang, target_lang)
    return Model.open(folder, *others, reranker=reranker, device=device, languages=languages, prefix=prefix)


# fairseq imports this package for `--user-dir`. Everyone else is spared the seconds that fairseq takes to load.
if "fairseq" in sys.modules:
    import mocamp.plugin  # noqa: F401
