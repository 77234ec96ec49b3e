"""No score comes from a photo that was trained on, under another name, in another form or as another frame."""

import io
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import distcl
from distcl.data.likeness import photo_numbers, signature
from distcl.experiment.experiment import Experiments
from distcl.search.options import SearchOptions
from distcl.workflows.request import Request
from distcl.workflows.tuning import Tune
from helpers import (
    carry_out,
    cifar_photos,
    cli,
    learn_tasks,
    needs_data,
    resolved,
    same_state,
    write_photos,
)

pytestmark = needs_data
THREE_FORMS = ("png", "jpg", "large.png")
# An untrained network's features and almost no regularisation: it knows a photo again, and learns nothing else.
MEMORISER = {"method.projection": 1024, "method.strength": 1e-4, "model.width": 32, "scenario.images_per_class": None}


def memorise(folder, out="run", **more):
    return distcl.train(folder, method="ridge", preset="smoke", settings=MEMORISER | more, out=out)


def data_of(*options, command="train"):
    return cli(command, "photos", "--preset", "smoke", "--dry-run", "--no-estimate", *options, "--json").json["plan"][
        "data"
    ]


def test_a_run_on_copies_with_labels_that_mean_nothing_scores_at_chance_unless_copies_are_not_looked_for():
    write_photos("photos", cifar_photos(1000)[:100], forms=THREE_FORMS)
    assert memorise("photos", "by pixels", **{"scenario.group_by": "pixels"}).overall_accuracy > 80
    assert memorise("photos").overall_accuracy < 50


@pytest.mark.slow
def test_with_every_photo_three_times_and_labels_that_mean_nothing_all_commands_score_at_chance():
    photos = cifar_photos(1000)
    write_photos("photos", photos[:400], forms=THREE_FORMS)
    assert memorise("photos").overall_accuracy < 40

    Path("start.yaml").write_text(yaml.safe_dump(MEMORISER | {"method.strength": 100, "scenario.validation": 0.2}))
    request = Request("photos", "ridge", "smoke", "start.yaml", out="study")
    study = carry_out(Tune(request, {"method.strength": [1e-4]}, SearchOptions()))
    assert study.best.score < 40 and np.mean(study.verdict.winner_scores) < 35 and not study.verdict.shown

    write_photos("more", photos[400:600], "ef", THREE_FORMS)
    assert distcl.extend("run", "more").matrix[-1][-1] < 35  # of six classes
    assert distcl.evaluate("run", write_photos("again", photos[:400], forms=["large.jpg"])).accuracy < 40


def test_extending_with_old_photos_that_were_saved_again_brings_no_rise():
    photos = cifar_photos(1000)
    memorise(write_photos("photos", photos[:400]))
    write_photos("again", photos[:408], forms=["jpg"])
    outcome = cli("extend", "run", "again", "--json")
    assert abs(outcome.json["old_class_drop"]) < 5
    assert "the run has used it already" in outcome.err and "and 390 more" in outcome.err


def test_a_second_copy_of_every_training_photo_gives_the_same_model():
    photos, states = cifar_photos(1000), []
    write_photos("photos/test", photos[200:208])
    for forms in (["png"], ["copy.png"], ["copy.jpg"]):
        write_photos("photos/train", photos[:40], forms=forms)
        states.append(learn_tasks(Experiments().for_test(resolved("ridge", "photos", scenario__images_per_class=None))))
    assert same_state(states[0], states[1]) and same_state(states[0], states[2])


def test_the_users_own_test_and_validation_folders_are_scored_without_what_repeats_training_images():
    photos = cifar_photos(1000)
    write_photos("photos/train", photos[:80])
    write_photos("photos/val", photos[72:96], forms=["large.png"])
    write_photos("photos/test", photos[:40] + photos[100:108], forms=["jpg"])
    data = data_of("--set", "scenario.images_per_class=null")
    assert [list(each.values())[1:] for each in data["classes"]] == [[24, 2]] * 4
    assert (len(data["trained_and_scored"]), len(data["copies"])) == (40, 8)
    assert [each["scored_images"] for each in data_of(command="tune")["classes"]] == [2] * 4
    shutil.rmtree("photos/test")
    write_photos("photos/test", photos[:8])
    assert "no images for its test split that are not also training images" in cli("train", "photos").err


def write_clips(clips, frames=6, first_frame=0):
    """A frame is its clip's photo under a light and a noise of its own, and so is no copy of another."""
    for index, photo in enumerate(cifar_photos(1000)[: 4 * clips]):
        (folder := Path("photos", "abcd"[index % 4], f"clip{index}")).mkdir(parents=True, exist_ok=True)
        for frame in range(first_frame, first_frame + frames):
            noise = np.random.default_rng([index, frame]).integers(-10, 10, (4, 4, 1)).repeat(8, 0).repeat(8, 1)
            pixels = (np.asarray(photo) * 0.8 + 20 + 2 * noise).astype(np.uint8)
            Image.fromarray(pixels).save(folder / f"{index}-{frame}.png")


def test_whole_clips_are_held_out_and_named_unless_the_user_turns_that_off():
    write_clips(10, frames=4)
    assert memorise("photos").overall_accuracy < 55
    assert memorise("photos", "frames", **{"scenario.group_by": "photo"}).overall_accuracy > 75
    assert len(data_of()["held_out_subfolders"]) == 8
    assert data_of("--set", "scenario.group_by=photo")["held_out_subfolders"] == []
    assert (
        "Whole subfolders are held out" in cli("tune", "photos", "--preset", "smoke", "--dry-run", "--no-estimate").err
    )


def test_more_frames_of_a_clip_stay_on_the_side_that_the_run_had_it_on():
    write_clips(5, frames=2)
    held_out = data_of()["held_out_subfolders"]
    memorise("photos")
    write_clips(5, frames=1, first_frame=2)
    for clip in Path("photos").glob("*/clip*"):  # on its own, the grown folder would now be divided otherwise
        clip.rename(clip.with_name(f"renamed-{clip.name}"))
    data = cli("extend", "run", "photos", "--dry-run", "--no-estimate", "--json").json["plan"]["data"]
    assert [name.replace("renamed-", "") for name in data["held_out_subfolders"]] == held_out
    assert [list(each.values())[1:] for each in data["classes"]] == [[4, 1]] * 4


@pytest.fixture(scope="module")
def tangled(tmp_path_factory):
    """Clips, loose photos, copies in other forms, and copies under other labels."""
    with chdir(root := tmp_path_factory.mktemp("tangled")):
        write_clips(6, frames=3)
        write_photos("photos", cifar_photos(1000)[100:140], forms=THREE_FORMS)
        write_photos("photos", cifar_photos(1000)[100:116], "bcda", ["other.jpg"])
    return root / "photos", Experiments()


@settings(max_examples=30)
@given(st.integers(0, 99), st.integers(0, 12), st.sampled_from([None, 0.3]), st.booleans())
def test_no_split_or_fold_scores_a_photo_or_a_clip_that_it_trains_on(tangled, split_seed, fold, test_share, searches):
    folder, experiments = tangled
    scenario = {"split_seed": split_seed, "fold": fold, "test_share": test_share, "images_per_class": None, "tasks": 1}
    config = resolved("er", folder, **{f"scenario.{key}": value for key, value in scenario.items()})
    stream = (experiments.for_search if searches else experiments.for_test)(config).stream

    def subjects(split, rows):
        paths = (Path(split.listing.name_of(split.ids[row])) for row in rows)
        return {path.parent.name if "clip" in path.parent.name else path.name.split(".")[0] for path in paths}

    scored = subjects(stream.scored, stream.scored_rows())
    assert scored and scored.isdisjoint(subjects(stream.train, stream.train_rows()))


@pytest.mark.parametrize("count", [1000, pytest.param(5000, marks=pytest.mark.slow)])
def test_different_photos_are_not_joined_and_their_copies_are(count):
    def saved_again(photo):
        photo.save(file := io.BytesIO(), "jpeg", quality=70)
        return Image.open(file)

    photos = cifar_photos(count)
    forms = [photos, map(saved_again, photos), (photo.resize((64, 64)) for photo in photos)]
    signatures = np.stack([signature(image) for form in forms for image in form])
    originals, *copies = photo_numbers(np.arange(3 * count), signatures).reshape(3, -1)
    assert (np.bincount(originals)[originals] > 1).mean() < 0.01
    assert all((each == originals).mean() > 0.998 for each in copies)


def test_a_large_photo_with_a_small_change_or_in_another_colour_is_no_copy():
    photo = cifar_photos(1000)[0].resize((320, 320))
    marked, tinted = photo.copy(), Image.merge("RGB", photo.split()[::-1])
    marked.paste((255, 0, 255), (150, 150, 175, 175))
    write_photos("photos", [photo, marked, tinted, photo.resize((200, 200), Image.Resampling.LANCZOS)], "a")
    assert [[Path(name).name for name in group] for group in data_of()["copies"]] == [["0.png", "3.png"]]
    assert data_of("--set", "scenario.group_by=pixels")["copies"] == []
