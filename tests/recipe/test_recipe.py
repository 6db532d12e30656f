import numpy as np
import pytest

import kerasda
from kerasda.account import TrainingAccount
from kerasda.data import Domain, load
from kerasda.recipe.features import FeatureExtractor
from kerasda.recipe.splitting import hold_out
from kerasda.recipe.teacher import label_target
from tests.selection.test_selection import clusters
from tests.shifts import save_folder, shapes


@pytest.mark.parametrize(("shift", "chosen"), [(2.0, "prototypes"), (0.0, "little to adapt to")])
def test_the_teacher_labels_a_target_that_lacks_classes(shift, chosen):
    source = Domain(*clusters([30] * 12, 0)).with_classes()
    features, labels = clusters([60, 40, 20, 10], 1, shift)
    probabilities = label_target(source, Domain(features), None, 0, account := TrainingAccount())
    assert np.mean(probabilities.argmax(axis=1) == labels) > 0.95
    assert chosen in account.choices[0]


def test_features_are_cached_by_content(tmp_path, needs_weights, monkeypatch):
    needs_weights("mobilenet_v3_small")
    images = shapes(4, 0)[0]
    first = FeatureExtractor("mobilenet_v3_small")(load(save_folder(tmp_path / "a", images)))
    monkeypatch.delattr(FeatureExtractor, "_load")
    extract = FeatureExtractor("mobilenet_v3_small")
    renamed = load(save_folder(tmp_path / "b", images[::-1]))
    np.testing.assert_array_equal(extract(renamed), first[::-1])
    with pytest.raises(AttributeError, match="_load"):
        extract(load(save_folder(tmp_path / "a", images + 1)))


def test_a_damaged_cache_is_named(tmp_path, needs_weights, monkeypatch):
    needs_weights("mobilenet_v3_small")
    monkeypatch.setenv("KERASDA_CACHE", str(tmp_path))
    (extract := FeatureExtractor("mobilenet_v3_small")).path.write_bytes(b"damaged" * 999)
    with pytest.raises(OSError, match=r"\.sqlite failed .* safe to delete"):
        extract(Domain(shapes(2, 0)[0]))


def test_duplicates_are_not_held_out():
    images, labels = shapes(90, 0)
    twice = np.r_[np.arange(90), np.arange(60)]
    training, held_out = hold_out(Domain(images[twice], labels[twice]), (8, 8))
    assert len(held_out) > 10
    assert not set(training.digests) & set(held_out.digests)


def test_a_student_learns_real_photos_from_its_teacher(benchmark_data, needs_weights):
    for name in ("dinov2_small", "mobilenet_v2"):
        needs_weights(name)
    source, target = (
        kerasda.data.load_benchmark("office_caltech", part).sample(120)
        for part in ("amazon", "webcam")
    )
    model = kerasda.adapt(
        source, target, teacher="dinov2_small", image_size=96, steps=60, batch_size=16, verbose=0
    )
    control = kerasda.adapt(
        source, target, method="source_only", image_size=96, steps=60, verbose=0
    )
    assert model.evaluate(target, verbose=0)[1] > max(
        0.8, control.evaluate(target, verbose=0)[1] + 0.1
    )


def test_without_a_hub_the_error_says_how_to_supply_weights(monkeypatch):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    with pytest.raises(OSError, match="--weights FOLDER"):
        kerasda.adapt(shapes(9, 0, side=80), shapes(9, 1, side=80)[0])
