"""Check that two parts belong together. Data, models and runs each have a direction and two dictionaries.

Each check takes two names for its message, such as paths or flags. What a part does not record always passes.
"""

from collections.abc import Sequence

from mocamp.errors import InputError
from mocamp.formats.languages import are_two_languages, language_of

Languages = tuple[str | None, str | None]  # the source's and the target's code; None if it is unknown


def check_direction(first: str, first_languages: Languages, second: str, second_languages: Languages) -> None:
    """Refuse two parts that translate in opposite directions, or between different pairs of languages."""
    check_not_reversed(first, first_languages, second, second_languages)
    if _are_different_pairs(first_languages, second_languages):
        raise _direction_error(first, first_languages, second, second_languages)


def check_not_reversed(first: str, first_languages: Languages, second: str, second_languages: Languages) -> None:
    """Refuse opposite directions only. This suits codes from files' names, where `jp` may stand for `ja`."""
    if is_reversed(first_languages, second_languages):
        raise _direction_error(first, first_languages, second, second_languages)


def check_dictionaries(
    first: str, first_fingerprints: Sequence[int] | None, second: str, second_fingerprints: Sequence[int] | None
) -> None:
    """Refuse two parts whose source and target dictionaries have different fingerprints."""
    if first_fingerprints is None or second_fingerprints is None:
        return
    if list(first_fingerprints) != list(second_fingerprints):
        raise InputError(
            f"{first} was trained with another dictionary than that of {second}; "
            "use its own data, or prepare with --tokenizer-from"
        )


def is_reversed(first: Languages, second: Languages) -> bool:
    """Tell whether one part's source is the other's target. Labels such as `src` and `tgt` count too."""
    (source, target), (other_source, other_target) = first, second
    crosses = _are_same(source, other_target) or _are_same(target, other_source)
    agrees = _are_same(source, other_source) or _are_same(target, other_target)
    if crosses and agrees:  # such as pt_BR to pt_PT, where only the full codes tell the two sides apart
        return source != target and (source, target) == (other_target, other_source)
    return crosses


def _are_same(code: str | None, other: str | None) -> bool:
    if not code or not other:
        return False
    return (language_of(code) or code) == (language_of(other) or other)


def _are_different_pairs(first: Languages, second: Languages) -> bool:
    """Tell whether both parts name two languages, and not the same two."""
    both_are_named = all(are_two_languages(source or "", target or "") for source, target in (first, second))
    return both_are_named and any(map(_are_known_to_differ, first, second))


def _are_known_to_differ(code: str | None, other: str | None) -> bool:
    """Tell two languages apart. A code of two letters, such as `de`, may stand for one of three, such as `deu_Latn`."""
    language, other_language = language_of(code or "") or "", language_of(other or "") or ""
    return len(language) == len(other_language) and language != other_language


def _direction_error(first: str, first_languages: Languages, second: str, second_languages: Languages) -> InputError:
    return InputError(
        f"{first} is {_describe(first_languages)} but {second} is {_describe(second_languages)}; "
        "they must have the same languages, in the same direction"
    )


def _describe(languages: Languages) -> str:
    source, target = languages
    if source and target:
        return f"{source} to {target}"
    return f"from {source}" if source else f"into {target}"
