"""predict, load, extend and ONNX export."""

import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import distcl
from distcl.data.decoding import centre_crop, open_rgb
from distcl.plugins.registry import BUILT_IN
from helpers import (
    BACKBONE,
    FIRST_METHODS,
    QUICK,
    ROOT,
    cli,
    contents,
    needs_backbone,
    run,
    train_on_photos,
    write_class_folders,
)

MANUAL = ROOT / "docs/own-images.md"


def accuracy(predictions):
    return np.mean([each["label"] == Path(each["path"]).parent.name for each in predictions])


def test_predictions_reproduce_the_runs_own_test_accuracy_in_every_format():
    write_class_folders("photos/train", dict.fromkeys("abcd", 6))
    write_class_folders("photos/test", dict.fromkeys("abcd", 20), size=33, seed=1)
    result = cli("train", "photos", *QUICK, "--set", "train.min_steps=3", "--out", "run", "--json").json
    predictions = cli("predict", "run", "photos/test", "--json").json
    assert (len(predictions), 100 * accuracy(predictions)) == (80, pytest.approx(result["overall_accuracy"]))
    assert all(0.25 <= each["confidence"] <= 1 for each in predictions)
    rows = csv.DictReader(io.StringIO(cli("predict", "run", "photos/test", "--csv").out))
    assert [row | {"confidence": float(row["confidence"])} for row in rows] == predictions
    first, classifier = predictions[0], distcl.load("run")
    assert first["path"] in cli("predict", "run", first["path"]).out
    (in_memory,) = classifier.predict(Image.open(first["path"]))
    assert (classifier.classes, in_memory.label) == (list("abcd"), first["label"])
    assert in_memory.confidence == pytest.approx(first["confidence"], abs=1e-5)


def test_an_unreadable_image_is_named_and_costs_no_other_prediction():
    train_on_photos("ab")
    Path("broken.jpg").write_bytes(b"not a picture")
    outcome = cli("predict", "first", "broken.jpg", "mes photos été/a", "--json")
    assert (outcome.status, len(json.loads(outcome.out)), "broken.jpg: not an image" in outcome.err) == (2, 10, True)
    assert "absent.png does not exist" in cli("predict", "first", "absent.png").err
    assert "holds no distcl run" in cli("predict", ".", "broken.jpg").err


@pytest.mark.parametrize(
    ("method", "command"),
    [
        *((method, cli) for method in ("lvt", "dkt", "er", "derpp", "icarl")),
        pytest.param("lvt", run, marks=pytest.mark.slow, id="in a new process"),
    ],
)
def test_extend_twice_without_the_old_data_keeps_names_and_the_old_run(method, command):
    first = train_on_photos("tuvwxyz", "--method", method, "--set", "memory.size=45", "--set", "train.lr=0.02")
    shutil.rmtree("mes photos été")
    untouched = contents("first")
    second = command("extend", "first", write_class_folders("may", {"a": 10}), "--out", "second", "--json").json
    shutil.rmtree("may")
    third = cli("extend", "second", write_class_folders("june", {"b": 10, "c": 6}), "--out", "third", "--json").json
    assert contents("first") == untouched
    assert (third["classes"], third["task_sizes"]) == (list("tuvwxyzabc"), [3, 2, 2, 1, 2])
    assert third["matrix"][:4] == second["matrix"]
    assert second["class_accuracy_before"] == first["class_accuracy"]
    assert len(set(third["exemplars"])) == len(third["exemplars"]) <= 45
    assert set(third["exemplars"]) & set(first["exemplars"])
    fresh = write_class_folders("fresh", dict.fromkeys("tuvwxyz", 3), seed=9)
    assert accuracy(cli("predict", "third", fresh, "--json").json) > 0.4
    assert cli("extend", "second", "june", "--out", "third", "--json").json == third


def test_extend_exits_1_when_old_classes_fall_too_far_and_keeps_the_run():
    train_on_photos("ab", "--method", "finetune")
    outcome = cli("extend", "first", write_class_folders("new", {"c": 10, "d": 10}), "--max-drop", 5, "--out", "second")
    assert (outcome.status, "more than --max-drop 5" in outcome.err, "Before" in outcome.out) == (1, True, True)
    assert cli("extend", "first", "new", "--max-drop", 100, "--out", "second").status == 0


@pytest.mark.parametrize(
    ("classes", "options", "message"),
    [
        ("Ac", [], "'A' looks like the run's class 'a'"),
        ("c", ["--out", "first"], "must be outside"),
        ("c", ["--set", "model.depth=2"], "cannot change model.depth"),
        ("c", ["--set", "memory.size=5"], "not lower it"),
        ("cdefghijklmnopqrstu", [], "less than one exemplar"),
    ],
)
def test_extend_refuses(classes, options, message):
    train_on_photos("ab")
    outcome = cli("extend", "first", write_class_folders("new", dict.fromkeys(classes, 2)), *options)
    assert (outcome.status, message in outcome.err) == (2, True), outcome.err


@pytest.mark.parametrize(
    "options",
    [
        ["--config", "lvt-plus", "--set", "model.downsample=pool"],
        *(pytest.param(["--method", name], marks=pytest.mark.slow) for name in ("lvt", "dkt", "dytox", "icarl")),
    ],
    ids=lambda options: options[1],
)
def test_onnx_agrees_with_predict_given_only_its_own_metadata(options):
    train_on_photos(["é", "b", "c", "d"], *options)
    assert cli("export", "first", "-o", "model.onnx").status == 0
    assert os.getcwd().encode() not in Path("model.onnx").read_bytes()
    model = onnx.load("model.onnx")
    assert (model.ir_version, model.opset_import[0].version) == (8, 18)  # onnxruntime 1.17 needs these three
    assert "BatchNormalization" not in {node.op_type for node in model.graph.node}
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession("model.onnx")
    metadata = {key: json.loads(value) for key, value in session.get_modelmeta().custom_metadata_map.items()}
    predictions, steps = distcl.load("first").predict("mes photos été"), metadata["preprocessing"]
    pixels = [centre_crop(open_rgb(Path(each.path)), steps["size"], steps["crop_fraction"]) for each in predictions]
    (probabilities,) = session.run(None, {"pixels": np.stack(pixels)})
    assert [metadata["classes"][label] for label in probabilities.argmax(1)] == [each.label for each in predictions]
    assert probabilities.max(1) == pytest.approx([each.confidence for each in predictions], abs=1e-4)
    assert by_opencv(pixels[0]) == pytest.approx(probabilities[0], abs=1e-3)


def by_opencv(pixels):
    """In a process of its own, since it crashes on some graphs."""
    np.save("pixels.npy", pixels[None])
    script = "import cv2, numpy; net = cv2.dnn.readNet('model.onnx'); net.setInput(numpy.load('pixels.npy'))\n"
    return json.loads(subprocess.check_output([sys.executable, "-c", script + "print(net.forward().tolist()[0])"]))


def test_the_manuals_recipe_as_written_gives_predicts_answers_on_photos_that_are_not_square(capsys):
    train_on_photos("abcd", "--method", "ridge", "--set", "images.crop_fraction=0.6")
    distcl.extend("first", write_class_folders("more", {"b": 5, "e": 5}, seed=1), out="second")
    distcl.export_onnx(distcl.remove("second", "a", out="third").out, "model.onnx")
    gray = np.full((16, 16, 3), 99, np.uint8)
    expected = onnxruntime.InferenceSession("model.onnx").run(None, {"pixels": gray[None]})[0][0]
    assert by_opencv(gray) == pytest.approx(expected, abs=1e-3)
    (recipe,) = [
        each
        for each in re.findall(r"```python\n(.*?)```", MANUAL.read_text(), re.DOTALL)
        if "onnx" in each and "Image" in each
    ]
    rng, classifier, labels = np.random.default_rng(0), distcl.load("third"), set()
    for size in [(90, 40), (37, 71), (200, 120), (50, 51)] * 3:
        # Patches of the classes' colours, so that any other crop gives other answers.
        patches = 30 + 98 * rng.integers(0, 3, (3, 3, 4))
        exif = Image.Exif()
        exif[0x0112] = int(rng.integers(1, 9))
        picture = Image.fromarray(patches.astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
        picture.save("photo.jpg", "png", exif=exif)
        exec(recipe, {})
        (label, confidence), (expected,) = capsys.readouterr().out.split()[-2:], classifier.predict("photo.jpg")
        assert (label, float(confidence)) == (expected.label, pytest.approx(expected.confidence, abs=1e-3))
        labels.add(label)
    assert len(labels) > 1


@needs_backbone
@pytest.mark.parametrize("frozen", [True, False])
def test_a_pretrained_backbone_starts_from_its_weights_with_its_own_preprocessing(frozen):
    import timm

    options = ["--method", "er", "--set", f"model.backbone={BACKBONE}", "--set", f"model.frozen={frozen}"]
    photos = write_class_folders("photos", dict.fromkeys("abcd", 5))
    settings = {"model.backbone": BACKBONE, "model.frozen": frozen, "images.size": 32}
    distcl.train(photos, method="er", preset="smoke", settings=settings, out="run")
    ours = distcl.load("run")._method.backbone.network.conv1.weight
    theirs = timm.create_model(BACKBONE.removeprefix("timm/"), pretrained=True).conv1.weight
    assert ((ours - theirs).norm() == 0) == frozen
    assert (ours - theirs).norm() < 0.05 * theirs.norm()
    if frozen:
        images = cli("train", photos, *options, "--dry-run", "--json").json["settings"]["images"]
        assert (images["size"], images["crop_fraction"], images["mean"]) == (224, 0.95, [0.485, 0.456, 0.406])
    assert "Did you mean resnet18" in cli("train", photos, "--method", "er", "--set", "model.backbone=resnet18.a1").err


def test_a_run_logs_to_tensorboard():
    result = train_on_photos("abcd")
    log = EventAccumulator("first/tensorboard").Reload()
    accuracies = [(event.step, event.value) for event in log.Scalars("by_task/final_accuracy")]
    assert accuracies == [(1, result["matrix"][0][0]), (2, result["final_accuracy"])]
    assert [event.step for event in log.Scalars("by_step/loss")] == [25, 50]


@pytest.mark.slow
@pytest.mark.parametrize("method", [name for name in BUILT_IN if name not in FIRST_METHODS])
def test_every_later_method_extends_predicts_and_exports(method):
    first = train_on_photos("wxyz", "--method", method, *([] if method == "ridge" else ["--set", "train.lr=0.02"]))
    second = cli("extend", "first", write_class_folders("may", {"a": 10, "b": 10}), "--out", "second", "--json").json
    assert (second["classes"], second["matrix"][:-1]) == (list("wxyzab"), first["matrix"])
    assert (method != "ridge") <= len(second["exemplars"]) <= 20
    assert {each["label"] for each in cli("predict", "second", "may", "--json").json} <= set("wxyzab")
    assert cli("export", "second", "-o", "model.onnx").status == 0
    assert onnxruntime.InferenceSession("model.onnx").get_outputs()[0].shape[1] == 6
