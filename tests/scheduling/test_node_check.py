import os
import subprocess

import pytest
import torch

from distcl.cluster import compute
from distcl.errors import InputError, StorageError
from distcl.scheduling.node_check import check_node, software
from distcl.store.folder import Folder
from distcl.store.formats import MANIFEST, RECORD
from helpers import cli, needs_isolation


@pytest.fixture
def folder():
    Folder("study").write(MANIFEST, b"{}")
    return Folder("study")


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a working GPU")
def test_a_gpu_that_is_listed_but_unusable_is_refused_and_nothing_trains_on_the_cpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)  # as under a driver that is too old
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert compute.this_machine()[0]["GPU"] == 1
    outcome = cli("train", "digits", "--preset", "smoke", "--out", "run")
    assert (outcome.status, "torch cannot use" in outcome.err, "driver 580" in outcome.err) == (2, True, True)
    assert not os.path.exists("run/scores")


@pytest.mark.parametrize("name", ["distcl", "torch"])
def test_a_node_with_other_software_is_refused(folder, name):
    with pytest.raises(InputError, match=f"has {name} {software()[name]}, and the driver has 0.1"):
        check_node(folder, software() | {name: "0.1"})


def test_a_good_node_is_checked_once_and_leaves_no_file(folder):
    check_node(folder, software())
    assert (sorted(os.listdir("study")), len(os.listdir(f"study/{RECORD}"))) == ([RECORD, MANIFEST], 1)
    folder.delete(MANIFEST)
    check_node(folder, software())
    with pytest.raises(InputError, match="does not share"):
        check_node(Folder("another"), software())


@needs_isolation
def test_a_node_that_mounts_the_results_read_only_is_refused(folder):
    subprocess.run(["mount", "--bind", "-o", "ro", "study", "study"], check=True)
    try:
        with pytest.raises(StorageError, match=r"cannot write the results.*Read-only"):
            check_node(folder, None)
    finally:
        subprocess.run(["umount", "study"], check=True)
