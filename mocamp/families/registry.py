"""The known families. Only this module tells which family a network or an architecture belongs to."""

from mocamp.errors import InputError
from mocamp.families.aligned.family import AlignedFamily
from mocamp.families.autoregressive.family import AutoregressiveFamily
from mocamp.families.base import Family
from mocamp.families.cmlm.family import CmlmFamily, OfficialCmlmFamily, StockCmlmFamily
from mocamp.nn.transformer import Transformer

FAMILIES: list[Family] = [
    AutoregressiveFamily(),
    CmlmFamily(),
    StockCmlmFamily(),
    AlignedFamily(),
    OfficialCmlmFamily(),
]


def register_family(family: Family) -> None:
    """Let `mocamp.load` open the models of one more family. `mocamp.plugin.add_family` also tells fairseq."""
    if any(known.name == family.name or known.network_class is family.network_class for known in FAMILIES):
        raise ValueError(f"the family {family.name} needs a name and a network class that no other family has")
    FAMILIES.append(family)


def family_named_by(arch: str) -> Family:
    """Find the family of an `--arch`."""
    for family in FAMILIES:
        if family.has_architecture(arch):
            return family
    raise InputError(f"--arch {arch} is not supported; choose {known_architectures()}")


def is_known_architecture(arch: str) -> bool:
    """Say whether any family has this `--arch`."""
    return any(family.has_architecture(arch) for family in FAMILIES)


def known_architectures() -> str:
    """List the main values of `--arch`, for a message."""
    own = [name for family in FAMILIES for name in (*family.presets, *family.architectures)]
    return ", ".join(["transformer", "bart_base", "bart_large", *own])


def family_of(network: Transformer) -> Family:
    """Find the family whose network class is nearest to this network's own."""
    by_class = {family.network_class: family for family in FAMILIES}
    return next(by_class[parent] for parent in type(network).__mro__ if parent in by_class)
