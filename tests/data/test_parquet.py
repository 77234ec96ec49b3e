"""Parquet files as the hub and its libraries really write them."""

import io
import json
import os
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from distcl.data.sources.source import Source, imagenet100_subset
from helpers import CPU, cli, resolved, write_class_folders

IMAGE = pa.struct({"bytes": pa.binary(), "path": pa.string()})


def write_table(path, cells, labels, names=("cat", "dog")):
    metadata = names and {"huggingface": json.dumps({"info": {"features": {"label": {"names": names}}}})}
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"image": pa.array(cells, IMAGE), "label": labels}, metadata=metadata), path)


def pictures(root, seed=0):
    return sorted(write_class_folders(root, {"cat": 5, "dog": 5}, seed=seed).rglob("*.png"))


def embedded(seed):
    return [{"bytes": path.read_bytes()} for path in pictures("scratch", seed)]


def train(folder="hub"):
    return cli("train", folder, "--method", "ridge", "--preset", "smoke", "--json")


LABELS = [0] * 5 + [1] * 5


@pytest.mark.parametrize("place", ["metadata.parquet", "cat/metadata.parquet"])
def test_a_table_without_images_beside_class_folders_is_left_out(place):
    pictures("photos")
    pq.write_table(pa.table({"file_name": ["cat/0.png"], "label": [0]}), Path("photos", place))
    outcome = train("photos")
    assert (outcome.json["classes"], place in outcome.err) == (["cat", "dog"], True)


@pytest.mark.parametrize("hidden", [-1, None])
@pytest.mark.parametrize("validation", [None, "validation", "dev"])
def test_a_test_split_without_labels_counts_as_unlabelled(hidden, validation):
    write_table("hub/data/train-00000-of-00001.parquet", embedded(0), LABELS)
    write_table("hub/data/test-00000-of-00001.parquet", embedded(1), [hidden] * 10)
    if validation:
        write_table(f"hub/data/{validation}-00000-of-00001.parquet", embedded(2), LABELS)
    outcome = train()
    assert (outcome.status, "Left out (a test split without labels)" in outcome.err) == (0, True)
    assert ("cat 5 + 5" if validation else "cat 4 + 1") in outcome.err


def test_rows_without_a_label_and_files_of_no_split_are_left_out_with_a_note():
    write_table("hub/train.parquet", embedded(0), [-1, *LABELS[1:]])
    write_table("hub/test.parquet", embedded(0)[4:5] + embedded(2)[5:], LABELS[4:])
    write_table("hub/unsupervised.parquet", embedded(1), LABELS)
    printed = train().err
    assert all(words in printed for words in ("1 of the rows of", "unsupervised.parquet", "cat 4 + 0"))
    assert f"train.parquet, row 4, {Path.cwd()}/hub/test.parquet, row 0" in printed  # a duplicate
    (run,) = Path("distcl-out").iterdir()
    assert cli("evaluate", run, "hub/test.parquet", "--json").json["images"] == 5


def test_images_that_have_only_a_path_are_read_from_it_and_read_again_when_they_change():
    def digest_of(folder):
        return Source(resolved("er", folder).settings).split("train").digest

    cells = [{"path": str(path.relative_to("hub"))} for path in pictures("hub/images")]
    write_table("hub/data/train.parquet", [*cells[:-1], embedded(0)[-1]], LABELS)
    write_table("whole/train.parquet", embedded(0), LABELS)
    assert digest_of("hub") == digest_of("whole")
    pictures("hub/images", seed=1)
    assert digest_of("hub") != digest_of("whole")


@pytest.mark.parametrize(
    ("path", "fault"),
    [
        ("../outside/cat/0.png", "lies outside"),
        ("ABSOLUTE", "lies outside"),
        ("link.png", "lies outside"),
        ("no.png", "does not exist"),
    ],
)
def test_a_path_is_followed_inside_the_data_sets_folder_only(path, fault):
    outside = pictures("outside")[0].resolve()
    write_table("hub/train.parquet", [*embedded(0)[:-1], {"path": path.replace("ABSOLUTE", str(outside))}], LABELS)
    os.symlink(outside, "hub/link.png")
    outcome = train()
    assert (outcome.status, "train.parquet, row 9" in outcome.err, fault in outcome.err) == (2, True, True)


def test_each_label_means_what_its_own_shard_says():
    write_table("hub/train-0.parquet", embedded(0), LABELS)
    write_table("hub/train-1.parquet", embedded(1), [2] * 5 + [0] * 5, ["dog", "eel", "cat"])
    write_table(
        "hub/train-2.parquet",
        [{"bytes": write_class_folders("e", {"eel": 1}).joinpath("eel/0.png").read_bytes()}],
        [0],
        ["eel"],
    )
    write_table("hub/test.parquet", embedded(2), LABELS[::-1], ["dog", "cat"])
    outcome = train()
    assert (outcome.json["class_accuracy"], "cat 10 + 5, dog 10 + 5, eel 1 + 0" in outcome.err) == (
        [100, 100, None],
        True,
    )


@pytest.mark.parametrize("missing", [-1, float("nan")])
def test_without_class_names_a_row_without_a_label_is_still_no_class(missing):
    write_table("hub/train.parquet", embedded(0), [missing, missing, *LABELS[2:]], names=None)
    outcome = train()
    assert (len(outcome.json["classes"]), "2 of the rows" in outcome.err) == (2, True)


@pytest.mark.parametrize(("dataset", "classes"), [("imagenet1000", 1000), ("imagenet100", 100)])
def test_the_hubs_imagenet_is_tested_on_its_validation_split(dataset, classes):
    """Each image's red and green give its class, and its blue its split. The hub has two classes named crane."""
    names = [f"class {label}" if label not in (134, 517) else "crane" for label in range(1000)]
    for blue, split in enumerate(("train-00000-of-00001", "validation-00000-of-00001", "test-00000-of-00001")):
        cells = []
        for label in range(1000):
            Image.new("RGB", (2, 2), (*divmod(label, 256), blue)).save(file := io.BytesIO(), "png")
            cells.append({"bytes": file.getvalue()})
        write_table(f"hub/data/{split}.parquet", cells, [-1] * 1000 if blue == 2 else list(range(1000)), names)
    source = Source(resolved("er", dataset, data="hub").settings)
    expected = imagenet100_subset(list(range(1000))) if classes == 100 else list(range(1000))
    for blue, split in enumerate((source.train, source.test)):
        pixels = split.images.read(np.arange(len(split.labels)), CPU.device)[:, 0, 0].tolist()
        assert pixels == [[*divmod(label, 256), blue] for label in expected]
        assert (split.labels.tolist(), split.class_names) == (list(range(classes)), [names[each] for each in expected])
        assert not split.reserved.any()
