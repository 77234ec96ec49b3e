"""Formats 1 to 4 kept no record of what they wrote. Their files are known by what they hold, or by a state's key."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from distcl.store import file_names as names
from distcl.store.checksums import MALFORMED, is_unedited, tensor_facts
from distcl.store.folder import Folder
from distcl.store.manifest import Manifest
from distcl.store.method_copy import read_copy
from distcl.store.state_store import KEY


@dataclass(frozen=True)
class UnrecordedFolder:
    manifest: Manifest
    tables: Mapping[str, bytes]
    """Those that a comparison's stored result gives."""

    def wrote(self, part: Folder, name: str) -> bool:
        """`part` is the folder itself, or one of its PARTS."""
        if re.fullmatch(rf"states/{KEY}(\.progress)?\.safetensors|scores/{KEY}\.json|{names.MANIFEST}", name):
            return True
        if name.startswith(f"{names.METHOD_COPY}/"):
            copy = read_copy(part, self.manifest.code) if self.manifest.code else None
            return copy is not None and name.partition("/")[2] in copy.sources
        if re.fullmatch(names.EVENT_FILES, name):
            return any(tag in (part.read(name) or b"") for tag in (b"by_task/", b"accuracy_on/task_", b"_hparams_"))
        if re.fullmatch(rf"{names.JOURNAL}|{names.JOURNAL_PARTS}/\d+\.log", name):
            return (part.read(name) or b"").startswith(b'{"op_code"')
        return "/" not in name and self._is_own_content(name, part.read(name) or b"")

    def _is_own_content(self, name: str, content: bytes) -> bool:
        if name in names.TABLES:
            return content == self.tables.get(name)
        if name in (names.REPORT, names.VERDICT_MARK):
            return is_unedited(content) if name == names.REPORT else not content
        if name == names.KEPT_IMAGES:
            with suppress(*MALFORMED):
                return "format" in tensor_facts(content)
        return re.match(rb'(\xef\xbb\xbf)?\{\s*"format": \d+,', content) is not None
