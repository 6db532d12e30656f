import re

from typer.testing import CliRunner

from kerasda_apps.cli import app


def test_the_demo_reads_handwriting(tmp_path, monkeypatch):
    monkeypatch.setattr("kerasda.recipe.plans.DIRECT_STEPS", 1000)
    output = (
        CliRunner().invoke(app, ["demo", "--out", str(tmp_path)], catch_exceptions=False).stdout
    )
    source_only, *int8 = map(float, re.findall(r"([\d.]+)%", output)[-3:])
    # Rounding decides whether a style of writing joins the right digit, which is worth points.
    assert min(int8) >= source_only + 10
