"""The demo's two domains, made from what installed packages ship: no download is needed."""

from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sklearn.datasets import load_digits

from kerasda.data import Domain

SIDE = 16
FONTS = (
    "DejaVuSans[-.]*",
    "DejaVuSansMono*",
    "DejaVuSerif[-.]*",
    "STIXGeneral*",
    "cm[rsbt]*10.ttf",
)


def printed(count: int = 4000) -> Domain:
    """Draws digits with matplotlib's fonts, each a little turned and bolder or lighter."""
    folder = Path(matplotlib.get_data_path(), "fonts", "ttf")
    files = sorted({file for each in FONTS for file in folder.glob(each)} - {folder / "cmsy10.ttf"})
    fonts = [ImageFont.truetype(file, 48) for file in files]
    random = np.random.default_rng(0)
    labels = np.arange(count) % 10
    return Domain(
        np.stack(
            [_draw(str(digit), fonts[random.integers(len(fonts))], random) for digit in labels]
        ),
        labels,
        name="printed digits",
    )


def handwritten() -> Domain:
    """Returns the 1,797 digits of Alpaydin and Kaynak (1998) that come with scikit-learn."""
    digits = load_digits()
    pixels = (digits.images * 255 / 16).round().astype(np.uint8)
    return Domain(pixels, digits.target, name="handwritten digits")


def _draw(text: str, font: ImageFont.FreeTypeFont, random: np.random.Generator) -> np.ndarray:
    canvas = Image.new("L", (80, 80))
    ImageDraw.Draw(canvas).text(
        (40, 40), text, 255, font, "mm", stroke_width=int(random.integers(3))
    )
    glyph = canvas.rotate(random.uniform(-12, 12), Image.Resampling.BILINEAR)
    glyph = glyph.crop(glyph.getbbox())
    square = Image.new("L", (max(glyph.size),) * 2)
    square.paste(glyph, ((square.width - glyph.width) // 2, (square.height - glyph.height) // 2))
    return np.asarray(square.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
