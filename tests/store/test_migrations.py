"""What a reader sees in place of the facts that an earlier format lacks."""

from pathlib import Path

import pytest

from distcl.errors import DamagedFileError
from distcl.store.checksums import is_unedited
from distcl.store.config_file import read_config
from distcl.store.folder import Folder
from distcl.store.kept_images import KeptImages
from distcl.store.manifest import read_manifest
from distcl.store.result import read_result
from distcl.store.state import State
from distcl.store.state_store import StateStore
from helpers import ROOT


def stored_run(version):
    return Folder(ROOT / f"tests/stored/format-{version}/run")


def test_format_1_was_trained_on_an_unknown_device_by_the_first_revision():
    result, store = read_result(stored_run(1)), StateStore(stored_run(1))
    state = State.from_bytes(store.require(result.state))
    unknown = [{"device": None, "precision": None, "workers": None, "revision": 1}] * len(result.matrix)
    assert result.trained_with == state.scores.trained_with == store.scores(result.state).trained_with == unknown
    assert (state.frozen, result.output_classes) == (None, list(range(len(result.classes))))
    assert read_config(ROOT / "tests/stored/format-1/best.yaml").origin["revision"] == 1


@pytest.mark.parametrize("version", range(1, 6))
def test_a_run_knows_as_much_of_its_images_as_its_format_stored(version):
    kept = KeptImages.read(stored_run(version))
    assert len(kept.seen_hashes) == len(kept.seen_labels) == len(kept.seen_in_training) == len(kept.seen_signatures)
    assert (len(kept.seen_hashes) > 0, kept.seen_signatures.any()) == (version >= 3, version >= 5)
    assert read_manifest(stored_run(version), "run").grey_bits == (16 if version < 5 else None)


def test_only_a_file_from_before_format_4_may_lack_its_checksum():
    Path("old.json").write_text('{"format": 3, "a": 1}')
    Path("new.json").write_text('{"format": 4, "a": 1}')
    assert Folder(".").read_json("old.json") == {"a": 1}
    with pytest.raises(DamagedFileError):
        Folder(".").read_json("new.json")


def test_a_report_without_a_checksum_is_known_by_its_title():
    assert is_unedited(b"<title>distcl run: er on digits</title>")
    assert not is_unedited(b"<title>My run</title>")
    assert not is_unedited(b"<title>distcl run: edited</title>\n<!-- distcl sha256 0 -->\n")
