"""The page that `pick` writes, driven in headless Chromium."""

import os
import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

from kerasda.data import Domain, load
from kerasda.recipe.picking import Picks
from kerasda_apps.labelling import write_picks
from tests.shifts import save_folder, shapes

ODD_NAMES = ["</script><b>bold", '=SUM(1,"2")', "写真"]


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=chromium, args=["--disable-gpu", "--disable-quic"]
        )


@pytest.mark.parametrize(("count", "width"), [(3, 1200), (300, 375)])
def test_labelling_by_keys_survives_a_reload_and_gives_a_list(count, width, browser, tmp_path):
    names = [*ODD_NAMES, *(f"part {number}" for number in range(3, count)), "unknown"]
    images = shapes(7, 0)[0]
    picked = load(save_folder(tmp_path / "camera", images)) if count == 3 else Domain(images)
    probabilities = np.tile(np.r_[0.2, 0.5, 0.1, np.zeros(count - 2)], (7, 1))
    write_picks(Picks(picked, probabilities, names), out := tmp_path / "out")
    assert load(out / "labels.csv").labels is None

    page = browser.new_page(viewport={"width": width, "height": 700})
    page.on("dialog", lambda dialog: dialog.accept("a new, one"))
    page.goto((out / "label.html").as_uri())
    assert page.locator("#classes button").count() == count
    assert page.locator("#classes button").nth(1).inner_text().endswith(ODD_NAMES[0])
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    for key in ["Enter", "1", "2", "3", "z", "u", "s"]:
        page.keyboard.press(key)
    page.reload()
    assert page.locator("#left").inner_text() == "3 of 7 left"
    page.keyboard.press("n")
    page.keyboard.type("/")
    page.keyboard.insert_text(names[-2])
    page.keyboard.press("Enter")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as(saved := tmp_path / "Downloads" / "labels.csv")

    assert ',"=' not in saved.read_text("utf-8")
    with pytest.warns(UserWarning, match="no label"):
        labelled = load(saved, labelled=True)
    given = [labelled.class_names[label] for label in labelled.labels]
    assert given == [ODD_NAMES[1], ODD_NAMES[0], "unknown", "a new, one", names[-2]]
    np.testing.assert_array_equal(labelled.pixels((8, 8)), images[[0, 1, 2, 4, 5]])
