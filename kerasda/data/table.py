"""The table of rows that every layout of files is read into."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from kerasda.data.masks import Mask
from kerasda_runtime import NO_PREPROCESSING, PixelRange, Preprocessing, Region


@dataclass(frozen=True)
class ReadOptions:
    """What a user can say about how data is read. `load` describes each option."""

    labelled: bool | None = None
    crops: bool = False
    image_column: str | Sequence[str] | None = None
    label_column: str | Sequence[str] | None = None
    region: Region | None = None
    pixel_range: PixelRange | None = None
    max_frames: int | None = None

    def __post_init__(self) -> None:
        region, pixel_range = self.region, self.pixel_range
        if region and not (len(region) == 4 and min(region[:2]) >= 0 and min(region[2:]) > 0):
            raise ValueError(
                f"A region is a left, a top, a width and a height in pixels. Received: {region}"
            )
        if pixel_range and not pixel_range[0] < pixel_range[1]:
            raise ValueError(
                f"A pixel range is black, then a higher white. Received: {pixel_range}"
            )
        if self.max_frames is not None and self.max_frames < 1:
            raise ValueError(f"`max_frames` must be at least 1. Received: {self.max_frames}")

    @property
    def reads_annotations(self) -> bool:
        return self.labelled is not False or self.crops


class Box(NamedTuple):
    """An annotated rectangle.

    Attributes:
        edges: The left, top, right and bottom.
        is_relative: Whether the edges are shares of the image's sides, and not pixels.
        drawn_on: The width and height that the annotation gives for its image, if it does.
    """

    edges: Sequence[float]
    is_relative: bool = False
    drawn_on: tuple[int, int] | None = None


class Row(NamedTuple):
    """One image: a file, a box in a file, or a frame of a video.

    Attributes:
        path: The file that holds the pixels.
        label: The name of its class, if it has one.
        box: The rectangle that an annotation gives.
        region: That rectangle in whole pixels inside the image, once it has been cut.
        video: The video that the file was taken from.
        time: The seconds from the start of that video.
        mask: The class of each of its pixels.
    """

    path: Path
    label: str | None = None
    box: Box | None = None
    region: Region | None = None
    video: Path | None = None
    time: float = 0.0
    mask: Mask | None = None

    @property
    def name(self) -> str:
        """Returns the path, with any time or box written as a W3C media fragment."""
        if self.video:
            return f"{self.video}#t={self.time:.3f}"
        box = f"#xywh={','.join(map(str, self.region))}" if self.region else ""
        return f"{self.path}{box}"


class LeftOut(NamedTuple):
    path: str
    reason: str

    @classmethod
    def from_error(cls, path: Path | str, error: ValueError) -> "LeftOut":
        return cls(str(path), str(error).removeprefix(str(path)).lstrip(":, "))


@dataclass(frozen=True)
class Table:
    """What was found at one location. Each file there is a row, an annotation or left out.

    Attributes:
        layout: How the files were understood, in words.
        rows: The images.
        left_out: The files and lines that are not read, each with the reason.
        notes: What else the user should know, a sentence each.
        task: Either `classification` or `segmentation`.
        class_order: The order of the classes, where the data states one.
        why_unlabelled: What to say about rows without a label if labels turn out to be needed.
        preprocessing: The region and pixel range that the rows are read with.
        unpacked: The folder that an archive was unpacked into, and the archive's name.
        legend: The class that a file gives for each value in the masks.
        colour_legend: The same for each colour, as `0xRRGGBB`.
        pixel_shares: Each class's share of the masks' pixels, once they have been read.
    """

    layout: str
    rows: list[Row]
    left_out: list[LeftOut] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    task: str = "classification"
    class_order: list[str] = field(default_factory=list)
    why_unlabelled: str = "it has no labels"
    preprocessing: Preprocessing = NO_PREPROCESSING
    unpacked: tuple[str, str] | None = None
    legend: dict[int, str] = field(default_factory=dict)
    colour_legend: dict[int, str] = field(default_factory=dict)
    pixel_shares: dict[str, float] = field(default_factory=dict)

    @property
    def labels(self) -> set[str]:
        return {row.label for row in self.rows if row.label is not None}

    @property
    def has_boxes(self) -> bool:
        return any(row.box for row in self.rows)

    def without(self, reason_for: Callable[[Row], str | None]) -> "Table":
        """Leaves out each row for which there is a reason."""
        rows, left_out = [], list(self.left_out)
        for row in self.rows:
            if reason := reason_for(row):
                left_out.append(LeftOut(row.name, reason))
            else:
                rows.append(row)
        return replace(self, rows=rows, left_out=left_out)

    def preprocessing_of(self, row: Row) -> Preprocessing:
        return replace(self.preprocessing, region=row.region) if row.region else self.preprocessing

    def shown(self, text: str) -> str:
        """Returns a text in which paths lead through the archive, and not a temporary folder."""
        return text.replace(*self.unpacked) if self.unpacked else text


def merge(tables: Sequence[Table]) -> Table:
    """Joins the tables of several annotation files that describe one folder."""
    legend = {number: name for table in tables for number, name in table.legend.items()}
    if any(not table.legend.items() <= legend.items() for table in tables):
        raise ValueError("The annotation files number their classes differently: give one of them")
    tables = [table for table in tables if table.task == "segmentation"] or tables
    return Table(
        "; ".join(dict.fromkeys(table.layout for table in tables)),
        [row for table in tables for row in table.rows],
        [each for table in tables for each in table.left_out],
        [note for table in tables for note in table.notes],
        class_order=list(dict.fromkeys(name for table in tables for name in table.class_order)),
        why_unlabelled=tables[0].why_unlabelled,
        task=tables[0].task,
        legend=dict(sorted(legend.items())),
    )
