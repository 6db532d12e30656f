import json
import random

import pytest

from kerasda.data import inspect, load
from kerasda.data.text import read_class_names
from tests.data.files import rows_of, write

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
    encoding = choose(["utf-8", "utf-8-sig", "utf-16", "macroman" if end == "\r" else "cp1252"])
    assert read(end.join(lines) + choose(["", end]), encoding) == ROWS


def test_the_label_column_is_found_by_its_heading(read):
    lines = [f"{at},{label},{path},seen" for at, (path, label) in enumerate(ROWS)]
    assert read("\n".join(["id,Label,file,note", *lines])) == ROWS
    with pytest.raises(ValueError, match="head one of them `label`, or pass --label-column"):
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


def task(name, *results, **annotation):
    values = [{"from_name": "animal", "value": value} for value in results]
    return {"data": {"image": name}, "annotations": [{"result": values, **annotation}]}


CAT_AND_DOG = {
    "ids": "id,breed\n0,cat\n1,dog",
    "ids without headings": "0 cat\n1 dog",
    "ids beside pandas' index": ",id,breed,split\n1,0,cat,train\n0,1,dog,val",
    "names in another folder": "image_id;label\n0.jpg;cat\n1.jpg;dog",
    "another suffix": "0.png,cat\n1.png,dog",
    "another computer": "C:\\Users\\me\\images\\0.jpg,cat\nC:\\Users\\me\\images\\1.jpg,dog",
    "one-hot": "filename, cat, dog\n0.jpg, 1, 0\n1.jpg, 0, 1",
    "one-hot with more": "id,dog,cat,fold,site\n0,0.0,1.0,0,x\n1,1.0,0.0,1,y",
    "masks first": "mask,image,label\nm0.png,0.jpg,cat\nm1.png,1.jpg,dog",
    "names and paths": "name,path,label\n0.jpg,images/0.jpg,cat\n1.jpg,images/1.jpg,dog",
    "a note of two lines": 'file,label,note\n0.jpg,cat,"dark,\nblurry"\n1.jpg,dog,',
    "Label Studio CSV": '"annotation_id","annotator","animal","id","image","lead_time"\n'
    '5,"1","cat",7,"/data/upload/1/3fa2c9e1-0.jpg",2.1\n'
    '6,"1","dog",8,"/data/local-files/?d=images%2F1.jpg",3',
    "Label Studio JSON": json.dumps(
        [
            task("/data/upload/1/0.jpg", {"choices": ["cat"]}),
            task("/data/upload/1/1.jpg", {"choices": ["dog"]}),
        ]
    ),
    "JSON lines": '{"file_name": "0.jpg", "label": "cat"}\n{"label": "dog", "file_name": "1.jpg"}',
    "a JSON map": '{"0.jpg": "cat", "1.jpg": "dog"}',
}


@pytest.fixture
def listing(tmp_path):
    """Writes a list, beside a folder of four images, and returns its path."""
    write(tmp_path, [f"images/{number}.jpg" for number in range(4)])
    return lambda text, name="list.csv": write(tmp_path, {name: text}) / name


@pytest.mark.parametrize("kind", CAT_AND_DOG)
@pytest.mark.parametrize("name", ["list.csv", "annotations/list.csv"])
def test_lists_as_tools_write_them(kind, name, listing, tmp_path):
    domain = load(listing(CAT_AND_DOG[kind], name))
    assert rows_of(domain, tmp_path) == {"images/0.jpg": "cat", "images/1.jpg": "dog"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('file,label,note\n0.jpg,cat,"blurry\n1.jpg,dog,ok\n', "line 2: a quote opens"),
        ('file,label,note\n0.jpg,cat,"blurry\n1.jpg,dog,"ok"\n2.jpg,dog,', "line 2: a quote opens"),
        ('0.jpg,cat\n1.jpg,"dog\n' + "2.jpg,cat\n" * 20_000, "line 2: a quote opens"),
        ("left,right,label\n0.jpg,1.jpg,cat", "'left', 'right'.*--image-column"),
        ("file,colour,shape\n0.jpg,red,round", "'colour', 'shape'.*--label-column"),
        ("file,cat,dog\n0.jpg,1,0\n1.jpg,1,1", "line 3: .* one class, not 'cat', 'dog'"),
        ("file,decoy,target\n0.jpg,1,0\n1.jpg,0,1\n2.jpg,#REF!,0", "line 4: .*'#REF!'"),
        ("file,label\n0.jpg,nut\n1.jpg,nut, large", "line 3: more cells than headings"),
        ("0.jpg 0\n1.jpg 0 2", "line 2: .* one class"),
        (json.dumps([task("0.jpg", {"choices": ["a", "b"]})]), "entry 1: .* one class"),
        (json.dumps({"notes": "x" * 200_000}), "lists no images: expected JSON"),
        ('[{"image": "0.jpg",\n "label": }]', "not valid JSON .*line 2"),
        ("PK\3\4\0\0", "save a list as CSV"),
        (",file\n0,0.jpg\n1,1.jpg", "lists no labels"),
        ("path,label,suggestion\n0.jpg,,cat\n1.jpg,,dog", "line 2 has no label"),
    ],
    ids=lambda value: value[:30],
)
def test_an_unclear_list_is_refused_with_the_cause(text, message, listing):
    with pytest.raises(ValueError, match=message):
        load(listing(text)).required_labels()


def test_columns_can_be_named(listing, tmp_path):
    file = listing("left,right,colour,shape\n0.jpg,1.jpg,red,round")
    domain = load(file, image_column="Right", label_column=["breed", "4"])
    assert rows_of(domain, tmp_path) == {"images/1.jpg": "round"}
    with pytest.raises(ValueError, match="no column 'breed', only 'left'"):
        load(file, image_column="left", label_column="breed")


def test_every_row_is_read_or_reported(listing):
    rows = ["My list", "file,label", "x.dng,cat", "0.jpg,NA", ",dog", "gone.jpg,dog", "1.jpg,None"]
    report = inspect(file := listing("\n".join(rows)))
    assert (report["images"], report["classes"], report["unlabelled"]) == (2, {"None": 1}, 1)
    assert [each["path"] for each in report["left_out"]] == [
        *(f"{file}, line {line}" for line in (1, 5)),
        *(str(file.with_name(name)) for name in ("x.dng", "gone.jpg")),
    ]


@pytest.mark.parametrize(
    ("names", "encoding"), [("猫狗鸟", "utf-8"), (["maçã", "pão", "açúcar"], "cp1252")]
)
def test_names_survive_their_encoding(names, encoding, listing):
    rows = "".join(f"{at}.jpg,{name}\n" for at, name in enumerate(names))
    assert load(listing((rows * 20).encode(encoding))).class_names == sorted(names)
    file = listing("\r\n".join(names).encode(encoding), "classes.txt")
    assert read_class_names(file) == dict(enumerate(names))


@pytest.mark.parametrize(
    ("name", "names", "first"),
    [
        ("synsets.txt", "dog\ncat\n", 0),
        ("obj.names", "dog\ncat", 1),
        ("classes.txt", "1 dog\n2 cat", 1),
    ],
)
def test_numbers_take_their_names_from_a_file(name, names, first, listing):
    listing(names, name)
    domain = load(listing(f"0.jpg {first + 1}\n1.jpg {first}"))
    assert (domain.class_names, domain.labels.tolist()) == (["dog", "cat"], [1, 0])
    with pytest.raises(ValueError, match=f"class 7, which .*{name} does not name"):
        load(listing("0.jpg 1\n1.jpg 7"))


@pytest.mark.parametrize(
    ("numbers", "names"),
    [
        ((0, 1), "mon tue"),
        ((2, 1), "tue mon"),
        ((0, 2), "mon tue"),
        ((100234, 100871), "100234 100871"),
    ],
)
def test_only_numbers_that_count_folders_take_their_names(numbers, names, tmp_path):
    write(tmp_path, ["mon/1.jpg", "tue/1.jpg", "wed/1.jpg"])
    write(tmp_path, {"list.txt": "mon/1.jpg {}\ntue/1.jpg {}".format(*numbers)})
    assert load(tmp_path / "list.txt").class_names == names.split()


def test_a_list_finds_its_own_split_or_says_that_it_cannot(tmp_path):
    write(tmp_path, ["train/1.jpg", "test/1.jpg"])
    write(tmp_path, dict.fromkeys(["test.csv", "list.csv"], "id,label\n1,cat"))
    assert rows_of(load(tmp_path / "test.csv"), tmp_path) == {"test/1.jpg": "cat"}
    with pytest.raises(ValueError, match=r"'1' could be .*test/1\.jpg or .*train/1\.jpg"):
        load(tmp_path / "list.csv")


def test_metadata_outranks_folders_but_captions_and_results_do_not(tmp_path):
    write(tmp_path, ["00/1.jpg", "01/1.jpg"])
    rows = "\n00/1.jpg,cat\n01/1.jpg,dog"
    write(tmp_path, {"metadata.csv": f"file_name,author{rows}", "out.csv": f"path,label{rows}"})
    assert list(inspect(tmp_path)["classes"]) == ["00", "01"]
    write(tmp_path, {"metadata.csv": f"file_name,label{rows}"})
    assert list(inspect(tmp_path)["classes"]) == ["cat", "dog"]


def test_a_competition_folder(tmp_path):
    write(tmp_path, ["train_images/1.jpg", "train_images/2.jpg", "test_images/1.jpg"])
    write(tmp_path, {"train.csv": "id,kind\n1,a\n2,b", "sample_submission.csv": "id,kind\n1,a"})
    report = inspect(tmp_path)
    assert (report["classes"], report["unlabelled"]) == ({"a": 1, "b": 1}, 1)
