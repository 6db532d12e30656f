"""The report, as headless Chromium shows it."""

import json
import os
import re
import shutil
import subprocess
from urllib.parse import unquote

import pytest

import kerasda
from kerasda.data import Domain, load
from kerasda_export import advice, export
from tests.shifts import save_folder, shapes

NAMES = ["<script>document.title='ran'</script>", "<b>bold</b> & co", "写真" * 30]
# The page allows no script, so it is looked at from a frame around it.
FRAME = """<iframe src="bundle/report.html" width="420" onload="
  const page = this.contentDocument;
  document.body.textContent = encodeURIComponent(JSON.stringify({
    title: page.title, text: page.body.innerText, scripts: page.scripts.length,
    pictures: [...page.images].map(image => image.naturalWidth),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth}))"></iframe>"""


def test_the_report_in_a_browser(tmp_path):
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium and not os.environ.get("CI"):
        pytest.skip("Chromium is not installed")
    target = load(save_folder(tmp_path / "<i>camera", shapes(60, 1)[0]))
    model = kerasda.adapt(
        Domain(*shapes(90, 0), NAMES),
        target,
        image_size=16,
        steps=20,
        backbone="digits_cnn",
        verbose=0,
    )
    report = export(model, tmp_path / "bundle", target)
    (tmp_path / "frame.html").write_text(FRAME)
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    flags += " --disable-component-update --disable-sync --allow-file-access-from-files --dump-dom"
    flags += " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [chromium, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}"]
    output = subprocess.check_output(
        [*command, (tmp_path / "frame.html").as_uri()], text=True, timeout=120
    )
    page = json.loads(unquote(re.search("<body>(.*)</body>", output, re.DOTALL)[1]))

    assert (page["title"], page["scripts"], page["overflow"]) == ("kerasda report", 0, 0)
    for text in (
        *NAMES,
        "<i>camera",
        "What was chosen",
        "model.int8.onnx",
        "Predicted class shares",
    ):
        assert text in page["text"]
    assert page["text"].startswith(advice.VERDICTS[report["verdict"]])
    assert all(reason in page["text"] for reason in report["reasons"])
    assert len(page["pictures"]) >= 1 + 12 + 1  # Features, the least certain images, and losses.
    assert all(page["pictures"])
