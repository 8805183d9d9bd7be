"""Tables of samples, against the libraries that write them."""

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from penult.common.errors import InputError
from penult.common.tables import cells_of, read_table

WRITERS = {
    "a.csv": lambda table, path: table.to_csv(path, index=False),
    "b.CSV": lambda table, path: table.to_csv(path, sep=";", encoding="utf-8-sig", lineterminator="\r\n"),
    "a.tsv": lambda table, path: table.to_csv(path, sep="\t", index=False),
    "a.jsonl": lambda table, path: table.to_json(path, orient="records", lines=True, force_ascii=False),
    "a.json": lambda table, path: table.to_json(path, orient="records", indent=2),
    "a.parquet": lambda table, path: table.to_parquet(path),
}
TEXTS = st.text(" ,;\t\"'\n\u2028é猫a0", max_size=8) | st.sampled_from(["NA", "null", "000123", "x" * 200_000])


@given(st.sampled_from(list(WRITERS)), st.lists(st.tuples(TEXTS, TEXTS).filter(any), min_size=1, max_size=4))
def test_text_comes_back_as_it_was_written(tmp_path_factory, name, rows):
    path = tmp_path_factory.mktemp("table") / name
    WRITERS[name](pd.DataFrame(rows, columns=["text", "label"]), path)
    table = read_table(path)
    assert (list(table), list(table.itertuples(index=False, name=None))) == (["text", "label"], rows)


def test_what_a_spreadsheet_leaves_empty_is_no_sample(tmp_path):
    (path := tmp_path / "dev.csv").write_text("text,label,,\na,x,,\n \n,,,\nb,y,,\n")
    assert read_table(path).to_dict("index") == {0: {"text": "a", "label": "x"}, 2: {"text": "b", "label": "y"}}


def test_decimal_commas_go_with_semicolons(tmp_path):
    for content, expected in (("a;b\nx;1,5\ny;2\n", [1.5, 2]), ('a,b\nx,"1,5"\ny,2\n', ["1,5", "2"])):
        (tmp_path / "dev.csv").write_text(content)
        assert cells_of(read_table(tmp_path / "dev.csv")["b"]) == expected


def test_a_corpus_that_leaves_its_quotation_marks_alone(tmp_path):
    (path := tmp_path / "dev.tsv").write_text('sentence\tlabel\n" fine , he said\t1\nnot " so " good\t0\n')
    assert read_table(path)["sentence"].tolist() == ['" fine , he said', 'not " so " good']


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", " 0 ", "", "-2.5e1", "NaN"], [1, 0, None, -25.0, None]),
        (["007", "1"], ["007", "1"]),
        (["NA", None], ["NA", None]),
        ([1, None, [2]], [1, None, [2]]),
    ],
)
def test_cells_become_numbers_only_if_all_are(cells, expected):
    assert cells_of(pd.Series(cells, dtype=object)) == expected


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "text,label\na,b\nhello, world,c\n", "line 3 .*3 cells under a header of 2"),
        ("a.csv", 'text,label\n"open,a\nb,c\n', "check its quotes"),
        ("a.csv", "My reviews,\ntext,label\na,b\n", "put the header there"),
        ("a.csv", "text,text\na,b\n", "two columns named 'text'"),
        ("a.csv", "text,label\n", "no rows"),
        ("a.jsonl", '{"text": "a"}\n{"text": \n', "line 2"),
        ("a.jsonl", '"a"\n', "not an object"),
        ("a.parquet", "PAR1", "Cannot read"),
        ("a.xlsx", "", "not a table"),
    ],
)
def test_a_faulty_table_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_text(content)
    with pytest.raises(InputError, match=message):
        read_table(tmp_path / name)
