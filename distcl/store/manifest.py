"""A folder's manifest, distcl.json, says what the folder holds and what its results depend on."""

from dataclasses import asdict, dataclass, field
from typing import Literal, cast

from distcl.config.keys import NON_RESULT_KEYS, Values
from distcl.errors import InputError
from distcl.plugins.method_code import MethodCode, SourceFiles
from distcl.store.folder import Folder
from distcl.store.formats import MANIFEST, METHOD_COPY, Document

Kind = Literal["run", "study", "comparison"]


@dataclass(frozen=True)
class Manifest:
    kind: Kind
    settings: Values
    """Every setting. A comparison has only those that its methods share."""
    counts: dict[str, int]
    """How many classes and tasks there are, which the settings may leave to the data."""
    fixed: Values
    """What else must not change: hashes of the data and of a user's code, the revision and some options."""
    command: list[str]
    """Arguments of distcl that give these settings."""
    overrides: list[str] = field(default_factory=list)
    """The settings in which the folder's first command departed from the preset of its day."""
    added: Values = field(default_factory=dict)
    """The old value of each setting that is marked as `Added`."""
    built_in_code: str | None = None
    """The fingerprint of distcl's code for the method, when training began."""
    code: MethodCode | None = None
    """The code of a user's method, or None for a built-in one."""
    grey_bits: int | None = None
    """How many bits the 16-bit grey images of its data really use, if it has any."""
    space: Values = field(default_factory=dict)
    """A study's search space."""
    pinned_space: Values = field(default_factory=dict)
    """What the study searched before its latest command fixed it with --set."""
    methods: list[str] = field(default_factory=list)
    """Only a comparison has `methods`, `seeds` and `runs`."""
    seeds: list[int] = field(default_factory=list)
    runs: list[str] = field(default_factory=list)

    @property
    def method_name(self) -> str:
        return str(self.settings["method.name"])

    @property
    def revision(self) -> int:
        return cast(int, self.fixed.get("method revision", 1))

    @property
    def first_tasks(self) -> int | None:
        return cast(int | None, self.fixed.get("--first-tasks"))

    def identity(self) -> Values:
        """All that must stay the same for the results in one folder to belong together."""
        ignored = NON_RESULT_KEYS | {key for key, old in self.added.items() if self.settings.get(key) == old}
        ignored |= {"method.name"} if "method code" in self.fixed else set()  # the file may move
        return {key: value for key, value in self.settings.items() if key not in ignored} | self.fixed

    def write(self, folder: Folder) -> None:
        document = asdict(self)
        if self.code:
            for name, source in document["code"]["files"].pop("sources").items():
                folder.write(f"{METHOD_COPY}/{name}", source.encode())
        folder.write_json(MANIFEST, document)


def find_manifest(folder: Folder) -> Manifest | None:
    return folder.read_as(MANIFEST, _parse)


def _parse(document: Document) -> Manifest:
    if code := document.get("code"):
        document["code"] = MethodCode(**code | {"files": SourceFiles(**code["files"])})
    return Manifest(**document)


def read_manifest(folder: Folder, *kinds: Kind) -> Manifest:
    manifest = find_manifest(folder)
    if manifest is None:
        raise InputError(f"{folder} holds no distcl {' or '.join(kinds)}: it has no {MANIFEST}.")
    if manifest.kind not in kinds:
        raise InputError(f"{folder} holds a {manifest.kind}, and this needs a {' or a '.join(kinds)}.")
    return manifest
