"""A Google Merchant feed in XML (RSS or Atom), as a table with a row a product."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from xml.parsers import expat

from taxostack_core.errors import UserError
from taxostack_core.readers.text import Rows, read_bytes, read_text

PRODUCT_TAGS = ("item", "entry", "product")


@dataclass
class Element:
    """`start` and `closing` are the bytes at which its two tags begin, in the feed as UTF-8."""

    tag: str
    start: int
    closing: int = 0
    text: str = ""
    children: list[Element] = field(default_factory=list)

    @property
    def name(self) -> str:
        return self.tag.rpartition(":")[2]


def feed_encoding(path: Path, given: str | None) -> str | None:
    declared = re.match(rb"""\s*<\?xml[^>]*encoding=["']([\w.-]+)""", read_bytes(path))
    return given or (declared[1].decode() if declared else None)


def feed_products(path: Path, content: bytes) -> list[Element]:
    parser, products, opened = expat.ParserCreate("utf-8"), [], list[Element]()

    def start(tag: str, _: object) -> None:
        element = Element(tag, parser.CurrentByteIndex)
        if opened:
            opened[-1].children.append(element)
        if opened or element.name in PRODUCT_TAGS:
            opened.append(element)

    def end(_: str) -> None:
        if opened:
            (element := opened.pop()).closing = parser.CurrentByteIndex
            if not opened:
                products.append(element)

    def text(piece: str) -> None:
        if opened:
            opened[-1].text += piece

    def entity(*_: object) -> None:
        raise UserError(f"{path} declares XML entities, which a product feed has no use for.")

    parser.buffer_text, parser.EntityDeclHandler = True, entity
    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.CharacterDataHandler = text
    blank = len(content) - len(content.lstrip())
    try:
        # Shops' templates often print a line break before the declaration, which XML forbids.
        parser.Parse(content[blank:].replace(b"?>", b"?>" + b" " * blank, 1), True)
    except expat.ExpatError as error:
        raise UserError(f"{path} is not valid XML: {error}.") from error
    return products


def feed_rows(path: Path, encoding: str | None) -> Rows:
    """Google's element counts where RSS or Atom has one of the same name."""
    content, records = read_text(path, feed_encoding(path, encoding)).encode(), []
    for product in feed_products(path, content):
        by_tag: dict[str, list[str]] = {}
        for child in sorted(product.children, key=lambda child: ":" in child.tag):
            by_tag.setdefault(child.tag, []).append(child.text.strip())
        records.append({tag.rpartition(":")[2]: "\n".join(by_tag[tag]).strip() for tag in by_tag})
    # The last is there even if no product has it yet, so that it can be filled.
    header = list(
        dict.fromkeys([*(name for r in records for name in r), "google_product_category"])
    )
    yield 0, header
    for number, record in enumerate(records, 1):
        yield number, [record.get(name, "") for name in header]
