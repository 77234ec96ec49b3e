import hashlib
import io
import json
import os
import pickle
import subprocess
import tarfile
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image

from distcl.data import cache
from distcl.data.decoding import open_rgb
from distcl.data.sources.source import Source
from distcl.data.split import FileImages
from distcl.errors import InputError
from distcl.experiment.experiment import Experiments
from helpers import (
    CPU,
    DATA,
    DISTCL,
    cli,
    contents,
    learn_tasks,
    needs_data,
    resolved,
    run,
    same_state,
    write_class_folders,
)

NAMES = [f"class {label}" for label in range(6)]
PIXELS = np.random.default_rng(0).integers(0, 256, (60, 32, 32, 3), np.uint8)
LABELS = np.arange(60) % 6


def parquet(rows):
    def png(pixels):
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "png")
        return {"bytes": buffer.getvalue(), "path": None}

    metadata = {"huggingface": json.dumps({"info": {"features": {"fine_label": {"names": NAMES}}}})}
    table = pa.table({"img": [png(PIXELS[row]) for row in rows], "fine_label": LABELS[rows]}, metadata=metadata)
    buffer = io.BytesIO()
    pq.write_table(table, buffer)
    return buffer.getvalue()


def split_of(dataset, name="train", **values):
    return Source(resolved("er", dataset, **values).settings).split(name)


def pixels_of(split):
    return split.images.read(np.arange(len(split.labels)), CPU.device)


def test_parquet_in_any_row_order_and_the_python_folder_give_the_same_rows():
    Path("hub").mkdir()
    shuffled = np.random.default_rng(1).permutation(60)
    Path("hub/train-00000-of-00002.parquet").write_bytes(parquet(shuffled[:25]))
    Path("hub/train-00001-of-00002.parquet").write_bytes(parquet(shuffled[25:]))
    folder = Path("torchvision/cifar-100-python")
    folder.mkdir(parents=True)
    content = {"data": PIXELS.transpose(0, 3, 1, 2).reshape(60, -1), "fine_labels": LABELS.tolist()}
    (folder / "train").write_bytes(pickle.dumps(content, 2))
    (folder / "meta").write_bytes(pickle.dumps({"fine_label_names": NAMES}, 2))
    hub, python = split_of("cifar100", data="hub"), split_of("cifar100", data="torchvision")
    assert hub.class_names == python.class_names == NAMES
    assert torch.equal(pixels_of(hub), pixels_of(python))
    assert np.array_equal(pixels_of(hub).numpy(), PIXELS[shuffled[hub.ids]])
    assert np.array_equal(python.labels, LABELS[python.ids])

    (folder / "train").write_bytes(pickle.dumps(print))
    with pytest.raises(InputError, match=r"refers to builtins\.print"):
        split_of("cifar100", data="torchvision")
    Path("hub/train-00001-of-00002.parquet").write_bytes(b"half a download")
    with pytest.raises(InputError, match=r"00001-of-00002\.parquet is damaged"):
        split_of("cifar100", data="hub")
    Path("hub/train-00001-of-00002.parquet").unlink()
    with pytest.raises(InputError, match="has 1 train shards, and should have 2"):
        split_of("cifar100", data="hub")


@pytest.mark.slow
def test_cifar100_downloads_once_and_a_search_leaves_the_test_set_on_the_hub_until_it_is_fetched(tmp_path):
    files = {"train": parquet(np.arange(48)), "test": parquet(np.arange(48, 60))}
    paths = {f"/datasets/uoft-cs/cifar100/resolve/main/cifar100/{name}-00000-of-00001.parquet": name for name in files}
    downloads = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            content = files.get(paths.get(self.path), b"")
            self.send_response(200 if content else 404)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())
            downloads.extend([paths[self.path]] if self.path in paths else [])

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        env = os.environ | {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": "0", "DISTCL_CACHE": str(tmp_path / "cache")}
        assert run("tune", "cifar100", "--preset", "smoke", "--dry-run", env=env).status == 0
        assert downloads == ["train"]
        assert "48 training and 12 test images" in run("fetch", "cifar100", env=env).out
        server.shutdown()
    assert run("train", "cifar100", "--preset", "smoke", "--json", env=env).json["classes"] == NAMES
    assert downloads == ["train", "test"]


def test_concurrent_loads_decode_once(monkeypatch):
    root, decoded, decode = write_class_folders("photos", {"a": 9, "b": 9}), [], cache._decode
    monkeypatch.setattr(cache, "_decode", lambda *args, **options: decoded.append(decode(*args, **options)))
    with ThreadPoolExecutor(4) as pool:
        splits = list(pool.map(split_of, [root] * 4))
    assert (len(decoded), len({split.digest for split in splits})) == (1, 1)


@needs_data
@pytest.mark.parametrize(
    ("name", "count", "total"), [("train", 50_000, 18_729_378_732), ("test", 10_000, 3_755_249_331)]
)
@pytest.mark.slow
def test_real_cifar100_has_its_known_pixel_sum(name, count, total):
    split = split_of("cifar100", name, data=str(DATA / "cifar100"))
    assert (len(split.labels), int(split.images.pixels.sum(dtype=np.int64))) == (count, total)
    assert (split.class_names[0], split.class_names[99]) == ("apple", "worm")


@needs_data
@pytest.mark.parametrize("method", ["lvt", pytest.param("dkt", marks=pytest.mark.slow)])
def test_tiny_imagenet_trains_from_its_stock_layout(method):
    with tarfile.open(DATA / "tiny-imagenet-sample.tar.gz") as archive:
        archive.extractall("tiny", filter="data")
    test = split_of("tiny-imagenet", "test", data="tiny", images__size=64)
    annotations = next(Path("tiny").rglob("val_annotations.txt"))
    file, name = annotations.read_text().split()[:2]
    picture = torch.tensor(np.asarray(Image.open(annotations.parent / "images" / file).convert("RGB")))
    (row,) = (pixels_of(test) == picture).flatten(1).all(1).nonzero()[0]
    assert (len(test.labels), test.class_names[test.labels[row]]) == (200, name)
    options = ["--data", "tiny", "--method", method, "--preset", "smoke", "--set", "images.size=64", "--json"]
    outcome = cli("train", "tiny-imagenet", *options)
    assert len(outcome.json["matrix"]) == 3
    assert "not the whole of tiny-imagenet" in outcome.err


def test_one_picture_decodes_alike_in_every_mode():
    grey = np.kron(np.array([[0, 85, 170], [255, 170, 0]]), np.ones((8, 8))).astype(np.uint8)
    picture, exif = Image.fromarray(grey), Image.Exif()
    exif[0x0112] = 6  # to be turned a quarter clockwise
    picture.save("grey.png")
    picture.convert("RGBA").save("rgba.png")
    picture.convert("P").save("palette.gif")
    picture.convert("CMYK").save("cmyk.jpg", quality=100)
    picture.rotate(90, expand=True).save("rotated.jpg", quality=100, exif=exif)
    Image.fromarray(grey.astype(np.uint16) * 257).save("deep.png")
    for path in Path().iterdir():
        assert abs(np.asarray(open_rgb(path), int) - grey[..., None]).max() <= 2, path
    Image.new("RGBA", (2, 2), (0, 0, 0, 0)).save("clear.png")
    assert np.asarray(open_rgb(Path("clear.png"))).min() == 255


def test_clutter_is_skipped_and_broken_images_are_named():
    root = write_class_folders("photos", {"cat": 5, "dog": 5, ".ipynb_checkpoints": 2, "empty": 0}, 64, "jpg")
    for name in (".DS_Store", "cat/._0.jpg", "cat/notes.txt"):
        (root / name).write_bytes(b"clutter")
    split = split_of(root)
    assert (split.class_names, len(split.labels)) == (["cat", "dog"], 8)
    assert {Path(path).name for path, _ in split.listing.inventory.left_out} == {
        ".ipynb_checkpoints",
        "notes.txt",
        "empty",
    }
    for path in (root / "dog").iterdir():
        path.write_bytes(path.read_bytes()[:900])
    Image.new("1", (10_000, 9_000)).save(root / "cat/huge.png")
    outcome = cli("train", root, "--preset", "smoke")
    assert outcome.status == 2
    assert "dog/1.jpg: image file is truncated" in outcome.err
    assert "huge.png: larger than the limit of 80 megapixels" in outcome.err


def test_a_search_scores_on_the_val_folder_and_does_not_open_test():
    write_class_folders("photos/train", {"a": 6, "b": 6})
    write_class_folders("photos/val", {"a": 2, "b": 3}, seed=1)
    for path in write_class_folders("photos/test", {"a": 1, "b": 1}).rglob("*.png"):
        path.write_bytes(b"unreadable")
    (task,) = Experiments().for_search(resolved("er", "photos")).stream.tasks
    assert (len(task.train_rows), len(task.scored_rows)) == (12, 3)


def test_streaming_gives_the_resident_result():
    root = write_class_folders("photos", dict.fromkeys("abcd", 12))
    resident, streamed = (
        Experiments().for_test(resolved("derpp", root, images__resident_mb=size)) for size in (100, 0)
    )
    assert (resident.stream.train.images.streamed, streamed.stream.train.images.streamed) == (False, True)
    assert same_state(learn_tasks(resident), learn_tasks(streamed))


@pytest.mark.parametrize("method", ["lvt", pytest.param("dkt", marks=pytest.mark.slow)])
def test_class_folders_train_at_224(method):
    for part in ("train", "val"):
        write_class_folders(f"imagenet/{part}", dict.fromkeys("abcd", 3), 240, "jpg")
    sizes = ["images.size=224", "augment.crop=resized", "scenario.classes=4", "train.batch_size=4"]
    options = [word for setting in sizes for word in ("--set", setting)]
    result = cli(
        "train", "imagenet100", "--data", "imagenet", "--method", method, "--preset", "smoke", *options, "--json"
    )
    assert (len(result.json["matrix"]), len(result.json["exemplars"])) == (2, 12)


def test_streaming_reads_a_batch_at_a_time_and_stores_no_pixels(monkeypatch):
    monkeypatch.setenv("DISTCL_CACHE", "cache")
    root, sizes, read = write_class_folders("photos", {"a": 100, "b": 100}, 8), [], FileImages.read
    monkeypatch.setattr(FileImages, "read", lambda *given: sizes.append(len(given[1])) or read(*given))
    settings = {"images.size": 96, "images.resident_mb": 0, "scenario.images_per_class": None, "model.width": 2}
    learn_tasks(Experiments().for_test(resolved("er", root, **settings)))
    assert (sum(sizes) >= 200, max(sizes) <= 16 + 16) == (True, True)  # a batch and its exemplars
    assert sum(map(len, contents("cache").values())) < 20 * 96 * 96 * 3


@pytest.mark.exhaustive
def test_streaming_memory_does_not_grow_with_the_images():
    def peak_memory(count):
        root = write_class_folders(f"photos-{count}", {"a": count, "b": count}, 224, "jpg")
        settings = ["images.size=224", "images.resident_mb=0", "scenario.images_per_class=null", "model.width=2"]
        options = [word for setting in settings for word in ("--set", setting)]
        process = subprocess.Popen([*DISTCL, "train", root, "--method", "er", "--preset", "smoke", *options])
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0
        return usage.ru_maxrss

    # Held in memory, the 2,000 would add 300 MB.
    assert peak_memory(1000) < 1.25 * peak_memory(100)


@pytest.mark.parametrize("name", ["pixels.npy", "facts.npz", "checksums"])
@pytest.mark.parametrize(
    "damage", [lambda old: old[:-9], lambda old: old[:-9] + bytes(9), lambda old: b"", None], ids=range(4)
)
def test_a_damaged_cache_is_decoded_again(monkeypatch, caplog, name, damage):
    monkeypatch.setenv("DISTCL_CACHE", "cache")
    settings = resolved(dataset=write_class_folders("photos", {"a": 5, "b": 5})).settings
    before = Source(settings).split("train")
    expected = before.digest, pixels_of(before).tolist()
    (path,) = Path("cache").rglob(name)
    path.write_bytes(damage(path.read_bytes())) if damage else path.unlink()
    after = Source(settings).split("train")
    assert (after.digest, pixels_of(after).tolist()) == expected
    assert name == "checksums" or f"{name} does not match its checksum" in caplog.text


def test_the_digits_are_scikit_learns():
    from sklearn.datasets import load_digits

    digits, source = load_digits(), Source(resolved(images__size=8).settings)
    found = [
        (label, *split.images.open(row).getchannel(0).tobytes())
        for split in (source.train, source.test)
        for row, label in enumerate(split.labels)
    ]
    assert sorted(found) == sorted(zip(digits.target, *(digits.data * 255 / 16).round().T, strict=True))
