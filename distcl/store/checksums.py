"""The format version and the checksum that each stored file carries.

A checksum also covers the file's name, so that one file cannot pass for another.
The functions that read raise one of MALFORMED for a damaged file.
"""

import hashlib
import json
from collections.abc import Mapping

import safetensors

from distcl.hashing import digest
from distcl.store.formats import FORMAT, Document, check_format
from distcl.store.migrations import documents as migrations

MALFORMED = (ValueError, LookupError, TypeError, AttributeError, RecursionError, safetensors.SafetensorError)
"""What parsing raises for content that distcl did not write."""
_BLANK = "0" * 64
HTML_COMMENT = "<!-- {} -->"


def encode_json(name: str, document: Mapping[str, object]) -> bytes:
    """The checksum covers the values, so it survives a change of indentation or line ends."""
    as_read = json.loads(json.dumps(document, allow_nan=False))
    return json.dumps({"format": FORMAT, **as_read, "checksum": digest(name, as_read)}).encode()


def decode_json(name: str, content: bytes, source: str) -> Document:
    document = json.loads(content)
    if (checksum := _take_checksum(document, source)) not in (None, digest(name, document)):
        raise ValueError(f"the checksum is not {checksum}")
    return migrations.upgrade_json(name, document)


def tensor_metadata(facts: Mapping[str, object]) -> dict[str, str]:
    """The metadata of a safetensors file, with a blank checksum that `with_checksum` fills in."""
    return {"distcl": json.dumps({"format": FORMAT, "checksum": _BLANK, **facts})}


def tensor_facts(content: bytes) -> Document:
    metadata = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])["__metadata__"]
    return migrations.upgrade_tensor_metadata(metadata)


def with_checksum(name: str, content: bytes) -> bytes:
    return content.replace(_BLANK.encode(), _tensor_checksum(name, content, _BLANK).encode(), 1)


def check_tensors(name: str, content: bytes, source: str) -> None:
    if (checksum := _take_checksum(tensor_facts(content), source)) is None:
        safetensors.deserialize(content)
    elif checksum != _tensor_checksum(name, content, checksum):
        raise ValueError(f"the checksum is not {checksum}")


def with_last_line_checksum(text: bytes, comment: str = "# {}") -> bytes:
    """For a report or an exported config. These lie outside any record, so the line shows that they are unedited."""
    return text + comment.format(f"distcl sha256 {hashlib.sha256(text).hexdigest()}").encode() + b"\n"


def is_unedited(content: bytes) -> bool:
    if migrations.is_report_without_checksum(content):
        return True
    text = content[: content.rfind(b"\n", 0, -1) + 1]
    return any(with_last_line_checksum(text, comment) == content for comment in ("# {}", HTML_COMMENT))


def _tensor_checksum(name: str, content: bytes, stated: str) -> str:
    """Hashes the name and the whole file, apart from the checksum inside it."""
    start, view, total = content.index(stated.encode()), memoryview(content), hashlib.sha256(name.encode())
    total.update(view[:start])
    total.update(view[start + len(stated) :])
    return total.hexdigest()


def _take_checksum(document: Document, source: str) -> str | None:
    check_format(version := int(document.pop("format")), source)
    return str(document.pop("checksum")) if migrations.must_have_checksum(version) or "checksum" in document else None
