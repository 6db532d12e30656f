from __future__ import annotations

import hashlib
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from kerasda.data import images
from kerasda.data.classes import UNKNOWN, in_order, match_classes, spelling_key
from kerasda.data.masks import IGNORED, Mask
from kerasda.data.storage import select, stack
from kerasda_runtime import NO_PREPROCESSING, Preprocessing, Size, map_ahead


@dataclass(frozen=True, eq=False, repr=False)
class Domain:
    """Inputs from one place, with their labels if they have any.

    Attributes:
        inputs: Paths of image files, or an array with one input a row.
        labels: Class indices, one-hot rows, masks of class indices or regression targets.
        class_names: What each class index stands for, if known.
        name: Where the data came from, for messages.
        why_unlabelled: What to say if labels turn out to be needed.
        columns: Further arrays by name, such as `sample_weight`. Each has one row an input, which
            stays with that input through any selection or shuffle.
        clips: For each input, the number of the video or photo that it was cut from, or -1.
        files: Each image file's name and preprocessing, where its path does not tell them.
        masks: Each image file's mask, which is decoded once it is needed.
        preprocessing: The region and pixel range that the inputs are read with, which an export
            stores in its files.
        reread: For a dataset, reads it again, so that its random augmentation is fresh.
        is_partial: Whether these are only the next rows of an endless dataset.
    """

    inputs: list[Path] | np.ndarray
    labels: np.ndarray | None = None
    class_names: list[str] | None = None
    name: str = "the data"
    why_unlabelled: str = "it has no labels"
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    clips: np.ndarray | None = None
    files: list[images.ImageFile] | None = None
    masks: list[Mask] | None = None
    preprocessing: Preprocessing = NO_PREPROCESSING
    reread: Callable[[], Domain] | None = None
    is_partial: bool = False
    _decoded: dict[Size, np.ndarray] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not len(self):
            raise ValueError(f"{self.name} is empty")
        for column, rows in {"labels": self.labels, **self.columns}.items():
            if rows is not None and len(rows) != len(self):
                raise ValueError(f"{self.name} has {len(self)} inputs but {len(rows)} {column}")

    @classmethod
    def from_names(
        cls,
        inputs: list[Path] | np.ndarray,
        names: Sequence[str],
        name: str,
        order: Sequence[str] = (),
    ) -> Domain:
        """Makes a domain from each input's class name, with the classes in `order` or sorted."""
        distinct = in_order(names, order)
        indices = {each: index for index, each in enumerate(distinct)}
        return cls(inputs, np.array([indices[each] for each in names]), distinct, name)

    def __len__(self) -> int:
        return len(self.inputs)

    def __repr__(self) -> str:
        classes = f", {len(self.class_names)} classes" if self.class_names else ""
        return f"<Domain {self.name}: {len(self)} inputs{classes}>"

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of one row of an array. Files have none until they are decoded."""
        return () if isinstance(self.inputs, list) else self.inputs.shape[1:]

    @cached_property
    def image_files(self) -> list[images.ImageFile]:
        """The inputs that are files, each with its name and its preprocessing."""
        paths = self.inputs if isinstance(self.inputs, list) else []
        return self.files or [images.ImageFile(x, str(x), self.preprocessing) for x in paths]

    @property
    def _contents(self) -> list[images.ImageFile] | np.ndarray:
        return self.image_files if isinstance(self.inputs, list) else self.inputs

    def typical_side(self) -> int:
        """Returns the median longer side of a sample of the images, as they are after cropping."""
        sample = self.sample(16)
        regions = [file.preprocessing.region for file in sample.image_files]
        sides = [max(region[2:]) for region in regions if region]
        return int(np.median(sides)) if sides else images.typical_side(sample.inputs)

    def pixels(self, size: Size, run: Callable[..., np.ndarray] = operator.call) -> np.ndarray:
        """Returns the images as uint8 RGB `[N, *size, 3]`. Each size is decoded once.

        Args:
            size: Their height and width.
            run: Applies the decoding to this domain, and may divide that among workers.
        """
        if size not in self._decoded:
            self._decoded[size] = run(lambda x: images.decode(x._contents, size, x.name), self)
        return self._decoded[size]

    def picture(self, row: int, longest_side: int) -> np.ndarray:
        """Returns one image in its own proportions, as uint8 RGB no larger than `longest_side`."""
        item = self._contents[row]
        sides = np.array(item.size() if isinstance(item, images.ImageFile) else item.shape[:2])
        height, width = np.ceil(sides * min(1, longest_side / sides.max())).astype(int).tolist()
        if isinstance(item, images.ImageFile):
            return item.read((height, width))
        return images.resize(item[None], (height, width), self.name)[0]

    def with_mixed_resampling(self, size: Size) -> Domain:
        """Half of the images reach `size` without antialiasing, as they will on a phone."""
        if self.typical_side() <= max(size):
            return self
        smooth, digests = self.pixels(size), self.digests

        def mixed(row: int) -> np.ndarray:
            if digests[row][0] % 2:
                return images.decode_as_phones(self._contents[row], size)[None]
            return smooth[row][None]

        return replace(self, _decoded={size: stack(map_ahead(mixed, range(len(self))))})

    @cached_property
    def digests(self) -> list[bytes]:
        """A hash of each input's content."""
        if isinstance(self._contents, list):
            return [file.digest() for file in self._contents]
        return [
            hashlib.sha256(f"{row.shape}{row.dtype}".encode() + row.tobytes()).digest()
            for row in self._contents
        ]

    @property
    def keys(self) -> list[str]:
        """A short form of each digest, by which a model knows its training images again."""
        return [digest[:8].hex() for digest in self.digests]

    @cached_property
    def groups(self) -> np.ndarray:
        """A number for each input, which exact duplicates and the frames of one clip share.

        A split that keeps each group on one side never scores on what it has trained on.
        """
        parents = list(range(len(self)))

        def root(row: int) -> int:
            while parents[row] != row:
                parents[row] = parents[parents[row]]
                row = parents[row]
            return row

        for keys in (self.digests, [] if self.clips is None else self.clips.tolist()):
            first_rows: dict[bytes | int, int] = {}
            for row, key in enumerate(keys):
                if key != -1:
                    parents[root(row)] = root(first_rows.setdefault(key, row))
        return np.unique([root(row) for row in range(len(self))], return_inverse=True)[1]

    @property
    def input_names(self) -> list[str]:
        if isinstance(self._contents, list):
            return [file.name for file in self._contents]
        return [f"{self.name}[{index}]" for index in range(len(self))]

    def take(self, indices: Sequence[int] | np.ndarray) -> Domain:
        """Returns the inputs at some positions, as a domain."""
        rows = np.asarray(indices, int)
        return replace(
            self,
            inputs=[self.inputs[row] for row in rows]
            if isinstance(self.inputs, list)
            else select(self.inputs, rows),
            labels=None if self.labels is None else self.labels[rows],
            files=self.files and [self.files[row] for row in rows],
            masks=self.masks and [self.masks[row] for row in rows],
            clips=None if self.clips is None else self.clips[rows],
            columns={name: select(column, rows) for name, column in self.columns.items()},
            reread=None,
            _decoded={size: select(pixels, rows) for size, pixels in self._decoded.items()},
        )

    def sample(self, count: int, seed: int = 0) -> Domain:
        """Returns up to `count` inputs, drawn at random."""
        return self.take(np.random.default_rng(seed).permutation(self.content_order())[:count])

    def content_order(self) -> np.ndarray:
        """Returns an order that owes nothing to the files' names or folders, and so to labels."""
        if isinstance(self.inputs, list):
            return np.array(sorted(range(len(self)), key=self.digests.__getitem__))
        return np.arange(len(self))

    def unlabelled(self) -> Domain:
        return replace(self, labels=None, class_names=None, masks=None)

    def with_columns(self, **columns: np.ndarray) -> Domain:
        """Adds columns to these very rows, so a dataset that they came from is not read again."""
        return replace(self, columns={**self.columns, **columns}, reread=None)

    def with_inputs(self, inputs: np.ndarray) -> Domain:
        """Returns the same rows with other inputs, such as features."""
        return replace(self, inputs=inputs, files=None, reread=None, _decoded={})

    def require_several_classes(self) -> None:
        if len(present := np.unique(self.required_labels())) < 2:
            only = self.class_names[present[0]] if self.class_names else str(present[0])
            raise ValueError(f"{self.name} has a single class, {only!r}; at least two are needed")

    @property
    def has_masks(self) -> bool:
        return bool(self.masks) or (self.labels is not None and self.labels.ndim >= 3)

    def mask_classes(self) -> list[str]:
        """Returns the names of the masks' classes, or else their numbers."""
        if self.class_names and self.has_masks:
            return self.class_names
        values = set().union(*(np.unique(self._mask(row)).tolist() for row in range(len(self))))
        is_binary = values == {0, IGNORED}
        return [str(each) for each in range(max(values - {IGNORED}, default=0) + 1 + is_binary)]

    def mask_reader(self, class_names: list[str]) -> Callable[[int], np.ndarray]:
        """Returns a function from a row to its mask, as uint8 indices into `class_names`."""
        own = self.mask_classes()
        names = own
        if all(map(str.isdecimal, own)) and not set(own) <= set(class_names):
            # Bare numbers are positions among the classes.
            names = [class_names[int(x)] if int(x) < len(class_names) else x for x in own]
        indices = match_classes(names, class_names, self.name)
        if masks := self.masks:
            by_name = dict(zip(own, indices, strict=True))
            return lambda row: masks[row].read(by_name)
        table = np.full(IGNORED + 1, IGNORED, np.uint8)
        table[: len(indices)] = indices
        # In masks of only 0 and 255, 255 is the object.
        if len(class_names) == 2 and not any((self._mask(x) == 1).any() for x in range(len(self))):
            table[IGNORED] = indices[-1]
        return lambda row: table[self._mask(row)]

    def _mask(self, row: int) -> np.ndarray:
        if not self.has_masks:
            raise ValueError(f"{self.name} needs a mask for each image here, and has none")
        mask = self.required_labels()[row]
        mask = mask if mask.ndim == 2 else mask.argmax(-1) if mask.shape[-1] > 1 else mask[..., 0]
        if mask.dtype != np.uint8 and not np.array_equal(mask, mask.astype(np.uint8)):
            raise ValueError(f"The masks of {self.name} must hold class indices, or 255 to ignore")
        return mask.astype(np.uint8)

    def required_labels(self) -> np.ndarray:
        if self.labels is None:
            raise ValueError(f"{self.name} needs labels here, but {self.why_unlabelled}")
        return self.labels

    def with_classes(self, class_names: list[str] | None = None) -> Domain:
        """Makes the labels indices into `class_names`, by default this domain's own classes."""
        if self.has_masks:
            raise ValueError(
                f"{self.name} is a segmentation set, but here each image needs one class. For a "
                'segmenter, make the model with `task="segmentation"`.'
            )
        labels = self.required_labels()
        if labels.ndim == 2:
            width = labels.shape[1]
            named = self.class_names or class_names or []
            if width > 1 and class_names and width not in (len(named), len({*named} - {UNKNOWN})):
                raise ValueError(
                    f"{self.name} has one-hot labels for {width} classes, not {len(class_names)}"
                )
            if width > 1 and not np.allclose(sums := labels.sum(axis=1), 1, atol=0.01):
                row = np.abs(sums - 1).argmax()
                raise ValueError(
                    f"Row {row} of the labels of {self.name} sums to {sums[row]:g}, not to 1 as a "
                    "one-hot row does. Each input must have exactly one class."
                )
            labels = labels.argmax(axis=1) if width > 1 else labels[:, 0]
        else:
            width = 0
        if (labels == -1).any() or "-1" in (self.class_names or []):
            raise ValueError(
                f"{self.name} has the label -1, which usually stands for no label. Leave those "
                "rows out or, if it is a class, give it a name or a number from 0 up."
            )
        if labels.ndim != 1 or (labels < 0).any() or (labels % 1 != 0).any():
            raise ValueError(
                f"The labels of {self.name} are not class indices or one-hot rows. "
                "For regression, pass a `head` and compile with a loss."
            )
        labels = labels.astype(np.int32)
        own = self.class_names or [str(index) for index in range(max(labels.max() + 1, width))]
        if class_names is None or class_names == own:
            return replace(self, labels=labels, class_names=own)
        present, positions = np.unique(labels, return_inverse=True)
        are_names = set(map(str, present)) <= set(class_names)
        if not self.class_names and (width > 1 or not are_names):
            own[: len(class_names)] = class_names  # Bare numbers are positions among the classes.
        matches = match_classes([own[index] for index in present], class_names, self.name)
        return replace(self, labels=np.array(matches, np.int32)[positions], class_names=class_names)

    def scored_against(self, class_names: list[str]) -> Domain:
        """Works like `with_classes`, but other classes count as unknown where that is one."""
        if self.has_masks or class_names[-1] != UNKNOWN or not self.class_names:
            return self.with_classes(class_names)
        known = set(map(spelling_key, class_names))
        if known.isdisjoint(map(spelling_key, self.class_names)) and len(self.class_names) > 1:
            warnings.warn(f"{self.name} has none of the model's classes", stacklevel=2)
        renamed = [name if spelling_key(name) in known else UNKNOWN for name in self.class_names]
        return replace(self, class_names=renamed).with_classes(class_names)


def fingerprint(domains: Iterable[Domain]) -> str:
    """Hashes all their inputs and labels, in order."""
    digest = hashlib.sha256()
    for domain in domains:
        digest.update(b"".join(domain.digests))
        digest.update(b"" if domain.labels is None else domain.labels.tobytes())
        digest.update(b"".join(mask.digest() for mask in domain.masks or []))
    return digest.hexdigest()
