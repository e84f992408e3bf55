"""Settings that are declared once, as fields of a dataclass. Flags, JSON keys and keywords derive from the fields."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, get_args

from mocamp.errors import InputError


def setting(
    default: Any,
    description: str,
    *,
    within: tuple[float, float] | None = None,
    choices: tuple[str, ...] | None = None,
    fairseq: str | None = None,
    has_flag: bool = True,
) -> Any:
    """Declare a dataclass field as a setting. Its type is the field's annotation.

    `within` is a number's range, and `choices` are a text's. `fairseq` is its name in fairseq's commands, and
    `has_flag` says whether the `mocamp` command offers it too.
    """
    details = {"help": description, "within": within, "choices": choices, "fairseq": fairseq, "has_flag": has_flag}
    return field(default=default, metadata=details)


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What `setting` declared about one field."""

    name: str
    kind: type
    default: Any
    help: str
    within: tuple[float, float] | None
    choices: tuple[str, ...] | None
    fairseq: str | None
    has_flag: bool

    def check(self, value: Any, label: str) -> None:
        """Refuse a value of the wrong type or outside the range. `label` is the name that the user typed."""
        if self.within is not None:
            low, high = map(self.kind, self.within)
            check_range(label, value, low, high)
        elif self.choices is not None and value not in self.choices:
            raise InputError(f"{label} must be one of {', '.join(self.choices)}, not {value!r}")
        elif self.kind is bool and not isinstance(value, bool):
            raise InputError(f"{label} must be true or false, not {value!r}")


@cache
def declared(settings_class: type) -> dict[str, Setting]:
    """List a dataclass's settings by name."""
    found = {}
    for one in fields(settings_class):
        if "within" in one.metadata:
            kind: Any = next(iter(get_args(one.type)), one.type)  # `int` for `int | None`
            found[one.name] = Setting(name=one.name, kind=kind, default=one.default, **one.metadata)
    return found


def flag(name: str) -> str:
    """Spell a setting's name as a command-line flag."""
    return "--" + name.replace("_", "-")


def check_values(settings_class: type, values: Mapping[str, Any], spell: Callable[[str], str] = flag) -> None:
    """Check those of `values` that are settings of this class. None stands for a setting that was not given."""
    for name, one in declared(settings_class).items():
        if values.get(name) is not None:
            one.check(values[name], spell(name))


def check_range(label: str, value: Any, low: float, high: float) -> None:
    """Refuse a value outside low..high. Whole bounds ask for a whole number."""
    whole = isinstance(low, int)
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not is_number or not low <= value <= high:
        noun = "whole number" if whole else "number"
        raise InputError(f"{label} must be a {noun} from {low:g} to {high:g}, not {value!r}")
