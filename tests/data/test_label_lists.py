import random

import pytest

from kerasda.data import load

ROWS = [("photos/a 1.jpg", "desk lamp"), ("photos/b.PNG", "café"), ("photos/c.jpg", "desk lamp")]


@pytest.fixture
def read(tmp_path):
    (tmp_path / "photos").mkdir()
    for path, _ in ROWS:
        (tmp_path / path).touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "list.csv").write_bytes(text.encode(encoding))
        domain = load(tmp_path / "list.csv").with_classes()
        paths = [path.relative_to(tmp_path).as_posix() for path in domain.inputs]
        return list(zip(paths, [domain.class_names[label] for label in domain.labels], strict=True))

    return read


@pytest.mark.parametrize("seed", range(100))
def test_any_mix_of_habits_reads_the_same(seed, read):
    choose = random.Random(seed).choice
    mark, slash, end = choose(" ,;\t"), choose("/\\"), choose(["\n", "\r\n", "\r"])
    quote = choose(["", '"']) if mark != " " else ""
    rows = choose([[], [("path", "label")]]) + [(p.replace("/", slash), label) for p, label in ROWS]
    lines = [mark.join(quote + cell + quote for cell in row) for row in rows]
    lines.insert(choose(range(len(lines) + 1)), choose(["", mark]))
    encoding = choose(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
    assert read(end.join(lines) + choose(["", end]), encoding) == ROWS


def test_the_label_column_is_found_by_its_heading(read):
    lines = [f"{at},{label},{path},seen" for at, (path, label) in enumerate(ROWS)]
    assert read("\n".join(["id,Label,file,note", *lines])) == ROWS
    with pytest.raises(ValueError, match="head one of them `label`"):
        read("\n".join(lines))


def test_numbers_from_a_spreadsheet(read):
    assert read("photos/b.PNG;10,0\nphotos/c.jpg;2") == [("photos/b.PNG", "10"), (ROWS[2][0], "2")]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("photos/b.PNG,cat\nphotos/c.jpg,\n", "line 2 has no label"),
        ("photos/b.PNG cat\ntotal 1\n", "line 2: expected an image's path"),
        ("gone/b.png cat\n", "none of its images exist"),
        ("just words\n", "lists no images"),
    ],
)
def test_a_faulty_list_is_explained(text, message, read):
    with pytest.raises(ValueError, match=message):
        read(text)
