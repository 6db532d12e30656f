import pytest

from kerasda.data import load_benchmark
from tests.shifts import CLASSES, save_folder, shapes

IMAGES, LABELS = shapes(6, 0)


@pytest.mark.parametrize(
    ("name", "part", "count", "classes"),
    [
        ("office31", "amazon", 2817, 31),
        ("office_caltech", "webcam", 295, 10),
        ("office_caltech", "caltech", 1123, 10),
        ("mnist", "test", 10000, 10),
        ("usps", "train", 7291, 10),
        ("mnist_m", "test", 4000, 10),
    ],
)
def test_real_data(name, part, count, classes, benchmark_data):
    domain = load_benchmark(name, part).with_classes()
    assert (len(domain), len(domain.class_names)) == (count, classes)
    assert domain.sample(8).pixels((16, 16)).std() > 20


@pytest.mark.parametrize("name", ["office_home", "office_caltech"])
def test_class_folder_layouts(name, tmp_path):
    save_folder(tmp_path / name / "Real World", IMAGES, LABELS)
    domain = load_benchmark(name, "Real World", tmp_path)
    assert (len(domain), domain.class_names) == (6, CLASSES)


@pytest.mark.parametrize(
    ("name", "part", "folder", "list_file"),
    [
        ("imageclef", "c", "c", "list/cList.txt"),
        ("mnist_m", "test", "mnist_m_test", "mnist_m_test_labels.txt"),
    ],
)
def test_listed_layouts(name, part, folder, list_file, tmp_path):
    save_folder(tmp_path / name / folder, IMAGES)
    (tmp_path / name / list_file).parent.mkdir(exist_ok=True)
    lines = (f"/data/{part}/{at:04}.png {label}\n" for at, label in enumerate(LABELS))
    (tmp_path / name / list_file).write_text("".join(lines))
    domain = load_benchmark(name, part, tmp_path)
    assert (domain.pixels((8, 8)) == IMAGES).all()
    assert (domain.labels == LABELS).all()
