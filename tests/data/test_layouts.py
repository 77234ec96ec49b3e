"""Folders as users really arrange them: each is read rightly, or refused with the flag that settles it."""

import logging
import os
import shutil
import unicodedata
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import distcl
from distcl.data.class_names import lookalikes
from distcl.data.decoding import open_rgb
from distcl.data.listing import Inventory
from distcl.data.sources.image_files import find_images
from helpers import cli, write_class_folders

PETS = {"cat": 5, "dog": 5}


def write(*folders, classes=PETS):
    for seed, folder in enumerate(folders):
        write_class_folders(Path("photos", folder), classes, size=8, seed=seed)


def plan(*options, command="train"):
    return cli(
        command, "photos", "--method", "er", "--preset", "smoke", "--dry-run", "--no-estimate", *options, "--json"
    )


def read(*options, command="train"):
    """The splits' folders, each class's counts and what was left out, all relative to photos/."""
    data = plan(*options, command=command).json["plan"]["data"]
    return (
        {role: os.path.relpath(place, "photos") for role, place in data["splits"].items()},
        {each["name"]: (each["training_images"], each["scored_images"]) for each in data["classes"]},
        {os.path.relpath(each["path"], "photos"): each["reason"] for each in data["left_out"]},
    )


def refusal(*options):
    outcome = plan(*options)
    assert outcome.status == 2, outcome.err
    return outcome.err


def test_a_class_named_train_with_subfolders_is_not_taken_for_a_split():
    write("bus", "car", "train", classes={"may": 3, "june": 2})
    message = refusal()
    assert "classes are bus, car, train, add --layout classes" in message
    assert "classes are june, may, add --layout splits" in message
    assert read("--layout", "classes")[1] == dict.fromkeys(["bus", "car", "train"], (4, 1))
    assert read("--layout", "splits")[1:] == (
        {"june": (1, 1), "may": (2, 1)},
        dict.fromkeys(["bus", "car"], "not one of the splits"),
    )


@pytest.mark.parametrize("name", ["train", "toy train", "test"])
def test_a_class_with_a_splits_name_and_images_of_its_own_is_a_class(name):
    write(".", classes={name: 5, "bus": 5})
    assert set(read()[1]) == {name, "bus"}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("Training", "Test"),
        ("TRAIN", "Testing"),
        ("training_set", "test_set"),
        ("trainset", "TestData"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train2017", "val2017"),
        ("archive/Train", "archive/Validation"),
    ],
)
def test_splits_are_found_under_their_usual_names(train, test):
    write(train, test)
    assert read() == ({"train": train, "test": test}, dict.fromkeys(PETS, (5, 5)), {})


def test_dev_is_the_validation_split():
    write("train", "test")
    write_class_folders("photos/dev", {"cat": 2, "dog": 3}, seed=7)
    assert read()[:2] == ({"train": "train", "validation": "dev", "test": "test"}, {"cat": (7, 5), "dog": (8, 5)})
    assert read(command="tune")[1] == {"cat": (5, 1), "dog": (5, 2)}  # the verdict gets the other half


def test_top_folders_that_hold_the_same_names_are_never_silently_classes():
    write("2024", "2025")
    write_class_folders("photos/2025", {"bird": 5})
    assert all(words in refusal() for words in ("--layout classes", "--layout batches", "name them train"))
    assert set(read("--layout", "classes")[1]) == {"2024", "2025"}
    assert read("--layout", "batches")[1] == {"bird": (4, 1), "cat": (8, 2), "dog": (8, 2)}
    assert "needs a folder named train" in refusal("--layout", "splits")
    assert "--layout: layout cannot be months" in refusal("--layout", "months")


@pytest.mark.parametrize(
    ("folders", "is_refused"),
    [
        (["2024/cat", "2025/cat"], True),
        (["2024/cat", "2024/dog", "2025/Cat", "2025/Dog", "unsorted"], True),
        (["train/may", "train/june", "toy train/july"], True),
        (["cat/images", "dog/images"], False),
        (["cat/2020", "cat/misc", "dog/2021", "dog/misc"], False),
        (["cat/may", "cat/june", "dog", "eel"], False),
    ],
)
def test_subfolders_raise_doubt_only_where_they_could_be_the_classes(folders, is_refused):
    write(".", classes=dict.fromkeys(folders, 3))
    outcome = plan()
    assert (outcome.status, "two ways" in outcome.err) == (2 * is_refused, is_refused)


def test_a_folder_around_the_classes_is_not_learnt_as_one_class():
    write("flower_photos")
    assert "If flower_photos is its one class" in refusal()
    assert set(read("--layout", "batches")[1]) == set(PETS)


def test_a_run_remembers_its_layout_and_an_extension_does_not_inherit_it():
    write("2024", "2025")
    first = cli("train", "photos", "--preset", "smoke", "--layout", "batches", "--out", "run", "--json").json
    assert cli("train", "--out", "run", "--json").json == first
    second = cli("extend", "run", write_class_folders("more", {"eel": 3}), "--json").json
    assert second["classes"] == ["cat", "dog", "eel"]


def test_all_that_is_left_out_is_named_with_its_reason():
    write("train", "val", "extra", "train/.trash")
    write(".", classes={"test": 2, "train/empty": 0})
    for name in ("readme.txt", "train/cat/raw.cr2", "train/cat/.DS_Store", "train/stray.png", "val/dog/x.xml"):
        Path("photos", name).touch()
    Path("photos/train/dog/gone.jpg").symlink_to("nowhere.jpg")
    Path("photos/train/dog/loop").symlink_to("..")
    other_type = "not of an image type that distcl reads"
    assert read()[2] == {
        "extra": "not one of the splits",
        "readme.txt": other_type,
        "test": "a test split without labels",
        "train/.trash": "hidden",
        "train/cat/raw.cr2": other_type,
        "train/dog/gone.jpg": "a link that leads nowhere",
        "train/dog/loop": "a link to a folder that is read already",
        "train/empty": "holds no images",
        "train/stray.png": "in no class's folder",
        "val/dog/x.xml": other_type,
    }
    printed = plan().err
    assert all(f"photos/{path}" in printed and reason in printed for path, reason in read()[2].items())
    assert "cat 5 + 5, dog 5 + 5" in printed


def test_classes_and_images_that_the_scenario_leaves_out_are_counted():
    write(".", classes=dict.fromkeys("abc", 10))
    printed = plan("--set", "scenario.classes=2", "--set", "scenario.images_per_class=5").err
    assert ("scenario settings): c." in printed, "settings): 6 of the images" in printed) == (True, True)


def test_a_link_to_a_folder_inside_a_class_is_followed_once():
    write(".", "../elsewhere")
    for name in ("first", "second"):
        Path("photos/cat", name).symlink_to(Path("elsewhere/cat").resolve())
    assert len(find_images(Path("photos/cat"), Inventory())) == 10


def test_images_are_found_in_the_order_of_their_paths():
    paths = list(map(Path, ["a/b/z.png", "a/b-1/a.png", "a/b.png", "a b.png", "a.png", "z.png"]))
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert list(map(Path, find_images(Path(), Inventory()))) == paths == sorted(paths)


def test_duplicates_across_splits_and_across_classes_are_named_before_training(caplog):
    write("train", "test")
    shutil.copy("photos/train/cat/0.png", "photos/test/cat/copy.png")
    open_rgb(Path("photos/train/dog/1.png")).save("photos/train/cat/other format.bmp")
    shutil.copy("photos/train/dog/2.png", "photos/train/dog/harmless.png")
    outcome = plan()
    found = {
        kind: [
            sorted(os.path.relpath(path, "photos") for path in group) for group in outcome.json["plan"]["data"][kind]
        ]
        for kind in ("trained_and_scored", "in_several_classes")
    }
    assert found == {
        "trained_and_scored": [["test/cat/copy.png", "train/cat/0.png"]],
        "in_several_classes": [["train/cat/other format.bmp", "train/dog/1.png"]],
    }
    assert ("copy.png" in outcome.err, "other format.bmp" in outcome.err) == (True, True)
    assert "copy.png" not in plan(command="tune").err  # which does not open the test set
    with caplog.at_level(logging.WARNING, "distcl"):
        distcl.train("photos", method="ridge", preset="smoke")
    assert "copy.png" in caplog.text


def test_class_names_that_look_alike_are_pointed_out():
    write(".", classes={"Cup": 3, "cup": 3})
    assert "'Cup' and 'cup' are learnt as different classes" in plan().err


@given(
    st.text("abcéß ", min_size=1).filter(str.strip), st.sampled_from(["NFC", "NFD"]), st.sampled_from(" _-\xa0\u200b")
)
def test_a_name_in_another_case_spacing_or_form_looks_alike(name, form, space):
    changed = unicodedata.normalize(form, name.upper().replace(" ", space)) + space
    assert lookalikes([changed, name, name + "x"], [name]) == {changed: name}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["scenario.order=[2,3,10,11]"], "can be read in two ways"),
        (["scenario.order=[2,3,10,11]", "scenario.order_by=name"], ["2", "3", "10", "11"]),
        (["scenario.order=[2,3,10,11]", "scenario.order_by=label"], ["10", "11", "8", "9"]),
        (["scenario.order=[1,0]"], ["1", "0"]),
        (["scenario.order=[zebra, 10, 'été']"], ["zebra", "10", "été"]),
        (["scenario.order=[zebro, 10]"], "Did you mean zebra?"),
        (["scenario.order=[2, 40]"], "the labels run from 0 to 13"),
        (["scenario.order=[zebra, zebra]"], "has zebra twice"),
        (["scenario.order=shufled"], "'labels' or 'shuffled'"),
    ],
)
def test_the_order_gives_the_classes_that_the_user_meant_or_is_refused(settings, expected):
    write(".", classes=dict.fromkeys([*map(str, range(12)), "zebra", unicodedata.normalize("NFD", "été")], 2))
    options = [word for each in settings for word in ("--set", each)]
    assert expected in refusal(*options) if isinstance(expected, str) else list(read(*options)[1]) == expected


def test_training_from_scratch_on_few_images_suggests_ridge():
    write(".")
    assert f"distcl train {Path('photos').resolve()} --method ridge" in plan().err
    assert "ridge" not in plan("--set", "model.backbone=resnet18.a1_in1k", "--set", "images.size=32").err.replace(
        str(Path.cwd()), ""
    )
