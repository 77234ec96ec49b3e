"""Keeps users' text as text in a spreadsheet, a table or a terminal."""

import csv
import io
import re
from collections.abc import Iterable

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break it would start an optional argument
    "]": "{]}",
    "*": "{*}",
    "±": r"$\pm$",
}


def printable(text: str) -> str:
    """Spells out control characters, which could otherwise steer a terminal, and undecodable bytes."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda match: ascii(match[0])[1:-1], text)


def latex_text(text: str) -> str:
    return "".join(_LATEX.get(character, character) for character in printable(text).replace("\n", " "))


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", printable(text).replace("\n", " "))


def to_csv(rows: Iterable[Iterable[object]]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. Control characters are spelt out."""

    def cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        return ("'" if value.startswith(tuple("=+-@\t\r")) else "") + printable(value)

    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(cell, row) for row in rows)
    return buffer.getvalue()
