"""Says what was read, as plain data and as text for a terminal."""

from collections import Counter, defaultdict
from dataclasses import asdict
from typing import Any

import numpy as np

from kerasda.data.classes import in_order
from kerasda.data.domain import Domain
from kerasda.data.table import Table

Summary = dict[str, Any]
MOST_CLASSES, MOST_EXAMPLES = 40, 5


def summarize(table: Table) -> Summary:
    counts = Counter(row.label for row in table.rows if row.label is not None)
    return {
        "task": table.task,
        "layout": table.layout,
        "images": len(table.rows),
        "classes": {name: counts[name] for name in in_order(counts, table.class_order)},
        **({"pixel_shares": table.pixel_shares} if table.task == "segmentation" else {}),
        "unlabelled": 0 if table.task == "segmentation" else len(table.rows) - counts.total(),
        "left_out": [
            {"path": table.shown(path), "reason": table.shown(reason)}
            for path, reason in table.left_out
        ],
        "notes": table.notes,
        **asdict(table.preprocessing),
    }


def summarize_arrays(domain: Domain) -> Summary:
    summary = summarize(Table("arrays", [], preprocessing=domain.preprocessing))
    summary["images"] = len(domain)
    if domain.labels is None:
        return summary | {"unlabelled": len(domain)}
    if domain.has_masks:
        return summary | {"task": "segmentation"}
    if domain.labels.dtype.kind == "f" and not np.isin(domain.labels % 1, 0).all():
        return summary | {"task": "regression"}
    domain = domain.with_classes()
    counts = np.bincount(domain.required_labels()).tolist()
    return summary | {"classes": dict(zip(domain.class_names or [], counts, strict=False))}


def describe(name: str, summary: Summary, most_classes: int | None = MOST_CLASSES) -> str:
    """Returns the short form: the layout, the classes and whatever was left out."""
    classes = summary["classes"]
    unit = "image" if summary["images"] == 1 else "images"
    lines = [f"{name}: {summary['images']} {unit}, read as {summary['layout']}"]
    if classes:
        lines.append(f"classes ({len(classes)}): {counted(classes, most_classes)}")
        if summary["unlabelled"]:
            lines.append(f"without a label: {summary['unlabelled']}")
    if shares := summary.get("pixel_shares"):
        named = [f"{name} ({share:.1%})" for name, share in shares.items()]
        lines.append(
            f"classes ({len(shares)}), by share of the pixels: {examples(named, most_classes)}"
        )
    if summary["region"]:
        lines.append("cropped to {2}x{3} pixels at {0}, {1}".format(*summary["region"]))
    if summary["pixel_range"]:
        lines.append(
            "in deep pixels, {:g} is black and {:g} is white".format(*summary["pixel_range"])
        )
    return "\n  ".join(lines + remarks(summary))


def remarks(summary: Summary) -> list[str]:
    """Returns the notes, and a line for each reason why files were left out."""
    by_reason = defaultdict(list)
    for each in summary["left_out"]:
        by_reason[each["reason"]].append(each["path"])
    lines = [f"left out {examples(paths)}: {reason}" for reason, paths in by_reason.items()]
    if len(lines) > (most := 2 * MOST_EXAMPLES):
        lines[most:] = [
            f"left out files for {len(lines) - most} more reasons: see `inspect --json`"
        ]
    return summary["notes"] + lines


def counted(counts: dict[str, int], most: int | None = MOST_EXAMPLES) -> str:
    return examples([f"{name} ({count})" for name, count in counts.items()], most)


def examples(items: list[str], most: int | None = MOST_EXAMPLES) -> str:
    shown = items[:most]
    return ", ".join(shown) + (f" and {len(items) - len(shown)} more" if shown != items else "")
