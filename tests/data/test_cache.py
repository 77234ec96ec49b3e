"""The cache never answers for other images, is private, and stays within its limit."""

import gc
import os
from pathlib import Path

import pytest
from PIL import Image

from distcl.data.cache import cached_copy
from distcl.data.sources.source import Source
from distcl.errors import InputError
from helpers import resolved, write_class_folders


@pytest.fixture(autouse=True)
def own_cache(monkeypatch):
    monkeypatch.setenv("DISTCL_CACHE", "cache")


def load(folder):
    return Source(resolved("er", folder).settings).split("train")


def test_swapping_the_names_of_class_folders_with_like_files_gives_the_new_labels():
    for name, level in (("a", 0), ("b", 200)):
        Path("photos", name).mkdir(parents=True)
        for index in range(3):
            Image.new("L", (8, 8), level + index).save(path := f"photos/{name}/{index}.bmp")
            os.utime(path, (1, 1))
    before = load("photos").images.open(0).getpixel((0, 0))
    for old, new in ("ac", "ba", "cb"):
        os.rename(f"photos/{old}", f"photos/{new}")
    assert before[0] < 100 < load("photos").images.open(0).getpixel((0, 0))[0]


def test_no_other_user_can_reach_the_images_also_in_a_cache_that_was_open():
    Path("cache/decoded").mkdir(0o755, parents=True)
    load(write_class_folders("photos", {"a": 5}))
    assert Path("cache/decoded").stat().st_mode & 0o077 == 0


def test_the_least_recently_used_make_room_but_none_that_is_in_use_nor_a_file_of_the_users(monkeypatch):
    monkeypatch.setenv("DISTCL_CACHE_GB", "0.00011")  # three of these
    folders = [write_class_folders(f"photos-{seed}", {"a": 10}, seed=seed) for seed in range(8)]
    in_use = load(folders[0])
    (mine := Path(in_use.images.pixels.filename).with_name("mine.txt")).touch()
    files = []
    for folder in [*folders[1:4], folders[2], *folders[4:6]]:
        files.append(Path(load(folder).images.pixels.filename))
        gc.collect()
    assert [file.exists() for file in files] == [False, True, False, True, True, True]
    assert Path(in_use.images.pixels.filename).exists()
    del in_use
    gc.collect()
    load(folders[6])
    assert sum(path.stat().st_size for path in Path("cache").rglob("*") if path.is_file()) <= 110_000
    assert mine.exists()


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("DISTCL_CACHE_GB", "lots")
    with pytest.raises(InputError, match="DISTCL_CACHE_GB cannot be lots"):
        load(write_class_folders("photos", {"a": 5}))


def test_a_copy_of_another_machines_pixels_is_fetched_once_and_again_if_damaged(monkeypatch, tmp_path):
    monkeypatch.setenv("DISTCL_CACHE", str(tmp_path / "cache"))
    original = Path("/head/decoded/key/pixels.npy")
    copy = cached_copy(original, [b"ab", b"c"])
    assert (cached_copy(original, [b"not read"]), copy.read_bytes()) == (copy, b"abc")
    copy.write_bytes(b"abx")
    assert cached_copy(original, [b"abc"]).read_bytes() == b"abc"
