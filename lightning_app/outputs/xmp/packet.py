"""Editing the properties of an XMP packet, while preserving the rest of it."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from lxml import etree

MAX_BYTES = 64 << 20  # of metadata, once it is decompressed
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_RDF = "{http://www.w3.org/1999/02/22-rdf-syntax-ns#}"
_ITEM = f"{_RDF}li"
_ARRAYS = (f"{_RDF}Bag", f"{_RDF}Seq", f"{_RDF}Alt")
EMPTY = f"""<?xml version="1.0" encoding="UTF-8"?>
<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="{_RDF[1:-1]}"/></x:xmpmeta>""".encode()
# The fields have no escape syntax, so a separator inside a name is written in full-width form.
_FULL_WIDTH = {"|": "｜", "/": "／"}
_ANY_SEPARATOR = str.maketrans("|｜／", "///")
_NOT_XML = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class UnreadableXmpError(Exception):
    """Metadata cannot be parsed or safely edited. The message gives the reason."""


@dataclass(frozen=True)
class Keyword:
    """A hierarchical keyword."""

    names: tuple[str, ...] = field(compare=False)  # from the top level down
    identity: tuple[str, ...]  # the same, in one Unicode form and with one kind of separator

    @classmethod
    def of(cls, names: Iterable[str]) -> "Keyword":
        """Build a keyword, dropping blank names and the characters that XML does not allow."""
        legal = (_NOT_XML.sub("", name).strip() for name in names)
        kept = tuple(filter(None, legal))
        composed = (unicodedata.normalize("NFC", name) for name in kept)
        return cls(kept, tuple(name.translate(_ANY_SEPARATOR) for name in composed))

    def is_ancestor_of(self, other: "Keyword") -> bool:
        return other.identity[:-1][: len(self.identity)] == self.identity

    def __bool__(self) -> bool:
        return bool(self.names)


class Field(NamedTuple):
    """An XMP property, usually one that holds a list of keywords."""

    prefix: str
    namespace: str
    name: str
    separator: str | None = None  # between levels; a flat field has none
    array: str = "Bag"  # or Seq, Alt, or empty for a single text

    @property
    def tag(self) -> str:
        """The element name in lxml's `{namespace}name` notation."""
        return f"{{{self.namespace}}}{self.name}"

    @lru_cache(maxsize=65_536)  # noqa: B019 (fields are constants, and keywords recur)
    def parse(self, text: str) -> Keyword:
        return Keyword.of(text.split(self.separator) if self.separator else [text])

    def format(self, keyword: Keyword) -> str:
        """Return a keyword as the text of a list item. A flat field keeps only its last name."""
        if self.separator is None:
            return keyword.names[-1]
        safe = (name.replace(self.separator, _FULL_WIDTH[self.separator]) for name in keyword.names)
        return self.separator.join(safe)


class Packet:
    """A parsed XMP document."""

    def __init__(self, data: bytes) -> None:
        parser = etree.XMLParser(resolve_entities=False, no_network=True, strip_cdata=False)
        try:
            root = etree.fromstring(data, parser)
        except etree.XMLSyntaxError as error:
            raise UnreadableXmpError(f"not well-formed XML (line {error.lineno})") from None
        self._document = root.getroottree()
        if self._document.docinfo.doctype:
            raise UnreadableXmpError("has a DOCTYPE, which XMP does not allow")
        if (rdf := next(root.iter(f"{_RDF}RDF"), None)) is None:
            raise UnreadableXmpError("not XMP")
        self._rdf: etree._Element = rdf
        self._has_xml_declaration = data.removeprefix(b"\xef\xbb\xbf").startswith(b"<?xml")

    def read(self, field: Field) -> list[Keyword]:
        """Return the field's distinct keywords, in document order."""
        keywords = (field.parse(_value(it)) for it in self._items(field) if it.tag == _ITEM)
        return list(dict.fromkeys(filter(None, keywords)))

    def edit(
        self, field: Field, add: Iterable[Keyword] = (), remove: Collection[Keyword] = ()
    ) -> None:
        """Add and remove keywords in a field. The field is deleted if it becomes empty.

        A changed field is written once, since Adobe's parser refuses repeats, and in its own kind
        of array, since darktable flattens a hierarchy that is in a Seq.
        """
        present = set(self.read(field))
        new = [keyword for keyword in dict.fromkeys(add) if keyword not in present]
        if not new and present.isdisjoint(remove):
            return
        old = self._items(field)
        items = [it for it in old if it.tag != _ITEM or field.parse(_value(it)) not in remove]
        items += map(_item, map(field.format, new))
        self.pop(field.tag)
        if items:
            etree.SubElement(self._new_property(field), _RDF + field.array).extend(items)

    def has(self, tag: str) -> bool:
        return any(tag in one.attrib or one.find(tag) is not None for one in self._descriptions())

    def add(self, field: Field, texts: Sequence[str]) -> None:
        """Add a property that the packet lacks. Only a Bag or a Seq keeps more than one text."""
        if not (texts := [_NOT_XML.sub("", text) for text in texts]):
            return
        element = self._new_property(field)
        if not field.array:
            element.text = texts[0]
            return
        array, is_alt = etree.SubElement(element, _RDF + field.array), field.array == "Alt"
        for text in texts[:1] if is_alt else texts:
            attributes = {_LANGUAGE: "x-default"} if is_alt else {}
            etree.SubElement(array, _ITEM, attributes).text = text

    def pop(self, tag: str) -> str:
        """Remove a property, and return its text, which is empty if it is a list or is missing."""
        text = ""
        for description in self._descriptions():
            text = description.attrib.pop(tag, text)
            for element in description.findall(tag):
                text = _value(element).strip()
                description.remove(element)
        return text

    def fill_from(self, other: "Packet", skip: Callable[[str], object]) -> None:
        """Copy the properties of `other` that this packet lacks, unless `skip(tag)` is true."""
        for description in other._descriptions():
            prefixes = {uri: prefix for prefix, uri in description.nsmap.items() if prefix}
            for tag, text in description.attrib.items():
                prefix = prefixes.get((name := etree.QName(tag)).namespace)
                if prefix and not (tag.startswith(_RDF) or skip(tag) or self.has(tag)):
                    self.add(Field(prefix, name.namespace, name.localname, array=""), [text])
            for element in description.findall("*"):
                if not (skip(element.tag) or self.has(element.tag)):
                    self._first_description().append(deepcopy(element))

    def properties(self, skip: Callable[[str], object]) -> dict[str, set[tuple[str, ...]]]:
        """Return each property's values by tag, in a form that is the same for any RDF syntax."""
        found = defaultdict(set)
        for description in self._descriptions():
            for tag, *value in _statements(description, ()):
                found[tag].add(tuple(value))
        return {tag: values for tag, values in found.items() if not skip(tag)}

    def to_bytes(self) -> bytes:
        etree.indent(self._document, " ")
        return etree.tostring(
            self._document,
            encoding="UTF-8",
            xml_declaration=self._has_xml_declaration,
            pretty_print=True,
        )

    def _descriptions(self) -> list[etree._Element]:
        """Return the top-level rdf:Description elements. Nested ones are not about the image."""
        return list(self._rdf.iterchildren(f"{_RDF}Description"))

    def _first_description(self) -> etree._Element:
        if not self._descriptions():
            etree.SubElement(self._rdf, f"{_RDF}Description", {f"{_RDF}about": ""})
        return self._descriptions()[0]

    def _new_property(self, field: Field) -> etree._Element:
        namespaces = {field.prefix: field.namespace}
        return etree.SubElement(self._first_description(), field.tag, nsmap=namespaces)

    def _items(self, field: Field) -> Iterator[etree._Element]:
        """Yield a field's list items and comments. An attribute or a plain text is one item."""
        for description in self._descriptions():
            if text := description.get(field.tag, "").strip():
                yield _item(text)
            for element in description.iterchildren(field.tag):
                children = list(element.iterchildren("*"))
                if len(children) == 1 and children[0].tag in _ARRAYS:
                    yield from children[0]
                elif children or any(name.startswith(_RDF) for name in element.attrib):
                    raise UnreadableXmpError(f"its {field.name} is not a list")
                elif text := _value(element).strip():
                    yield _item(text)


def _item(text: str) -> etree._Element:
    item = etree.Element(_ITEM)
    item.text = text
    return item


def _statements(element: etree._Element, path: tuple[str, ...]) -> Iterator[tuple[str, ...]]:
    """Yield the values in and below `element`, each as its path followed by its text."""
    for tag, text in element.attrib.items():
        if tag not in (f"{_RDF}about", f"{_RDF}parseType"):
            yield (*path, tag, text.strip())
    children, text = element.findall("*"), (element.text or "").strip()
    is_plain_value = not children and not element.attrib.keys()
    if path and (text or is_plain_value):
        yield (*path, text)
    for index, child in enumerate(children):
        step = str(index) if child.tag == _ITEM else child.tag
        yield from _statements(child, path if step == f"{_RDF}Description" else (*path, step))


def _value(item: etree._Element) -> str:
    """Return an item's text, which is in rdf:value if the item has qualifiers."""
    if not (len(item) or item.keys()):  # The usual case needs no search.
        return item.text or ""
    for element in item.iter(etree.Element):
        if f"{_RDF}value" in element.attrib:
            return element.get(f"{_RDF}value")
    return "".join(next(item.iter(f"{_RDF}value"), item).xpath("text()"))
