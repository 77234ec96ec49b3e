"""More images of known classes, and renaming, merging and removing classes."""

import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import distcl
from distcl.plugins.registry import BUILT_IN
from distcl.store.folder import Folder
from distcl.store.kept_images import KeptImages
from helpers import QUICK, ROOT, cli, contents, train_on_photos, write_class_folders
from nearest_colour import ByHand, images, probabilities_of, train_colours, write_colours

SLOW, EXHAUSTIVE = pytest.mark.slow, pytest.mark.exhaustive
TIERS = {"er": (), "ridge": (), "lvt": SLOW, "dkt": SLOW, "icarl": SLOW, "gem": SLOW}
EVERY_METHOD = [pytest.param(name, marks=TIERS.get(name, EXHAUSTIVE)) for name in BUILT_IN if name != "joint"]
RIDGE_AND_ER = ["ridge", pytest.param("er", marks=SLOW)]


def until_it_fits(method):
    return ["--method", method, *([] if method == "ridge" else ["--set", "train.epochs=100", "--set", "train.lr=0.02"])]


def labels_of(run, folder):
    return [each.label for each in distcl.load(run).predict(folder)]


def check_labels(run):
    """The run's report on the images that it keeps is what its predictions give, and no other class is answered."""
    result, kept = distcl.read(run), KeptImages.read(Folder(run))
    truth = np.array([result.classes[result.output_classes[label]] for label in kept.held_out_labels])
    is_right = labels_of(run, map(Image.fromarray, kept.held_out)) == truth
    expected = [100 * is_right[truth == name].mean() if name in truth else None for name in result.classes]
    assert result.class_accuracy == pytest.approx(expected)
    assert probabilities_of(run, "mes photos été").sum(1) == pytest.approx(1, abs=1e-5)


def extend(run, classes, *options, out="second", seed=5):
    return cli("extend", run, write_class_folders(f"for-{out}", classes, seed=seed), *options, "--out", out, "--json")


@pytest.mark.parametrize("method", EVERY_METHOD)
def test_every_method_learns_known_classes_and_single_images_and_goes_on_after_a_removal(method):
    options = ["--method", method, *([] if method == "ridge" else ["--set", "train.lr=0.02"])]
    options += [] if method in ("ridge", "finetune") else ["--set", "memory.size=40"]
    # GEM passes a task's one exemplar alone, and batch norm then needs a grid of more than one position.
    options += ["--set", "model.stem_stride=1"] if method == "gem" else []
    options += [] if method == "ridge" else ["--set", "train.min_steps=5"]
    photos = write_class_folders("mes photos été", dict.fromkeys("abcd", 10))
    first = cli("train", photos, *QUICK, *options, "--out", "first", "--json").json
    again = extend("first", {"b": 10}).json
    assert (again["classes"], again["output_classes"]) == (list("abcd"), [0, 1, 2, 3, 1])
    assert again["class_accuracy_before"][0::2] == first["class_accuracy"][0::2]
    single = extend("second", {"e": 1}, out="third").json
    assert (single["class_accuracy"][-1], single["matrix"][-1][-1]) == (None, None)
    removed = cli("remove", "third", "a", "b", "--out", "fourth", "--json").json
    assert (removed["classes"], removed["output_classes"]) == (list("cde"), [None, None, 0, 1, None, 2])
    check_labels("fourth")
    mixed = extend("fourth", {"a": 10, "c": 10}, out="fifth", seed=6).json
    assert (mixed["classes"], mixed["output_classes"][-2:]) == (list("cdea"), [3, 0])
    check_labels("fifth")
    assert [cli(command, "fifth").status for command in ("status", "report")] == [0, 0]


def test_a_class_that_is_learnt_again_has_the_probability_of_both_its_outputs():
    train_colours("abc")
    result = distcl.extend("first", write_colours("more", {"b": "d", "e": "e"}, seed=1), out="second")
    folders = {"a": ["colours"], "b": ["colours", "more"], "c": ["colours"], "e": ["more"]}
    after = ByHand({name: [f"{root}/train/{name}" for root in roots] for name, roots in folders.items()})
    scored = {name: images(*(f"{root}/test/{name}" for root in roots)) for name, roots in folders.items()}
    assert (result.classes, result.output_classes) == (list("abce"), [0, 1, 2, 1, 3])
    assert result.class_accuracy == pytest.approx([after.accuracy(scored[name]) for name in "abce"])
    assert result.class_accuracy_before == pytest.approx([ByHand.of("abc").accuracy(scored[name]) for name in "abc"])
    paths = images("colours/test", "more/test")
    assert probabilities_of("second", paths) == pytest.approx(after.probabilities(paths), abs=1e-3)


def test_a_merged_class_is_scored_and_predicted_as_worked_out_by_hand():
    first, names = train_colours(), {"c": "a"}
    result = distcl.rename("first", names, merge=True, out="second")
    merged = ByHand({own[0]: [f"colours/train/{name}" for name in own] for own in ("ac", "b", "d")})

    def accuracy(folders):
        return merged.accuracy(images(*(f"colours/test/{name}" for name in folders)), names)

    assert result.class_accuracy == pytest.approx([accuracy("ac"), accuracy("b"), accuracy("d")])
    assert result.matrix == [first.matrix[0], pytest.approx([accuracy("ab"), accuracy("cd")])]
    assert first.overall_accuracy < result.overall_accuracy == pytest.approx(accuracy("abcd"))
    paths = images("colours/test")
    assert probabilities_of("second", paths) == pytest.approx(merged.probabilities(paths, names), abs=1e-3)


def test_after_a_removal_the_run_scores_and_predicts_as_if_it_had_never_had_the_class():
    first, rest = train_colours(), ByHand.of("bcd")
    result = distcl.remove("first", "a", out="second")
    b, c, d = (images(f"colours/test/{name}") for name in "bcd")
    assert first.class_accuracy[1:] != result.class_accuracy == pytest.approx(list(map(rest.accuracy, (b, c, d))))
    assert result.matrix == [first.matrix[0], pytest.approx([rest.accuracy(b), rest.accuracy(c + d)])]
    assert result.overall_accuracy == pytest.approx(rest.accuracy(b + c + d))
    paths = images("colours/test")
    assert probabilities_of("second", paths) == pytest.approx(rest.probabilities(paths, held_out=b + c + d), abs=1e-3)


def test_ridge_extended_or_merged_predicts_as_one_that_learnt_those_classes_at_once():
    def train(folder):
        settings = {"images.size": 8, "method.strength": 0.1, "scenario.images_per_class": None}
        return distcl.train(folder, method="ridge", preset="smoke", settings=settings).out

    first = train(write_colours("old", {"a": "a", "b": "b", "c": "c"}))
    extended = distcl.extend(first, write_colours("new", {"b": "d", "e": "e"}, seed=1))
    merged = distcl.rename(extended.out, {"c": "a"}, merge=True)
    for number, path in enumerate(images("old", "new")):
        (folder := Path("whole", path.parts[1], path.parts[2].replace("c", "a"))).mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / f"{number}.png")
    expected = probabilities_of(train("whole"), "whole/test")
    assert probabilities_of(merged.out, "whole/test") == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("method", RIDGE_AND_ER)
def test_a_known_class_gains_a_new_look_and_keeps_its_old_one(method):
    train_on_photos("abc", *until_it_fits(method))
    Path("new").mkdir()
    shutil.move(write_class_folders("scratch", {"d": 20}) / "d", "new/a")
    fresh = write_class_folders("fresh", dict.fromkeys("abcd", 5), seed=9)
    result = distcl.extend("first", "new", out="second")
    assert labels_of("second", fresh) == list("aaaaabbbbbcccccaaaaa") != labels_of("first", fresh)
    assert (result.class_accuracy_before[0] < 50, result.class_accuracy) == (True, [100] * 3)


def test_ridge_learns_a_class_from_one_image_and_says_nothing_of_resuming():
    train_on_photos("abc", "--method", "ridge")
    outcome = extend("first", {"q": 1})
    assert ("Resuming" in outcome.err, "No new image of q is held out" in outcome.err) == (False, True)
    assert labels_of("second", write_class_folders("fresh", {"a": 3, "q": 3}, seed=9)) == list("aaaqqq")
    assert outcome.json["final_accuracy"] == 100
    assert "Resuming: 1 done" in extend("first", {"q": 1}).err


def test_a_grown_folder_teaches_only_its_new_images_and_no_test_image_is_trained_on():
    train_on_photos("ab", "--method", "ridge")
    assert "no training image that is new" in cli("extend", "first", "mes photos été").err
    for index, path in enumerate(sorted(write_class_folders("scratch", {"a": 8, "b": 1}, seed=3).rglob("*.png"))):
        path.rename(f"mes photos été/{path.parent.name}/later-{index}.png")
    outcome = cli("extend", "first", "mes photos été", "--out", "second")
    assert (outcome.status, "the run has used it already" in outcome.err) == (0, True)
    before, after = (KeptImages.read(Folder(name)) for name in ("first", "second"))
    assert len(after.seen_hashes) == len(set(after.seen_hashes)) == 29
    assert set(before.seen_hashes[~before.seen_in_training]) <= set(after.seen_hashes[~after.seen_in_training])
    assert distcl.read("second").output_classes == [0, 1, 0, 1]
    shutil.copytree("mes photos été/a", "corrected/b")
    assert "0.png (as a)" in cli("extend", "second", "corrected").err


def test_a_run_that_did_not_record_its_images_scores_no_new_image_of_a_known_class():
    shutil.copytree(ROOT / "tests/stored/format-1/run", "old")
    kept = KeptImages.read(Folder("old"))
    folder = write_class_folders("again", {"1": 10, "a": 10}, size=kept.held_out.shape[1])
    Image.fromarray(kept.held_out[kept.held_out_labels == 1][0]).save(folder / "1/held out.png")
    data = cli("extend", "old", folder, "--dry-run", "--no-estimate", "--json").json["plan"]["data"]
    assert [list(each.values()) for each in data["classes"]] == [["1", 10, 0], ["a", 8, 2]]
    assert [Path(each["path"]).name for each in data["left_out"]] == ["held out.png"]


def test_a_name_that_looks_like_a_known_one_is_refused_naming_both():
    train_on_photos(["cup", "tea pot"], "--method", "ridge")
    for number, name in enumerate(["Cup", "cup ", "CUP", "ｃｕｐ", "c\u200bup", "tea_pot", "teapot", "Tea  Pot"]):
        outcome = extend("first", {name: 3, "plate": 3}, out=f"second-{number}")
        known = "cup" if len(name) < 5 else "tea pot"
        assert (outcome.status, f"{name!r} looks like the run's class {known!r}" in outcome.err) == (2, True), name
        assert not Path(f"second-{number}").exists()


def test_a_lookalike_is_new_only_when_confirmed_and_a_decomposed_accent_is_the_same_class():
    train_on_photos(["cup", "café"], "--method", "ridge")
    classes = {"Cup": 3, unicodedata.normalize("NFD", "café"): 3}
    assert extend("first", classes, "--new-class", "Cup").json["classes"] == ["café", "cup", "Cup"]
    assert "not among the folder's classes" in extend("first", classes, "--new-class", "Mug", out="other").err
    assert "'mug' looks like 'Mug' beside it" in extend("first", {"Mug": 2, "mug": 2}, out="mugs").err


def test_renaming_changes_the_names_and_nothing_else():
    photos = write_colours("photos", {name: name for name in "abc"})
    first = cli("train", photos, *QUICK, "--method", "er", "--out", "first", "--json").json
    untouched = contents("first")
    renamed = cli("rename", "first", "a", "b", "b", "=x, y", "--out", "second", "--json").json
    assert renamed | {"out": "", "state": ""} == first | {"out": "", "state": "", "classes": ["b", "=x, y", "c"]}
    before, after = (distcl.load(name).predict(photos) for name in ("first", "second"))
    assert [{"a": "b", "b": "=x, y"}.get(each.label, each.label) for each in before] == [each.label for each in after]
    assert [each.confidence for each in before] == pytest.approx([each.confidence for each in after], abs=1e-4)
    assert contents("first") == untouched
    assert cli("rename", "first", "a", "b", "b", "=x, y", "--out", "second", "--json").json == renamed
    assert "other settings" in cli("rename", "first", "a", "z", "--out", "second").err
    assert extend("second", {"b": 3}, out="third").json["output_classes"] == [0, 1, 2, 0]


def test_a_folder_that_still_has_a_renamed_classes_old_name_is_not_silently_a_new_class():
    train_on_photos(["cup", "pot"], "--method", "ridge")
    distcl.rename("first", {"cup": "mug"}, out="second")
    with pytest.raises(distcl.InputError, match="Most images of 'cup' are those of the run's class 'mug'"):
        distcl.extend("second", "mes photos été")
    assert distcl.extend("second", "mes photos été", new_classes="cup").classes == ["mug", "pot", "cup"]


@pytest.mark.parametrize("method", RIDGE_AND_ER)
def test_merging_needs_its_flag_and_makes_one_class(method):
    train_on_photos("abc", *until_it_fits(method))
    with pytest.raises(distcl.InputError, match="add --merge"):
        distcl.rename("first", {"c": "a"})
    result = distcl.rename("first", {"c": "a"}, merge=True, out="second")
    assert (result.classes, result.output_classes, result.class_accuracy) == (["a", "b"], [0, 1, 0], [100, 100])
    assert labels_of("second", "mes photos été") == list("a" * 10 + "b" * 10 + "a" * 10)


def test_removal_deletes_every_image_of_the_class_from_the_new_run():
    photos = write_class_folders("photos", dict.fromkeys(["a", "secret", "c"], 10))
    first = cli("train", photos, *QUICK, "--method", "derpp", "--out", "first", "--json").json
    old = KeptImages.read(Folder("first"))
    secret = [*old.exemplars[old.exemplar_labels == 2], *old.held_out[old.held_out_labels == 2]]
    result = distcl.remove("first", "secret", out="second")
    stored = {name: b"".join(contents(name).values()) for name in ("first", "second")}
    traces = [*(each.tobytes() for each in secret), old.seen_hashes[old.seen_labels == 2][0].tobytes()]
    assert len(secret) > 2
    assert [(each in stored["first"], each in stored["second"]) for each in traces] == [(True, False)] * len(traces)
    assert result.exemplars == np.array(first["exemplars"])[old.exemplar_labels != 2].tolist()
    assert [each["name"] for each in Folder("second").read_json("gallery.json")["classes"]] == ["a", "c"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["remove", "first", "cop"], "Did you mean cup?"),
        (["remove", "first", "cup", "pot"], "with no class"),
        (["remove", "first", "cup", "--out", "first", "--overwrite"], "must be outside"),
        (["rename", "first", "cup"], "takes pairs"),
        (["rename", "first", "cup", " "], "is empty"),
    ],
)
def test_a_bad_edit_is_refused_and_loses_nothing(arguments, message):
    train_on_photos(["cup", "pot"], "--method", "ridge")
    untouched, outcome = contents("."), cli(*arguments)
    assert (outcome.status, message in outcome.err, contents(".")) == (2, True, untouched), outcome.err
