"""Streams a camt document through pyiso20022's models, one part of a statement at a time."""

import dataclasses
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from typing import Any, Final, NamedTuple, TextIO
from xml.parsers import expat

from xsdata.exceptions import ParserError, XmlContextError
from xsdata.formats.dataclass.context import XmlContext
from xsdata.formats.dataclass.parsers import XmlParser
from xsdata.formats.dataclass.parsers.config import ParserConfig
from xsdata.formats.dataclass.parsers.mixins import XmlNode
from xsdata.formats.dataclass.parsers.nodes import SkipNode

from sparelane.statements.model import Format, StatementError
from sparelane.statements.text import END_MARK, LINE_CHARACTERS_MAX, check_is_text, shown

# An entry is held whole, with its transactions.
TRANSACTIONS_MAX: Final = 100_000
PART_ELEMENTS_MAX: Final = 2_000_000
PART_CHARACTERS_MAX: Final = 50_000_000
DEPTH_MAX: Final = 64
_NAMES_MAX: Final = 5_000
_CHUNK_CHARACTERS: Final = 32_768
# The library's newest. Later versions have only added elements that are not read here.
_VERSION_MAX: Final = 12
_FORMATS: Final[dict[str, Format]] = {"053": "camt.053", "054": "camt.054"}

# Depths below Document.
_STATEMENT, _PART = 3, 4
# What is bound within each part. Skipping addresses, agents and the like is several times faster,
# and a bank's slip in one of them does not cost the whole statement.
_READ: Final = {
    part: frozenset(names.split())
    for part, names in {
        "Acct": "Id IBAN Othr Ccy",
        "Bal": "Tp CdOrPrtry Cd Amt CdtDbtInd Dt DtTm",
        "TxsSummry": "TtlNtries TtlCdtNtries TtlDbtNtries NbOfNtries Sum TtlNetNtryAmt TtlNetNtry "
        "Amt CdtDbtInd",
        "Ntry": "Amt CdtDbtInd RvslInd Sts Cd Prtry BookgDt ValDt Dt DtTm AcctSvcrRef BkTxCd Domn "
        "Fmly SubFmlyCd NtryDtls Btch PmtInfId TxDtls Refs EndToEndId AmtDtls TxAmt RltdPties Dbtr "
        "Cdtr Pty Nm RmtInf Ustrd Strd CdtrRefInf Ref RtrInf Rsn AddtlTxInf AddtlNtryInf",
    }.items()
}
_AMOUNTS: Final = {"Amt", "Sum", "TtlNetNtryAmt"}
# Decimal itself would also take 1e9, 1_000 and NaN.
_DECIMAL = re.compile(r"[+-]?(?:[0-9]{1,20}(?:\.[0-9]{0,17})?|\.[0-9]{1,17})")
_CONTEXT: Final = XmlContext()


class Part(NamedTuple):
    """A child of a statement, as the library's model. The name is empty where a statement ends."""

    name: str
    line_number: int
    value: Any


@cache
def _required(model: type) -> dict[str, None]:
    return {
        field.name: None
        for field in dataclasses.fields(model)
        if field.default is field.default_factory is dataclasses.MISSING
    }


def _build(model: type, values: dict[str, Any]) -> Any:
    """The reader insists on the fields that it needs, and the rest may have been skipped."""
    return model(**_required(model) | values)


class Document:
    def __init__(self, text: TextIO) -> None:
        self.format: Format | None = None
        self._text = text
        self._binder = XmlParser(
            context=_CONTEXT,
            config=ParserConfig(
                class_factory=_build,
                fail_on_unknown_properties=False,
                fail_on_converter_warnings=True,
            ),
        )
        self._names: dict[str, Any] = {}
        self._expat = expat.ParserCreate(namespace_separator=" ", intern=self._names)
        self._expat.buffer_text = True
        self._expat.StartDoctypeDeclHandler = self._refuse_doctype
        self._expat.StartElementHandler = self._start
        self._expat.EndElementHandler = self._end
        self._expat.CharacterDataHandler = self._characters
        self._nodes: list[XmlNode] = []
        self._objects: list[tuple[str | None, Any]] = []
        self._ready: list[Part] = []
        self._model: type | None = None
        self._has_statement = False
        self._namespace = self._content = ""
        self._read: frozenset[str] = frozenset()
        self._depth = self._skipping = self._blank_lines = self._since_tag = 0
        self._part_line = self._elements = self._transactions = self._part_characters = 0

    @property
    def _line(self) -> int:
        return self._expat.CurrentLineNumber + self._blank_lines

    def parts(self) -> Iterator[Part]:
        self._text.seek(0)
        chunk = self._text.read(_CHUNK_CHARACTERS)
        # XML allows nothing before its declaration, and people leave blank lines there.
        self._blank_lines = chunk.partition("<")[0].count("\n")
        chunk = chunk.lstrip()
        while chunk:
            self._feed(chunk.replace(END_MARK, ""))
            yield from self._ready
            self._ready.clear()
            chunk = self._text.read(_CHUNK_CHARACTERS)
        self._feed("", is_last=True)
        yield from self._ready
        if not self._has_statement:
            raise StatementError("the XML holds no camt.053 or camt.054 statement", self._line)

    def _feed(self, chunk: str, *, is_last: bool = False) -> None:
        check_is_text(chunk, self._line + chunk.partition("\0")[0].count("\n"))
        self._since_tag += len(chunk)
        try:
            self._expat.Parse(chunk, is_last)
        except expat.ExpatError as error:
            fault = "ends early, so it is cut short" if is_last else "is not well-formed"
            raise StatementError(
                f"the XML {fault} ({expat.ErrorString(error.code)})",
                error.lineno + self._blank_lines,
            ) from None
        if self._since_tag > LINE_CHARACTERS_MAX:
            raise StatementError(
                f"a tag or text is longer than the limit of {LINE_CHARACTERS_MAX:,} characters",
                self._line,
            )
        if len(self._names) > _NAMES_MAX:
            raise StatementError(f"the XML uses more than {_NAMES_MAX:,} names", self._line)

    def _refuse_doctype(self, *_: object) -> None:
        raise StatementError("XML with a DOCTYPE or entities is refused", self._line)

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        self._since_tag = 0
        self._depth += 1
        if self._depth > DEPTH_MAX:
            raise StatementError(f"the XML is nested more than {DEPTH_MAX} deep", self._line)
        namespace, _, name = tag.rpartition(" ")
        level = len(self._nodes) + 1
        if level > _PART and self._content.strip():
            raise StatementError(f"{shown(name)} is in the middle of a value", self._line)
        if self._skipping or (level > _PART and name not in self._read):
            if name == "Ntry":
                raise StatementError("this Ntry is not directly within a statement", self._line)
            self._skipping += 1
            return
        if level == 1:
            # A bank may wrap its documents in an envelope.
            if name != "Document":
                return
            self._open_document(namespace)
        elif level == _STATEMENT and name in ("GrpHdr", "SplmtryData"):
            self._skipping = 1
            return
        elif level == _PART:
            self._read = _READ.get(name, frozenset())
            self._part_line = self._line
            self._elements = self._transactions = self._part_characters = 0
        self._elements += 1
        self._transactions += name == "TxDtls"
        if self._elements > PART_ELEMENTS_MAX or self._transactions > TRANSACTIONS_MAX:
            raise self._too_large()
        self._content = ""
        # Without the attributes that could ask the library for another model.
        currency = {"Ccy": attributes["Ccy"]} if "Ccy" in attributes else {}
        try:
            self._binder.start(
                self._model, self._nodes, self._objects, self._namespace + name, currency, {}
            )
            is_stray = level <= _PART + 1 and isinstance(self._nodes[-1], SkipNode)
        except XmlContextError:
            is_stray = True
        if is_stray:
            raise StatementError(
                f"{shown(name)} is repeated, or does not belong here in {self.format}", self._line
            )

    def _too_large(self) -> StatementError:
        return StatementError(
            f"the entry is past the limit of {TRANSACTIONS_MAX:,} transactions, "
            f"{PART_ELEMENTS_MAX:,} elements or {PART_CHARACTERS_MAX:,} characters",
            self._part_line,
        )

    def _open_document(self, namespace: str) -> None:
        found = re.search(r"camt\.([0-9]{3})\.001\.([0-9]{2})", namespace)
        if not found or found[1] not in _FORMATS or int(found[2]) < 2:
            raise StatementError(
                f"the Document is {shown(namespace.rpartition(':')[2])}, and only camt.053 and "
                "camt.054 from version 02 are read",
                self._line,
            )
        if self.format not in (None, _FORMATS[found[1]]):
            raise StatementError("the file mixes camt.053 and camt.054; split it", self._line)
        self.format = _FORMATS[found[1]]
        module = f"camt_{found[1]}_001_{min(int(found[2]), _VERSION_MAX):02}"
        model = import_module(f"pyiso20022.camt.{module}").Document
        self._model, self._namespace = model, f"{{{model.Meta.namespace}}}"

    def _characters(self, text: str) -> None:
        if self._nodes and not self._skipping:
            self._content += text
            if len(self._content) > LINE_CHARACTERS_MAX:
                self._content = self._content.strip()
                self._since_tag = max(self._since_tag, len(self._content))

    def _end(self, tag: str) -> None:
        self._depth -= 1
        if self._skipping:
            self._skipping -= 1
            return
        if not (level := len(self._nodes)):
            return
        name, content = tag.rpartition(" ")[2], self._content.strip()
        self._content = ""
        self._part_characters += len(content)
        if self._part_characters > PART_CHARACTERS_MAX:
            raise self._too_large()
        if content and name in _AMOUNTS and not _DECIMAL.fullmatch(content):
            raise StatementError(f"{name} {shown(content)} is not a decimal number", self._line)
        try:
            self._binder.end(
                self._nodes, self._objects, self._namespace + name, content or None, None
            )
        except ParserError:
            raise StatementError(f"{name} cannot be {shown(content)}", self._line) from None
        if level == _PART:
            self._ready.append(Part(name, self._part_line, self._objects[-1][1]))
        elif level == _STATEMENT:
            self._has_statement = True
            self._ready.append(Part("", self._line, None))
        if level <= _PART:
            # The statement must not collect its entries.
            self._objects.clear()
