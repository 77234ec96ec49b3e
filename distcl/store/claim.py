"""Decides whether a command may write to a folder: it is new, holds the same work, or holds nothing of value."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from distcl.errors import InputError, StorageError
from distcl.store.driver_lock import driver_lock
from distcl.store.folder import Folder
from distcl.store.formats import BACKUP, MANIFEST, METHOD_COPY, RESULT
from distcl.store.journal import JournalFile
from distcl.store.manifest import Manifest, find_manifest
from distcl.store.migrations.unrecorded import Tables, recogniser
from distcl.store.ownership import child_names, delete_results, refuse_foreign_files, update_record
from distcl.store.result import RunFailure
from distcl.store.state_store import StateStore

_RESTART = "Choose another --out, or add --overwrite to delete its results and start anew."


def trained_manifest(folder: Folder) -> Manifest | None:
    """The folder's manifest, if anything has been trained there."""
    manifest = _existing_manifest(folder)
    return manifest if manifest and _holds_results(folder, manifest) else None


def check_available(folder: Folder, manifest: Manifest, overwrite: bool = False, tables: Tables = None) -> bool:
    """Refuses a folder that holds other results. Returns whether claiming it would delete what is there."""
    stored = _existing_manifest(folder)
    conflict = _conflict(stored, manifest) if stored else None
    if stored is None and (taken := sorted({"states", "scores"} & set(folder.names()))):
        raise InputError(
            f"{folder} has a {taken[0]} folder that is not distcl's, or it has lost its {MANIFEST}. "
            "Choose another --out. If the file is lost, that folder's can be copied here."
        )
    if stored and conflict and not overwrite and _holds_results(folder, stored):
        raise InputError(f"{folder} {conflict}")
    refuse_foreign_files(folder, manifest, recogniser(folder, stored, tables))
    return stored is not None and (overwrite or conflict is not None)


@contextmanager
def claim(folder: Folder, manifest: Manifest, overwrite: bool = False, tables: Tables = None) -> Iterator[None]:
    """Locks the folder for this process, empties it if it must start anew, and writes the manifest."""
    check_available(folder, manifest, overwrite, tables)
    with driver_lock(folder):
        claim_subfolder(folder, manifest, overwrite, tables)  # which checks again: another driver may have been here
        yield


def claim_subfolder(folder: Folder, manifest: Manifest, overwrite: bool = False, tables: Tables = None) -> None:
    """As `claim`, for a driver that already holds the lock on this folder or on one above it."""
    starts_anew = check_available(folder, manifest, overwrite, tables)
    children = update_record(folder, tables)
    if starts_anew:
        delete_results(folder, children)
    elif stored := trained_manifest(folder):
        built_in_code = stored.built_in_code or manifest.built_in_code
        manifest = replace(manifest, overrides=stored.overrides, built_in_code=built_in_code)
    manifest.write(folder)


def subfolders(folder: Folder, manifest: Manifest) -> list[tuple[Folder, Manifest]]:
    """The tested winners inside a study, or the runs and studies inside a comparison."""
    return [(folder / name, inner) for name in child_names(folder, manifest) if (inner := find_manifest(folder / name))]


def _existing_manifest(folder: Folder) -> Manifest | None:
    if not folder.remote and folder.path.is_file():
        raise InputError(f"--out {folder} is a file, and must be a folder.")
    try:
        return find_manifest(folder) if {MANIFEST, BACKUP} & set(folder.names()) else None
    except StorageError as error:
        raise InputError(str(error)) from error


def _holds_results(folder: Folder, manifest: Manifest) -> bool:
    if manifest.kind == "comparison":
        return any(_holds_results(*each) for each in subfolders(folder, manifest))
    store = StateStore(folder)
    inherited = 1 if "extends" in manifest.fixed else 0  # an extension begins by copying its parent's last state
    # What is left of a first task that diverged must not block a rerun with other settings.
    failure = RunFailure.read(folder)
    unfinished = set() if failure and failure.kind == "diverged" else store.unfinished_keys()
    if len(store.scored_keys() | store.stored_keys() | unfinished) > inherited:
        return True
    # The user may have deleted the states and scores to save space.
    return folder.read(RESULT) is not None or b'"intermediate_value"' in JournalFile(folder).content


def _conflict(stored: Manifest, wanted: Manifest) -> str | None:
    """Why the two cannot share a folder, if they cannot."""
    if stored.kind != wanted.kind:
        return f"holds a {stored.kind}, and this needs a {wanted.kind}. {_RESTART}"
    before, now = wanted.added | stored.identity(), wanted.added | wanted.identity()
    changed = [key for key in sorted(before | now) if before.get(key) != now.get(key)]
    if not changed:
        return None
    if changed == ["method revision"]:
        return (
            f"was trained by revision {stored.revision} of its method, and this distcl has revision "
            f"{wanted.revision}, whose results differ. {_RESTART}"
        )
    lines = [f"  {key}: {before.get(key, 'unset')} there, {now.get(key, 'unset')} now" for key in changed]
    if "method code" in changed and stored.code:
        lines.append(f"  The code that trained it is in its {METHOD_COPY} folder.")
    return "\n".join([f"holds a {wanted.kind} with other settings, code or data. {_RESTART}", *lines])
