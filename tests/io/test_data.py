"""The readers give the right values, or say what is wrong and where."""

import bz2
import gzip
import lzma

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from gpusvm.io import read_data
from gpusvm.io.data import libsvm_data, tables


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_data(tmp_path / name, **options)

    return read


@pytest.mark.parametrize(
    ("suffix", "pack"), [("", bytes), (".gz", gzip.compress), (".bz2", bz2.compress), (".xz", lzma.compress)]
)
def test_libsvm_as_found_in_the_wild(read, suffix, pack):
    text = b"\xef\xbb\xbf# head\r\n+1 qid:3 3:+.5\t1:2e0 # tail\r\n\r\n1.0\r\n-1 2:-1 "
    data = read("a" + suffix, pack(text))
    assert data.X.toarray().tolist() == [[2, 0, 0.5], [0, 0, 0], [0, -1, 0]]
    assert data.y.tolist() == [1, 1, -1]
    assert data.zero_based is False


def test_libsvm_across_blocks(read, tmp_path, monkeypatch):
    monkeypatch.setattr(libsvm_data, "BLOCK", 100)
    X = sparse.random(60, 30, 0.1, format="csr", random_state=0)
    dump_svmlight_file(X, np.arange(60), str(tmp_path / "a"), zero_based=False)
    np.testing.assert_allclose(read_data(tmp_path / "a").X.toarray(), X.toarray(), rtol=1e-15)
    with pytest.raises(ValueError, match="line 61:"):
        read("b", (tmp_path / "a").read_text() + "1 x\n")


def test_index_base(read):
    assert read("a", "1 0:5 2:1\n").zero_based is True
    assert read("a", "1 1:5\n", zero_based=True).X.toarray().tolist() == [[0, 5]]
    with pytest.raises(ValueError, match="line 2: index 0"):
        read("a", "1 1:1\n1 0:5\n", zero_based=False)


def test_libsvm_without_labels(read):
    data = read("a", "1:5\n2:1\n")
    assert data.y is None
    assert data.X.toarray().tolist() == [[5, 0], [0, 1]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1 2 3", "looks like a table"),
        ("1,2,3", "looks like a table"),
        ("cat 1:1", "label 'cat'"),
        ("nan 1:1", "label 'nan'"),
        ("1 1:1 1000000000000:1", "index 1000000000000 is above the limit"),
        ("1 200000000:1", "above the limit"),
        ("1 2:1 1:1 2:3", "index 2 occurs twice"),
        ("1 1:1 2:1,5", "'2:1,5'"),
        ("1 1:nan", "'1:nan'"),
        ("1 -1:1", "'-1:1'"),
        ("1 1:1 2:", "'2:'"),
        ("1 1:1 7", "'7'"),
        ("1:1", "no label"),
    ],
)
def test_malformed_libsvm_row(read, row, message):
    with pytest.raises(ValueError, match=f"line 3: .*{message}"):
        read("a", f"1 1:1\n\n{row}\n1 1:1\n")


def test_precomputed(read):
    data = read("a", "1 0:3 1:0 2:1 3:9\n2 0:1 1:4 2:2 3:0\n")
    assert data.precomputed
    assert (data.ids.tolist(), data.X.tolist()) == ([3, 1], [[0, 1, 9], [4, 2, 0]])
    assert read("a", "1 0:? 1:4 2:2\n", zero_based=False).X.tolist() == [[4, 2]]
    assert not read("a", "1 0:1 1:4 2:2\n2 0:2 1:7 2:1\n").precomputed
    with pytest.raises(ValueError, match="line 2: a precomputed row"):
        read("a", "1 0:1 1:4 2:2\n1 0:2 2:1\n", format="precomputed")


@pytest.mark.parametrize(
    "text",
    [
        "w,c,y\n1.5,a,p\nNA,b,q\n-1200,a,p\n",
        "\ufeffw;c;y\r\n1,5;a;p\r\n;b;q\r\n-1.200;a;p\r\n;;\r\n",
        'Survey, 2020\n\nw,c,y\n"1,5",a,p\n,,\n#N/A,b,q\n\n-1200,a,p',
        'Survey,,\nw, c, y\n$1.50, a , p\n-, b, q\n"-1,200", a, p\n',
        "sep=|\nw|c|y|\n150%|a|p|\n?|b|q|\nw|c|y|\n−1 200|a|p|\n",
        "\tw\tc\ty\n0\t1.5\ta\tp\n1\tnull\tb\tq\n2\t-1.2E3\ta\tp\n",
    ],
)
def test_table_as_people_save_it(read, text):
    data = read("a.csv", text, target="y")
    assert list(data.X) == ["w", "c"]
    np.testing.assert_array_equal(data.X["w"], [1.5, np.nan, -1200])
    assert (data.X["c"].tolist(), data.y.tolist()) == (["a", "b", "a"], ["p", "q", "p"])


def test_table_across_blocks(read, monkeypatch):
    monkeypatch.setattr(tables, "BLOCK", 1)
    data = read("a.csv", "a,y\n" + "".join(f"{i},{-i}\n" for i in range(600)), target="y")
    assert data.X["a"].tolist() == (-data.y).tolist() == list(range(600))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('a,y\n"two\nlines",1\n1,2,3\n4,5\n', "line 4: 3 fields"),
        ("a,b,y\n1,2,3\n1,2\n", "line 3: 2 fields"),
        ('a,y\n1,2\n"3,4\n5,6\n', "line 3: a quotation mark"),
        ("a;y\n1.234;1\n", "line 2: '1.234'.*decimal=','"),
        ('a,y\n"1,234",1\n', "line 2: '1,234'.*decimal=','"),
        ("a;y\n1.5;1\n2.5;1\n3,5;1\n", "line 4: '3,5'.*decimal mark"),
        ("a,y\n" + "".join(f"{i},1\n" for i in range(20)) + "2O,1\n", "line 22: '2O'.*isn't a number"),
        ("a,y\n1,1\ninf,2\n", "line 3: 'inf'.*infinite"),
        ("1.5,2\n3,4\n", "give the label's position"),
        ("a,a,y\n1,2,3\n", "named 'a'"),
        ("a,b\n1,2\n", "no column is named 'y'; there are 'a', 'b'"),
        ("a,y\n", "no rows"),
        ("", "no rows"),
        ("a,y\né,1\n".encode("cp1252"), "encoding="),
        ("a,y\n1,1\n".encode("utf-16-le"), "encoding="),
    ],
)
def test_table_faults(read, text, message):
    with pytest.raises(ValueError, match=message):
        read("a.csv", text, target="y")


def test_options_settle_ambiguity(read):
    assert read("a.csv", "a;b\n1.234;1\n", decimal=",").X["a"][0] == 1234
    assert read("a.csv", "a;b\n1.234;1\n", decimal=".").X["a"][0] == 1.234
    assert read("a.csv", "a;b\n1.234;0,5\n").X["a"][0] == 1234
    assert read("a.csv", "a,b\né,1\n".encode("utf-16"), encoding="utf-16").X["a"][0] == "é"
    assert read("a.dat", " a  b\n 1  2\n", delimiter=" ").X["b"][0] == 2
    assert read("a.csv", "a,b\n01,1\n", text_columns=["a"]).X["a"][0] == "01"


@pytest.mark.parametrize(
    ("labels", "expected"),
    [("007 7", "007 7"), ("1 2", "1 2"), ("1.0 2.0", "1.0 2.0"), ("1 1.0", "1.0 1.0"), ("None TRUE", "None TRUE")],
)
def test_label_spelling(read, labels, expected):
    data = read("a.csv", "a,y\n" + "".join(f"0,{label}\n" for label in labels.split()), target="y")
    assert " ".join(map(str, data.y)) == expected
    assert bool(data.notes) == (labels != expected)


def test_rows_without_a_label(read):
    text = "a,y\n1,5\n2,\n,\n3,6\n,\n"
    data = read("a.csv", text, target="y")
    assert (data.X["a"].tolist(), data.y.tolist()) == ([1, 3], [5, 6])
    assert "line 3" in data.notes[0]
    data = read("a.csv", text, target="y", for_prediction=True)
    np.testing.assert_array_equal(data.X["a"], [1, 2, np.nan, 3])
    assert data.y is None
    assert read("a.csv", "a,b\n1,2\n", target="y", for_prediction=True).X.shape == (1, 2)


def test_parquet(tmp_path):
    frame = pd.DataFrame({"a": [1, 2, 3], "c": pd.Categorical(list("uvu")), "y": pd.array([4, None, 5])})
    frame.set_axis([9, 3, 4]).to_parquet(tmp_path / "a.parquet")
    data = read_data(tmp_path / "a.parquet", target="y", text_columns=["a"])
    assert data.X.to_dict("list") == {"a": ["1", "3"], "c": ["u", "u"]}
    assert (data.y.tolist(), data.y.dtype.kind) == ([4, 5], "i")


def test_npz(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path, X=np.eye(2), y=[["a"], ["b"]])
    assert read_data(path).y.tolist() == ["a", "b"]
    sparse.save_npz(path, sparse.coo_matrix([[0, 2.0]]))
    assert read_data(path).X.toarray().tolist() == [[0, 2]]
    for y, message in (([1], "2 rows"), (np.array([1, None]), "pickle"), ([1, np.nan], "index 1")):
        np.savez(path, X=np.eye(2), y=y)
        with pytest.raises(ValueError, match=message):
            read_data(path)


@pytest.mark.parametrize("name", ["a.gz", "a.bz2", "a.csv.xz", "a.parquet", "a.npz", "a.xlsx"])
def test_damaged_file_is_named(read, name):
    with pytest.raises((ValueError, OSError), match=name):
        read(name, gzip.compress(b"1 1:1\n" * 99)[:-9])


def test_a_value_that_spells_the_target_is_no_header(read):
    data = read("a.csv", "a,smoker\n1,n\n2,y\n", target="y", for_prediction=True)
    assert data.X["smoker"].tolist() == ["n", "y"]


def test_commas_in_text_leave_numbers_alone(read):
    assert read("a.csv", 'a,name\n1.234,"Doe, J"\n').X["a"][0] == 1.234


def test_suspicious_rows_are_noted(read):
    totals, spellings = read("a.csv", "Y,a\ncat,1\nCat,2\nTotal,3\n", target="y").notes
    assert "Line 4" in totals
    assert "'cat', 'Cat'" in spellings
