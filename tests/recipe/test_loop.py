"""Labelling, updating without the source, and measuring, through the command line."""

import json
import zipfile
from pathlib import Path

import keras
import numpy as np
import pytest

import kerasda
from kerasda.data import Domain
from kerasda.data.descriptions import read_descriptions
from kerasda.recipe import job
from kerasda_apps.evaluation import difference, interval
from tests.apps.test_cli import call
from tests.shifts import CLASSES, fill_in, save_folder, shapes

FORMAT_1 = Path(__file__).parents[1] / "formats" / "version_1"


def rings(count, seed):
    pattern = np.ones((8, 8, 1))
    pattern[2:6, 2:6] = 0
    noise = np.random.default_rng(seed).normal(0, 0.5, (count, 8, 8, 3))
    return (90 + 70 * (pattern + noise)).clip(0, 255).astype(np.uint8)


def scores(*arguments):
    return json.loads(call("evaluate", *arguments, "--json").stdout)


@pytest.fixture(scope="module", autouse=True)
def bundle(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("loop"))
        save_folder(Path("source"), *shapes(150, 0))
        save_folder(Path("target"), *shapes(90, 1))
        save_folder(Path("test"), *shapes(90, 2))
        options = [
            "--backbone",
            "digits_cnn",
            "--image-size",
            16,
            "--steps",
            200,
            "--batch-size",
            16,
        ]
        call("adapt", "--source", "source", "--target", "target", "--out", "bundle", *options)
        yield


def test_a_class_is_added_and_those_that_the_footage_lacks_are_kept():
    images, labels = shapes(90, 3)
    save_folder(Path("footage"), np.concatenate([rings(30, 0), images[labels == 0]]))
    call("pick", "bundle", "footage", "--count", 10, "--out", "picked")
    fill_in(Path("picked/labels.csv"), ["ring"] * 30 + ["bar"] * 30)
    update = ["--from", "bundle", "--target", "footage", "--target-labelled", "picked/labels.csv"]
    with pytest.warns(UserWarning, match="adds the classes 'ring'"):
        output = call("adapt", *update, "--out", "updated").stdout
    assert "The footage has drifted by" in output
    assert "are now 'ring'" in output
    assert Path("updated/labels.txt").read_text().split() == [*CLASSES, "ring", "unknown"]
    save_folder(Path("new/ring"), rings(40, 1))
    assert scores("updated/model.int8.tflite", "new")["accuracy"] > 0.85
    old, new = scores("bundle/model.int8.onnx", "updated/model.int8.onnx", "test")["models"]
    assert new["accuracy"] >= old["accuracy"] - 0.03 > 0.9

    again = kerasda.pick("updated", "footage", 60).images
    assert not set(again.keys) & set(kerasda.data.load("picked/labels.csv").keys)


def test_footage_of_every_class_is_learned_by_the_backbone_too():
    images, labels = shapes(240, 4)
    model = kerasda.adapt(
        target=255 - (255 - images[:150]) // 2, from_bundle="bundle", steps=60, verbose=0
    )
    earlier = keras.saving.load_model("bundle/model.keras")
    assert not np.array_equal(model.backbone.get_weights()[0], earlier.backbone.get_weights()[0])
    assert model.evaluate(255 - (255 - images[150:]) // 2, labels[150:], verbose=0)[1] > 0.9
    assert model.account.update["drift"] > 0.2

    model.save("student.keras")
    student = keras.saving.load_model("student.keras")
    student.compile()
    for target in (None, images):
        history = student.fit(images, (labels + 1) % 3, target=target, steps=40, verbose=0).history
        assert np.isfinite(history["loss"]).all()
    assert student.evaluate(images, (labels + 1) % 3, verbose=0)[1] > 0.9


def test_a_bundle_holds_statistics_and_a_format_1_bundle_asks_for_the_source():
    with zipfile.ZipFile("bundle/model.keras").open("assets/statistics.npz") as file:
        assert len(np.load(file)["own/means"]) == len(CLASSES) + 1
    with pytest.raises(ValueError, match=r"^[^\n]*no class statistics[^\n]*--source$"):
        call("adapt", "--from", FORMAT_1, "--target", "target", "--out", "refused")


def test_images_that_were_trained_on_are_scored_apart_under_any_name():
    images, labels = shapes(90, 1)
    save_folder(
        Path("mixed"), np.r_[shapes(12, 9)[0], images[:30]], np.r_[shapes(12, 9)[1], labels[:30]]
    )
    save_folder(Path("mixed/ring"), rings(5, 2))
    min(Path("mixed/bar").iterdir()).rename("mixed/pole/mislabelled.png")
    result = scores("bundle/model.int8.tflite", "mixed")
    assert (result["images"], result["trained_on"]["images"]) == (17, 30)
    known, recall = result["known_accuracy"], result["unknown_recall"]
    assert result["h_score"] == pytest.approx(2 * known * recall / (known + recall))
    assert "trained on all of them" in call("evaluate", "bundle/model.keras", "target").stdout

    call("evaluate", "bundle/model.int8.tflite", "mixed", "--out", "wrong.html")
    assert Path("wrong.html").read_text().count("<img") == len(result["wrong"]) > 0
    with pytest.raises(ValueError, match=r"new \.html file"):
        call("evaluate", "bundle/model.int8.tflite", "mixed", "--out", "wrong.html")
    fair = kerasda.pick("bundle", "mixed", 40, random=True).images
    assert len(fair) == 17


def test_intervals_and_differences_match_scipy():
    from scipy.stats import binomtest

    assert interval(7, 8) == pytest.approx(binomtest(7, 8).proportion_ci(method="wilson"), abs=1e-3)
    first, second = (
        {"rows": range(50), "wrong": [{"row": x} for x in y]} for y in (range(3), range(2, 14))
    )
    result = difference(first, second)
    assert (result["only_first_right"], result["only_second_right"]) == (11, 2)
    assert result["p_value"] == pytest.approx(binomtest(2, 13).pvalue)


def test_compare_ranks_methods_beside_their_accuracy(needs_weights):
    needs_weights("mobilenet_v3_small")
    command = ["compare", "--source", "test", "--target", "target", "--methods"]
    output = call(
        *command, "coral", "--backbone", "mobilenet_v3_small", "--steps", 60, "--json"
    ).stdout
    results = json.loads(output)
    assert {each["method"] for each in results} == {"coral", "source_only"}
    assert results[0]["score"] >= results[1]["score"]
    assert all(each["images"] == 90 and each["accuracy"] > 0.6 for each in results)
    with pytest.raises(ValueError, match="drcn cannot be compared"):
        call(*command, "drcn")


@pytest.mark.parametrize(
    ("label", "names"),
    [
        ("7", ["007", "part 1", "unknown"]),
        ("Unknown", ["007", "part 1", "unknown"]),
        ("part 2", ["007", "part 1", "part 2", "unknown"]),
        ("prat 1", None),
        ("unkown", None),
    ],
)
@pytest.mark.filterwarnings("ignore:.*adds the classes")
def test_a_new_label_is_a_class_unless_it_is_a_typo(label, names):
    images = shapes(2, 0)[0]
    domains = (
        Domain(images, np.arange(2), ["007", "part 1"]),
        images,
        Domain(images, np.zeros(2, int), [label]),
    )
    if names:
        assert job.read(*domains, None, None, None, True, True).names == names
    else:
        with pytest.raises(ValueError, match="looks like a typo"):
            job.read(*domains, None, None, None, True, True)
        assert label in job.read(*domains, None, None, {label: "a thing"}, True, True).names


@pytest.mark.parametrize(
    "text",
    [
        "a,a cup, white\nb,a fork",
        'name,description\r\na,"a cup, white"\r\n\r\nb, a fork\r\n',
        "\ufeffDescription;Name;Note\na cup, white;a;x\na fork;b;\n",
    ],
)
def test_descriptions_are_read_as_people_save_them(text, tmp_path):
    (tmp_path / "words.csv").write_text(text, "utf-8", newline="")
    assert read_descriptions(tmp_path / "words.csv") == {"a": "a cup, white", "b": "a fork"}
