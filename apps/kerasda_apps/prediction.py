"""The work of `kerasda predict`."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

import kerasda_runtime as runtime
from kerasda.data import load, summary
from kerasda.data.arrays import is_array_location
from kerasda.data.preparation import whole_images
from kerasda.data.readers import read_table
from kerasda.data.table import ReadOptions, Row, Table
from kerasda_runtime import Classifier, Frame


def find_frames(
    classifier: Classifier, locations: Sequence[str], image_column: list[str] | None, every: float
) -> tuple[Iterator[Frame], bool]:
    """Returns the frames at the locations, not yet decoded, and whether any come from video."""
    options = ReadOptions(labelled=False, image_column=image_column)
    tables = {each: _table(each, options) for each in locations if not is_array_location(each)}
    paths = [row.path for table in tables.values() for row in table.rows]
    preprocessing = runtime.preprocessing_for(classifier, paths)

    def frames_at(location: str) -> Iterator[Frame]:
        if table := tables.get(location):
            for path in (row.path for row in table.rows):
                name = table.shown(str(path))
                yield from runtime.frames_of(path, name, classifier.size, preprocessing, every)
        else:
            domain = load(location, labelled=False, **vars(preprocessing))
            readers = (row.view for row in domain.pixels(classifier.size))
            shape = () if preprocessing.region else domain.input_shape
            own_size = runtime.constant((shape[0], shape[1])) if shape else None
            for name, read in zip(domain.input_names, readers, strict=True):
                yield Frame(name, read, own_size=own_size)

    return chain.from_iterable(map(frames_at, locations)), any(map(runtime.is_video, paths))


def _table(location: str, options: ReadOptions) -> Table:
    path = Path(location)
    if runtime.is_image_or_video(path) and not path.is_dir():
        return Table("a single file", [Row(path)])  # If it is missing, the other rows still count.
    table = whole_images(read_table(location, options))
    for remark in summary.remarks(summary.summarize(table)):
        runtime.warn(remark)
    return table
