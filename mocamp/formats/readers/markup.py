"""TMX translation memories, WMT's XML test sets, and the SGML that WMT used until 2020."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any
from xml.etree.ElementTree import Element, ParseError, XMLPullParser
from xml.sax.saxutils import unescape

from mocamp.errors import InputError, first_line
from mocamp.formats.languages import language_of
from mocamp.formats.readers.base import Field, InputFile, Record

XML_OPENING = re.compile(rb"<(\?xml|!DOCTYPE tmx|tmx|dataset|mteval)\b")
SGML_OPENING = re.compile(rb"<(src|ref|tst)set\b", re.IGNORECASE)

_SGML_SEGMENT = re.compile(r"<seg\b[^>]*>(.*)</seg>", re.IGNORECASE | re.DOTALL)
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_FORMATTING_CODES = ("bpt", "ept", "it", "ph", "ut")  # these TMX elements hold the original document's markup
_WMT_ROLES = {"src": "source", "ref": "target", "hyp": "text"}  # each with the default field that reads it


@dataclass(frozen=True)
class Version:
    """A segment in one language, or by one translator."""

    text: str
    language: str | None
    role: str | None  # the default field that reads it; None in a file that has one side only
    author: str | None = None  # a WMT translator or system


@dataclass(frozen=True)
class Segment:
    versions: list[Version]
    is_two_way: bool = False  # in a translation memory, any language may serve as the source


def read_xml(file: InputFile, fields: Sequence[Field]) -> Iterator[Record]:
    """Yield the fields' versions of each segment. A translation memory's unit may lack one, which is then blank."""
    never_found, segment = set(fields), None
    for number, segment in enumerate(_segments(file), 1):
        where = f"{file.name} segment {number}"
        versions = [_choose(segment, field, where) for field in fields]
        if len(versions) > 1 and versions[0] and versions[0] is versions[1]:
            raise InputError(f"{where} gives {versions[0].language} for both sides; name the language of each")
        never_found -= {field for field, version in zip(fields, versions, strict=True) if version}
        yield Record([version.text if version else "" for version in versions], where)
    if segment is None:
        raise InputError(f"{file.name} has no segments; of XML, only TMX and WMT's test sets can be read")
    for field in fields:
        if field in never_found:
            raise _choice_error(segment, field, file.name, "no")


def xml_languages(file: InputFile, fields: Sequence[Field]) -> list[str | None]:
    """Find the language that the first segment declares for each field."""
    segment = next(_segments(file), Segment([], is_two_way=True))
    versions = (_choose(segment, field, f"{file.name} segment 1") for field in fields)
    return [language_of(version.language.lower()) if version and version.language else None for version in versions]


def read_sgml(file: InputFile, fields: Sequence[Field]) -> Iterator[Record]:
    """Yield each `<seg>` line's text. These files leave `&` and `<` unescaped, so an XML parser rejects them."""
    if len(fields) > 1:
        raise InputError(f"{file.name} holds one side only; give a source and a target file")
    for line, where in file.lines():
        if segment := _SGML_SEGMENT.search(line):
            yield Record([unescape(segment[1], {"&quot;": '"', "&apos;": "'"})], where)
        elif line.strip() and (not line.lstrip().startswith("<") or "<seg" in line.lower()):
            raise InputError(f"{where} is neither a tag nor a whole <seg>; put each segment on one line")


def _choose(segment: Segment, field: Field, where: str) -> Version | None:
    matches = [version for version in segment.versions if _is_wanted(version, field, segment.is_two_way)]
    if len(matches) > 1:
        raise _choice_error(segment, field, where, "more than one")
    if not matches and not segment.is_two_way:
        raise _choice_error(segment, field, where, "no")
    return matches[0] if matches else None


def _is_wanted(version: Version, field: Field, is_two_way: bool) -> bool:
    if field.chosen_as:
        return field.name in (version.role, version.author) or _is_in(version, field.name)
    has_the_role = version.role in (field.name, None)
    if not (field.language and version.language and language_of(field.language)):
        return has_the_role
    return _is_in(version, language_of(field.language) or "") and (has_the_role or is_two_way)


def _is_in(version: Version, code: str) -> bool:
    """Tell whether a version is in a language. `en` takes in `en-US`, but `en-GB` does not."""
    declared, wanted = ((text or "").lower().replace("_", "-") for text in (version.language, code))
    return wanted in (declared, declared.partition("-")[0])


def _choice_error(segment: Segment, field: Field, where: str, how_many: str) -> InputError:
    wanted = field.name if field.chosen_as or not field.language else f"{field.language} {field.name}"
    choices = [version.author or version.language for version in segment.versions]
    return InputError(f"{where} has {how_many} {wanted!r}; name one of {choices} with {field.flag_prefix}field")


def _segments(file: InputFile) -> Iterator[Segment]:
    """Yield the segments of a translation memory or a test set, holding one unit or document at a time."""
    source_language = None
    for element in _closed_elements(file):
        if element.tag == "header" and element.get("srclang") != "*all*":
            source_language = element.get("srclang")
        elif element.tag == "tu":
            variants = element.findall("tuv")
            if variants:
                source_language = source_language or _variant_language(variants[0])
                yield Segment([_tmx_version(variant, source_language) for variant in variants], is_two_way=True)
            element.clear()
        elif element.tag == "doc":
            if "testsuite" not in element.attrib:  # these have no references, and sacreBLEU leaves them out too
                yield from _wmt_segments(element)
            element.clear()


def _closed_elements(file: InputFile) -> Iterator[Element]:
    """Yield each element as its end tag is read, without its namespace."""
    file.skip_blank_lines()
    parser: Any = XMLPullParser()  # its declared events include kinds that are not asked for
    try:
        for block in file.blocks():
            parser.feed(block)
            for _, element in parser.read_events():
                element.tag = element.tag.rpartition("}")[2]
                yield element
        parser.close()
    except (ParseError, LookupError, ValueError) as error:  # the last two are for an encoding that it lacks
        raise InputError(f"{file.name} is not well-formed XML ({first_line(error)}); mend it") from None


def _variant_language(variant: Element) -> str:
    return variant.get(_XML_LANG) or variant.get("lang", "")


def _tmx_version(variant: Element, source_language: str) -> Version:
    text = "".join(map(_text_of, variant.findall("seg")))
    version = Version(text, _variant_language(variant), "target")
    return Version(text, version.language, "source") if _is_in(version, source_language) else version


def _wmt_segments(document: Element) -> Iterator[Segment]:
    """Match a document's source, references and systems' outputs by their segments' ids."""
    sides = [side for side in document if side.tag in _WMT_ROLES]
    if not sides:  # the older layout has a file for each side
        yield from (Segment([Version(_text_of(segment), None, None)]) for segment in document.iter("seg"))
    by_id: dict[str, list[Version]] = {}
    for side in sides:
        author = side.get("translator") or side.get("system")
        for position, segment in enumerate(side.iter("seg"), 1):
            version = Version(_text_of(segment), side.get("lang"), _WMT_ROLES[side.tag], author)
            by_id.setdefault(segment.get("id", str(position)), []).append(version)
    yield from map(Segment, by_id.values())


def _text_of(element: Element) -> str:
    """Gather an element's text, leaving out formatting codes."""
    parts = [element.text or ""]
    for child in element:
        if child.tag not in _FORMATTING_CODES:
            parts.append(_text_of(child))
        parts.append(child.tail or "")
    return "".join(parts)
