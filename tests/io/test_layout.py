"""Tables without a header, R's layout, one column of decimal commas, and other libraries' tables."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import gpusvm
from gpusvm.io import Preparation, read_data


@pytest.fixture
def read(tmp_path):
    def read(text, name="a.csv", **options):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return read_data(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("target", [3, -1, "column 3"])
@pytest.mark.parametrize(
    "text",
    [
        "3,1.5,p\n4,?,q\n5,2,p\n",
        "\ufeff3;1,5;p;\r\n4;;q;\r\n\r\n5;2;p;\r\n",
        "|A title\n3, 1.5, p\n4, ?, q\n5, 2, p\n",
        "A title,,\n3,1.5,p\n4,,q\n5,2,p\n",
        "  3  1.5 p\n  4   NA q\n  5  2.0 p\n",
    ],
)
def test_no_header(read, text, target):
    data = read(text, "a.data", target=target)
    np.testing.assert_array_equal(data.X, [[3, 1.5], [4, np.nan], [5, 2]])
    assert (list(data.X), data.y.tolist()) == (["column 1", "column 2"], ["p", "q", "p"])
    assert data.X.attrs["target"] == "column 3"


@pytest.mark.parametrize(
    ("text", "labels"),
    [
        ("e,x,s\np,x,y\ne,b,s\n", ["e", "p", "e"]),
        ("1,1,7\n2,5,7\n", [1, 2]),  # the first row spells the position
        ("kind,size\np,1\nq,2\n", ["p", "q"]),
        ("kind,colour\np,red\nkind,colour\nq,red\n", ["p", "q"]),
        ("0,1,2\n5,6,7\n8,9,7\n", [6, 9]),  # a name comes before a position
    ],
)
def test_the_first_line_decides(read, text, labels):
    assert read(text, target=1).y.tolist() == labels


@pytest.mark.parametrize("first", ["class,400,402", "u7,0.5,p", "1,2,3"])
def test_a_doubtful_first_line_takes_an_option(read, first):
    text = f"{first}\nu8,0.25,p\nu9,0.75,q\n"
    with pytest.raises(ValueError, match=r"line 1 could be .*header=True or header=False"):
        read(text, target=-1)
    assert read(text, target=-1, header=True).y.tolist() == ["p", "q"]
    assert read(text, target=-1, header=False).y.tolist() == [first.split(",")[-1], "p", "q"]


def test_a_first_row_with_gaps_is_not_lost_as_a_title(read):
    text = "1,,,\n2,3,4,5\n6,7,8,9\n"
    with pytest.raises(ValueError, match="could be"):
        read(text, target=1)
    assert read(text, target=1, header=False).y.tolist() == [1, 2, 6]


def test_given_names(read):
    options = {"header": ["y", "a", "b"], "target": "y", "for_prediction": True}
    labelled, bare = read("p,1,2\n", **options), read("1,2\n", **options)
    assert labelled.X.to_dict("list") == bare.X.to_dict("list") == {"a": [1], "b": [2]}
    assert (labelled.y.tolist(), bare.y) == (["p"], None)
    for text, message in ("1\n", "1 fields, but 3"), ("p,1,2,3\n", "line 1: 4 fields"):
        with pytest.raises(ValueError, match=message):
            read(text, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"target": 0}, "from 1 to 2"), ({"target": -3}, "from 1 to 2"), ({"header": 0}, "True, False or a list")],
)
def test_wrong_options(read, options, message):
    with pytest.raises(ValueError, match=message):
        read("a,b\n1,2\n", **options)


@pytest.mark.parametrize("target", ["y", -1])
@pytest.mark.parametrize(
    "text",
    [
        '"w" "c" "y"\n"1" 1.5 "a, b" "p"\n"2" NA "d, e" "q"\n',
        '"w" "c" "y"\n"Mazda RX4" 1,5 "a, b" "p"\n"Fiat 128" NA "d, e" "q"\n',
        '"w" "c" "y"\n1.5 "a, b" "p"\nNA "d, e" "q"\n',
        "w\tc\ty\n1\t1.5\ta, b\tp\n2\tNA\td, e\tq\n",
        '"w","c","y"\n"1",1.5,"a, b","p"\n"2",NA,"d, e","q"\n',
        '"w","c","y",\n"1",1.5,"a, b","p",\n"2",NA,"d, e","q",\n',
        'w,c,y\n1.5,"a, b",p,\nNA,"d, e",q,\n',  # one field longer too, but with no row names
    ],
)
def test_r_write_table(read, text, target):
    data = read(text, "a.txt", target=target)
    np.testing.assert_array_equal(data.X["w"], [1.5, np.nan])
    assert (list(data.X), data.X["c"].tolist(), data.y.tolist()) == (["w", "c"], ["a, b", "d, e"], ["p", "q"])


def test_a_short_header_needs_distinct_row_names(read):
    assert read('"x"\n"1" 5\n"2" 6\n').X.to_dict("list") == {"x": [5, 6]}
    assert read("x y\na 5 1\nb 6 2\n").X.to_dict("list") == {"x": [5, 6], "y": [1, 2]}
    with pytest.raises(ValueError, match="line 2: 3 fields"):
        read("a,y\n1,5,p\n1,6,q\n", target="y")


@pytest.mark.parametrize("delimiter", ",;\t ")
@pytest.mark.parametrize(("target", "header"), [(1, None), ("column 1", True), ("depth", None), (None, None)])
def test_row_names_that_repeat_are_a_column(read, delimiter, target, header):
    text = "width,depth\na,0.5,7\nb,1.5,8\na,2.5,9\n".replace(",", delimiter)
    data = read(text, target=target, header=header)
    expected = {"column 1": ["a", "b", "a"], "width": [0.5, 1.5, 2.5], "depth": [7, 8, 9]}
    if target:
        assert data.y.tolist() == expected.pop("column 1" if target == 1 else target)
    assert data.X.to_dict("list") == expected


def test_row_names_may_be_numeric_labels(read):
    data = read("a,b\n0,1,2\n1,3,4\n0,5,6\n", target=1)
    assert (data.X.to_dict("list"), data.y.tolist()) == ({"a": [1, 3, 5], "b": [2, 4, 6]}, [0, 1, 0])


@pytest.mark.parametrize("names", [["text", "y"], ["y", "text"], ["text", "y", "z"], ["z", "text", "y"]], ids="-".join)
@pytest.mark.parametrize(
    "texts",
    [
        ['"free" prizes', "see you", "all well"],
        ["see you", '"unclosed', 'closed much later"'],
        ['"a" or "b"', '5" disk', '"last'],
        ["see you", "all well", '"'],
    ],
)
def test_quotation_marks_between_tabs(read, names, texts):
    table = pd.DataFrame({"text": texts, "y": ["no", "yes", "no"], "z": [1, 2, 3]})[names]
    lines = [names, *table.astype(str).to_numpy()]
    data = read("".join("\t".join(line) + "\n" for line in lines), "a.tsv", target="y")
    assert (data.X["text"].tolist(), data.y.tolist()) == (texts, ["no", "yes", "no"])
    table["text"] = texts = [texts[0] + "\ttabbed", texts[1] + '\nand "two"\n\nmore', texts[2]]
    assert read(table.to_csv(sep="\t", index=False), "a.tsv", target="y").X["text"].tolist() == texts


def test_one_column(read):
    for text in "x\n1,25\n3,5\n", "x\r\n1,25\r\n3,5\r\n4\r\n":
        with pytest.raises(ValueError, match=r"line 2: '1,25' is one number or two fields.*decimal=','"):
            read(text)
        assert read(text, decimal=",").X["x"].tolist()[:2] == [1.25, 3.5]
    assert read("x\n1,25\n3,5\n", delimiter=",").X["x"].tolist() == [25, 5]
    assert read("full name\nAnn Lee\nBo Wu\n").X.to_dict("list") == {"full name": ["Ann Lee", "Bo Wu"]}


def test_parquet_takes_a_position(tmp_path):
    pd.DataFrame({"a": [1, 2], "y": [3, 4]}, index=[7, 5]).to_parquet(tmp_path / "a.parquet")
    assert read_data(tmp_path / "a.parquet", target=-1).y.tolist() == [3, 4]


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical, pl.Enum(["b", "a"])])
@pytest.mark.parametrize("arrow", [False, True])
def test_a_polars_table_is_prepared_like_pandas(kind, arrow):
    columns = {"c": ["b", "a", None, "a"], "w": [1, None, 3, 8], "t": [True, None, False, True], "k": [0.5] * 4}
    table = pl.DataFrame(columns, schema_overrides={"c": kind})
    table = table.to_arrow() if arrow else table
    fitted, expected = Preparation(drop=["k"]).fit(table), Preparation(drop=["k"]).fit_transform(pd.DataFrame(columns))
    assert fitted.text_columns_ == ["c", "t"]
    np.testing.assert_array_equal(fitted.transform(table.select(["t", "w", "c"])), expected)
    np.testing.assert_array_equal(fitted.transform(pd.DataFrame(columns)), expected)


def test_the_librarys_messages_name_no_flags():
    sources = [path for path in Path(gpusvm.__file__).parent.glob("**/*.py") if "cli" not in path.parts]
    flags = {flag for path in sources for flag in re.findall(r"[ (]--[a-z]+", path.read_text(encoding="utf-8"))}
    assert not flags - {" --gpus"}  # which is Docker's
