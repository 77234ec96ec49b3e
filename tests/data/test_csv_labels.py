"""Labels in CSV files, as Roboflow, Kaggle and the hub lay them out."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from distcl.data.sources.source import Source
from helpers import cli, resolved

RED = {"cat": 40, "dog": 200}
PETS = ["cat", "dog", "dog", "cat", "dog"]


def write(folder, table=None, heading="file_name,label", row="{0}.png,{1}", pets=PETS):
    """Each image's colour tells its class."""
    rng = np.random.default_rng(list(folder.encode()))
    Path("photos", folder).mkdir(parents=True, exist_ok=True)
    for index, pet in enumerate(pets):
        pixels = rng.integers(40, size=(12, 12, 3)) + np.array([RED[pet], 0, 0])
        Image.fromarray(pixels.astype(np.uint8)).save(f"photos/{folder}/{index}.png")
    rows = [row.format(index, pet, int(pet == "cat"), int(pet == "dog")) for index, pet in enumerate(pets)]
    if table:
        Path("photos", table).write_text("\n".join([heading, *rows]) + "\n", newline="")


def plan(*options):
    return cli("train", "photos", "--preset", "smoke", "--dry-run", "--no-estimate", *options, "--json")


def counts(*options):
    """Also checks that every image has the class that its colour says."""
    classes = plan(*options).json["plan"]["data"]["classes"]
    for name in ("train", "test"):
        split = Source(resolved("er", "photos", **({"layout": options[1]} if options else {})).settings).split(name)
        for row, label in enumerate(split.labels):
            assert 0 <= split.images.open(row).getpixel((5, 5))[0] - RED[split.class_names[label]] + 20 < 80
    return {each["name"]: (each["training_images"], each["scored_images"]) for each in classes}


def test_roboflows_flat_splits_with_a_column_for_each_class():
    for split in ("train", "valid"):
        write(split, f"{split}/_classes.csv", "filename, Unlabeled, cat, dog", "{0}.png, 0, {2}, {3}")
    write("test", "test/_classes.csv", "filename, dog, cat", "{0}.png, {3}, {2}", PETS[1:])
    assert counts() == {"cat": (4, 1), "dog": (6, 3)}


def test_the_hubs_metadata_beside_flat_images_trains_and_evaluates():
    write(".", "metadata.csv", "file_name,caption,label", '{0}.png,"a pet, {0}",{1}', PETS * 4)
    assert counts() == {"cat": (6, 2), "dog": (10, 2)}
    assert cli("train", "photos", "--preset", "smoke", "--method", "ridge", "--out", "run", "--json").json[
        "matrix"
    ] == [[100]]
    assert cli("evaluate", "run", "photos", "--json").json["images"] == 4


@pytest.mark.parametrize(("folder", "table"), [("train", "labels.csv"), ("train_images", "train.csv")])
def test_kaggles_ids_without_suffixes_beside_unlabelled_test_images_with_the_same_ids(folder, table):
    write(folder, table, "id,pet", "{0},{1}")
    write(folder.replace("train", "test"), "sample_submission.csv", "id,pet", "{0},cat", PETS[::-1])
    Path("photos/test.csv").write_text("id,width\n0,12\n1,12\n")
    assert counts() == {"cat": (1, 1), "dog": (2, 1)}
    assert "Left out (no CSV file gives its class)" in plan().err


def test_a_column_may_give_the_split():
    write("images", "all.csv", "path,class,split", "images/{0}.png,{1},train")
    Path("photos/all.csv").write_text(Path("photos/all.csv").read_text().replace("4.png,dog,train", "4.png,dog,Test"))
    assert counts() == {"cat": (2, 0), "dog": (2, 1)}


@pytest.mark.parametrize(
    ("heading", "row"),
    [
        ("\ufeffFile Name;Label\r", "{0}.png;{1}\r"),
        ("file\tlabel", "{0}.png\t{1}"),
        ("My pets,,\n,,\nfile,label,", " {0}.png , {1} ,\n,,"),
        (",file,pet", "{0},{0}.png,{1}"),
        ("label,file", '"{1}",".\\{0}.png"'),
        ("", "{0}.png,{1}"),
    ],
)
def test_a_file_as_spreadsheets_and_pandas_save_it_gives_the_same(heading, row):
    write(".", "labels.csv", heading, row)
    assert counts() == {"cat": (1, 1), "dog": (2, 1)}


@pytest.mark.parametrize(
    ("heading", "row", "message"),
    [
        ("file,pet,owner", "{0}.png,{1},x", "unclear which column has their classes: file, pet, owner"),
        ("file,text", "{0}.png,pet {0}", "unclear which column"),
        ("file,cat,dog", "{0}.png,1,{3}", "line 3: an image has one class, and this has cat, dog"),
        ("file,label", "{0}.png,{1}\n0.png,eel", "line 3: "),
    ],
)
def test_labels_that_are_in_doubt_are_refused(heading, row, message):
    write(".", "labels.csv", heading, row)
    assert (plan().status, message in plan().err) == (2, True)


def test_flat_splits_without_labels_are_not_learnt_as_classes():
    write("train")
    write("test")
    assert "nothing gives the classes of the images in test, train" in plan().err
    assert plan("--layout", "classes").json["plan"]["classes"] == 2


def test_a_table_beside_class_folders_is_passed_over_only_if_it_agrees_with_them():
    write("cat", pets=["cat"] * 3)
    write("dog", pets=["dog"] * 3)
    rows = [f"{pet}/{index}.png,{pet}" for pet in RED for index in range(3)]
    Path("photos/metadata.csv").write_text("\n".join(["file_name,label", *rows]))
    assert counts() == {"cat": (2, 1), "dog": (2, 1)}
    os.rename("photos/dog/2.png", "photos/cat/3.png")
    Path("photos/metadata.csv").write_text("\n".join(["file_name,label", *rows[:-1], "cat/3.png,dog"]))
    assert "add --layout csv" in plan().err
    assert counts("--layout", "csv") == {"cat": (2, 1), "dog": (2, 1)}


def test_captions_are_never_taken_for_classes():
    for pet in RED:
        write(f"archive/train/{pet}", pets=[pet] * 3)
    rows = [f"train/{pet}/{index}.png,a {pet} of {index}" for pet in RED for index in range(3)]
    Path("photos/archive/captions.csv").write_text("\n".join(["file,text", *rows]))
    assert counts() == {"cat": (2, 1), "dog": (2, 1)}


def test_a_label_that_is_spelt_in_two_ways_is_refused_until_the_user_confirms_it():
    write(".", "labels.csv", pets=PETS * 2)
    Path("photos/labels.csv").write_text(Path("photos/labels.csv").read_text().replace("dog", "Dog", 2))
    assert "has the classes 'Dog' and 'dog'" in plan().err
    assert plan("--layout", "csv").json["plan"]["classes"] == 3
