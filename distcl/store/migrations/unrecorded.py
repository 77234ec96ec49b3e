"""Formats 1 to 4 kept no record of what they wrote. Their files are known by what they hold, or by a state's key."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from distcl.store import formats as names
from distcl.store.checksums import MALFORMED, is_unedited, tensor_facts
from distcl.store.folder import Folder
from distcl.store.manifest import Manifest
from distcl.store.method_copy import read_copy
from distcl.store.state_store import KEY

_STATE_OR_SCORES = rf"states/{KEY}(\.progress)?\.safetensors|scores/{KEY}\.json"
Tables = Mapping[str, bytes] | None
"""For a comparison: the table files that the folder's stored result gives."""
Recogniser = Callable[[Folder, str], bool]
"""Whether distcl wrote a file, or an inner run or study, that is not in the record."""


def recogniser(folder: Folder, stored: Manifest | None, tables: Tables) -> Recogniser:
    """It recognises nothing in a folder that has a record."""
    if stored is None or folder.is_recorded(names.MANIFEST):
        return lambda part, name: False
    return partial(_wrote, stored, tables or {})


def _wrote(manifest: Manifest, tables: Mapping[str, bytes], part: Folder, name: str) -> bool:
    subfolder, _, inner = name.partition("/")
    if re.fullmatch(names.SEARCH_OR_SEED, inner):
        return any(run.startswith(f"{subfolder}/") for run in manifest.runs)
    if name == names.MANIFEST or re.fullmatch(f"{_STATE_OR_SCORES}|{names.TESTED_RUN}", name):
        return True
    if subfolder == names.METHOD_COPY:
        copy = read_copy(part, manifest.code) if manifest.code else None
        return copy is not None and inner in copy.sources
    if re.fullmatch(names.EVENT_FILES, name):
        return any(tag in (part.read(name) or b"") for tag in (b"by_task/", b"accuracy_on/task_", b"_hparams_"))
    if re.fullmatch(rf"{names.JOURNAL}|{names.JOURNAL_PARTS}/\d+\.log", name):
        return (part.read(name) or b"").startswith(b'{"op_code"')
    return not inner and _is_own_content(name, part.read(name) or b"", tables)


def _is_own_content(name: str, content: bytes, tables: Mapping[str, bytes]) -> bool:
    if name in names.TABLES:
        # Format 1's CSV ends before the two columns of the weighted average. Only a CSV has these line ends.
        return name in tables and content in (tables[name], re.sub(rb"(,\w*){2}\r\n", b"\r\n", tables[name]))
    if name == names.REPORT:
        return is_unedited(content)
    if name == names.VERDICT_MARK:
        return not content
    if name == names.KEPT_IMAGES:
        with suppress(*MALFORMED):
            return "format" in tensor_facts(content)
    return re.match(rb'(\xef\xbb\xbf)?\{\s*"format": \d+,', content) is not None
