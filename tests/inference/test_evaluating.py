"""evaluate, and predict's top classes, calibration and answer "unknown"."""

import csv
import io
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits
from sklearn.metrics import confusion_matrix, recall_score

import distcl
from distcl.inference.calibrating import Calibration, known_class_scores
from distcl.metrics import calibration_error
from distcl.store.folder import Folder
from distcl.store.kept_images import KeptImages
from distcl.training.temperature import fit_temperature
from helpers import ROOT, cli, write_class_folders

pytestmark = pytest.mark.xdist_group("evaluating")  # so that the run is trained once


@pytest.fixture(scope="module")
def digits(tmp_path_factory):
    """A run on half of the images of seven digits, and the other half of all ten as `fresh`."""
    root, data = tmp_path_factory.mktemp("digits"), load_digits()
    noise = np.random.default_rng(0).normal(0, 3, data.images.shape)
    for index, (image, label) in enumerate(zip((data.images + noise).clip(0, 16), data.target, strict=True)):
        if (folder := "fresh" if index % 2 else "photos" if label < 7 else None) is not None:
            (root / folder / str(label)).mkdir(parents=True, exist_ok=True)
            Image.fromarray((15 * image).astype(np.uint8)).save(root / folder / str(label) / f"{index}.png")
    settings = {"scenario.images_per_class": None, "images.size": 16}
    distcl.train(root / "photos", method="ridge", preset="smoke", settings=settings, out=root / "run")
    return root


def test_evaluate_agrees_with_scikit_learn_on_predicts_labels(digits):
    predictions = distcl.load(digits / "run").predict(digits / "fresh")
    pairs = [(Path(each.path).parent.name, each.label) for each in predictions]
    truth, predicted = zip(*(pair for pair in pairs if pair[0] < "7"), strict=True)
    result = distcl.evaluate(digits / "run", digits / "fresh")
    matrix, recalls = confusion_matrix(truth, predicted), 100 * recall_score(truth, predicted, average=None)
    assert (result.images, result.trained_on, result.false_alarms) == (len(truth), 0, None)
    assert 50 < result.accuracy == pytest.approx(100 * matrix.trace() / len(truth))
    assert [each.accuracy for each in result.classes] == pytest.approx(recalls)
    assert result.mean_class_accuracy == pytest.approx(recalls.mean())
    np.fill_diagonal(matrix, 0)
    assert [each.images for each in result.confusions[:5]] == sorted(matrix.flat)[:-6:-1]
    assert all(matrix[int(each.label), int(each.predicted)] == each.images for each in result.confusions)
    counts = [(name, len(list((digits / "fresh" / name).iterdir()))) for name in "789"]
    assert [(each.name, each.images) for each in result.missing_classes] == counts
    for each in result.missing_classes:
        labels = [label for name, label in pairs if name == each.name]
        assert labels.count(each.predicted) == max(map(labels.count, labels))
    confidences = [each.confidence for each, pair in zip(predictions, pairs, strict=True) if pair[0] < "7"]
    assert result.calibration_error == pytest.approx(
        calibration_error(confidences, np.equal(truth, predicted).tolist())
    )
    printed = cli("evaluate", digits / "run", digits / "fresh", "--unknown", "10%").out
    assert all(words in printed for words in (f"{result.accuracy:.2f}%", "The model lacks", "Taken for", "unknown"))


def test_evaluate_says_which_images_the_run_was_trained_on_and_scores_without_them(digits):
    outcome = cli("evaluate", digits / "run", digits / "photos", "--json")
    result, own = outcome.json, distcl.read(digits / "run").overall_accuracy
    assert result["accuracy_without_those"] == pytest.approx(own) == result["accuracy"]
    assert result["images"] == len(KeptImages.read(Folder(digits / "run")).held_out)
    assert result["trained_on"] == len(list((digits / "photos").rglob("*.png"))) - result["images"]


@pytest.mark.parametrize("version", [2, 4])
def test_a_run_without_signatures_finds_copies_through_the_data_that_trained_it(digits, version):
    shutil.copytree(digits / "photos", "photos")
    distcl.train("photos", method="ridge", preset="smoke", settings={"scenario.images_per_class": None}, out="run")
    shutil.copytree("photos", "copies")
    for path in Path("copies").rglob("*.png"):
        Image.open(path).resize((64, 64), Image.Resampling.BICUBIC).save(path)
    expected, kept = distcl.evaluate("run", "copies"), KeptImages.read(Folder("run"))
    assert expected.trained_on > 2 * expected.images
    blank = {"seen_signatures": 0 * kept.seen_signatures}
    unlisted = {name: value[:0] for name, value in vars(kept).items() if name.startswith("seen_")}
    replace(kept, **(unlisted if version == 2 else blank)).write(Folder("run"))
    assert distcl.evaluate("run", "copies") == expected
    next(Path("photos").rglob("*.png")).unlink()
    assert "Copies of them may go unnoticed" in cli("evaluate", "run", "copies").err
    shutil.rmtree("photos")
    outcome = cli("evaluate", "run", "copies")
    assert (outcome.status, "Copies of them may go unnoticed" in outcome.err) == (0, True)


def test_evaluate_takes_the_test_split_names_lookalikes_and_survives_an_unreadable_image(digits):
    for split, name in (("train", "0"), ("test", "1"), ("test", "2 ")):
        shutil.copytree(digits / "fresh" / name.strip(), Path("data", split, name))
    Path("data/test/1/broken.png").write_bytes(b"no")
    outcome = cli("evaluate", digits / "run", "data")
    assert (outcome.status, f"on {len(list(Path('data/test/1').iterdir())) - 1} images" in outcome.out) == (2, True)
    assert all(words in outcome.err for words in ("only data/test", "'2 ' is not the model's class '2'", "broken.png"))
    outcome = cli("evaluate", digits / "run", write_class_folders("pets", {"cat": 1, "dog": 1}))
    assert (outcome.status, "the model has none of them" in outcome.err) == (2, True)


def test_confidences_are_calibrated_and_false_alarms_come_at_the_rate_asked_for(digits):
    result = distcl.evaluate(digits / "run", digits / "fresh", unknown=0.2)
    assert result.calibration_error < 0.06
    assert 12 < result.false_alarms < 28 < result.unknown_found
    lacking = distcl.load(digits / "run").predict([digits / "fresh" / name for name in "789"], unknown=0.2)
    assert result.unknown_found == pytest.approx(100 * np.mean([each.label is None for each in lacking]))
    shutil.copytree(digits / "run", "uncalibrated")
    Folder("uncalibrated").delete("calibration.json")
    outcome = cli("evaluate", "uncalibrated", digits / "fresh", "--unknown", 0.2, "--json")
    assert (outcome.json["false_alarms"], outcome.json["accuracy"]) == (result.false_alarms, result.accuracy)
    assert outcome.json["calibration_error"] == pytest.approx(result.calibration_error, abs=1e-4)


def test_top_and_unknown_are_the_same_in_every_format(digits):
    command = ["predict", digits / "run", digits / "fresh/8", "--top", 3, "--unknown", "20 %"]
    answers, rows = cli(*command, "--json").json, list(csv.DictReader(io.StringIO(cli(*command, "--csv").out)))
    every = distcl.load(digits / "run").predict(digits / "fresh/8", top=99)
    for answer, row, whole in zip(answers, rows, every, strict=True):
        confidences = [each.confidence for each in whole.top]
        assert (len(confidences), sum(confidences)) == (7, pytest.approx(1))
        assert confidences == sorted(confidences, reverse=True)
        assert answer["top"] == list(map(vars, whole.top[:3]))
        assert answer["label"] == (whole.label if answer["familiarity"] > 0.2 else None) == (row["label"] or None)
        assert (row["label_3"], float(row["confidence_3"])) == tuple(answer["top"][2].values())
    assert cli(*command).out.count("(unknown)") == sum(each["label"] is None for each in answers) > 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--top", 0], "at least 1"),
        (["--unknown", 5], "such as 0.05 for 5%"),
        (["--unknown", "nan"], "between 0 and 1"),
        (["--unknown", "few"], "takes a rate"),
        (["--unknown", "0.1%"], "held-out images, which allow no less than 0.79%"),
    ],
)
def test_a_bad_option_is_refused(digits, options, message):
    outcome = cli("predict", digits / "run", digits / "fresh/0", *options)
    assert (outcome.status, message in outcome.err, outcome.out) == (2, True, ""), outcome.err


def test_a_run_of_the_first_release_can_answer_unknown():
    photos = write_class_folders("photos", {"0": 2})
    answers = cli("predict", ROOT / "tests/stored/format-1/run", photos, "--unknown", "10%", "--json").json
    assert [0 < each["familiarity"] <= 1 for each in answers] == [True, True]


@pytest.mark.parametrize("temperature", [0.01, 1, 30])
def test_the_temperature_that_made_the_labels_is_found(temperature):
    rng = torch.Generator().manual_seed(0)
    logits = 2 * torch.randn(5000, 6, generator=rng, dtype=torch.float64)
    labels = torch.multinomial(logits.softmax(1), 1, generator=rng)[:, 0]
    assert fit_temperature(temperature * logits, labels) == pytest.approx(temperature, rel=0.05)


def test_the_scores_for_unknown_of_a_worked_example():
    logits = torch.tensor([[1.0, 1.0, 2.0]]).log()
    assert known_class_scores(logits, "energy").item() == pytest.approx(np.log(4))
    assert known_class_scores(logits + 7, "entropy").item() == pytest.approx(-1.5 * np.log(2))
    assert known_class_scores(torch.tensor([[3.0]]), "entropy").item() == 3


def test_a_few_right_answers_do_not_make_the_model_certain():
    logits = torch.eye(2, dtype=torch.float64).repeat(2, 1)
    confidence = (logits / fit_temperature(logits, torch.tensor([0, 1, 0, 1]))).softmax(1).max().item()
    assert confidence == pytest.approx(0.9, abs=1e-3)


def test_false_alarms_are_at_the_rate_asked_for_on_average_even_with_few_held_out_images():
    scores = np.random.default_rng(0).normal(size=(20_000, 20))
    alarms = [Calibration("", 1, "energy", sorted(each[1:])).familiarity(each[0]) <= 0.1 for each in scores.tolist()]
    assert np.mean(alarms) == pytest.approx(0.1, abs=0.007)


def test_the_calibration_error_of_a_worked_example():
    # One bin is 0.4 too sure of 2 images, and another 0.3 too unsure of 3.
    assert calibration_error([0.9, 0.9, 0.7, 0.7, 0.7], [True, False, True, True, True]) == pytest.approx(0.34)
