"""Results in a bucket, on a real S3 server."""

import pytest

from distcl.errors import InputError
from distcl.store import driver_lock
from distcl.store.folder import Folder
from helpers import needs_isolation, search, train_json, uses_ray
from testbed import running_testbed

pytestmark = [needs_isolation, uses_ray]


@pytest.fixture(scope="module")
def testbed(tmp_path_factory):
    with running_testbed(tmp_path_factory.mktemp("testbed")) as testbed:
        yield testbed


def test_a_lease_keeps_a_second_driver_out_of_a_bucket_until_the_first_is_dead(testbed, monkeypatch):
    monkeypatch.setattr(driver_lock, "HEARTBEAT_SECONDS", 0.3)
    folder = Folder(testbed.uri("leased"))
    with driver_lock.driver_lock(folder), pytest.raises(InputError, match="Another distcl"):
        driver_lock.driver_lock(folder).__enter__()
    folder.write(driver_lock.LOCK, b"0 a-dead-driver")
    assert not driver_lock.is_live(folder)
    with driver_lock.driver_lock(folder):
        assert driver_lock.is_live(folder)


def test_overwrite_leaves_what_a_new_folder_would_have_and_the_users_own_objects(testbed):
    used, fresh = Folder(testbed.uri("used")), Folder(testbed.uri("fresh"))
    search({"method.alpha": [1, 2]}, used.location, test_winner=True)
    used.write("notes/todo.txt", b"mine")
    train_json("--method", "er", "--overwrite", out=used.location)
    train_json("--method", "er", out=fresh.location)
    assert used.names() == sorted([*fresh.names(), "notes"])
    assert [used.names(name) for name in ("states", "scores")] == [fresh.names(name) for name in ("states", "scores")]
    assert used.read("notes/todo.txt") == b"mine"
