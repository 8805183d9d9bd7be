import io

import numpy as np
import pytest
from PIL import Image

from penult.store import InputError, attach, create_run, open_run

TABLE = 'text,label,site,age\n"Who, me?",HUM,007,31\nWhere?,LOC,north,\nWho else?,HUM,north,4\nWhen?,NUM,south,9\n'


@pytest.fixture
def record(run_path):
    def record(ids, labels=(0, 1, 2)):
        with create_run(run_path) as writer:
            writer.add(1, np.eye(3), labels=labels, sample_ids=ids)
        return run_path

    return record


def test_a_table_in_the_order_of_the_data(record, tmp_path, penult):
    (table := tmp_path / "train.csv").write_text(TABLE)
    path = record([0, 1, 3])
    assert penult("attach", path, table).out == "Stored texts and 'site', 'age' for 3 samples of probe 'train'.\n"
    run = open_run(path)
    assert run.previews("train", [3, 0]) == ["When?", "Who, me?"]
    assert run.metadata("train").fillna(-1).to_dict("list") == {"age": [31, -1, 9], "site": ["007", "north", "south"]}


@pytest.mark.parametrize(
    ("ids", "text", "problem"),
    [
        ([0, 1, 2], TABLE, "labels of .* are not those of probe"),
        ([0, 1, 2], TABLE.replace("label", "kind"), "has 4 rows, and the data of probe 'train' 3"),
        ([0, 1, 2], TABLE.replace("label", "LABEL"), "labels of .* are not those of probe"),
        ([0, 1, 4], TABLE, "are not row numbers"),
        (["a", "b", "c"], "sample_id,text\na,x\na,y\n", "two rows whose sample_id is 'a'"),
        (["a", "b", "c"], "sample_id,text\nd,x\n", "holds no sample of probe 'train', whose ids are 'a'"),
    ],
)
def test_rows_that_may_be_other_samples_are_refused(record, tmp_path, ids, text, problem):
    (table := tmp_path / "train.csv").write_text(text)
    path = record(ids)
    with pytest.raises(InputError, match=problem):
        attach(path, table)
    assert not open_run(path).has_previews()


def test_thumbnails_by_a_table_or_from_a_folder(record, tmp_path, penult):
    (folder := tmp_path / "images").mkdir()
    for name, colour in (("images/a.png", "red"), ("images/b.jpg", "blue"), ("private.png", "green")):
        Image.new("RGB", (300, 150), colour).save(tmp_path / name)
    path = record(["a.png", "b.jpg", "../private.png"])
    assert "lacks 1 sample" in penult("attach", path, folder).err
    first, _, outside = open_run(path).previews("train", ["a.png", "b.jpg", "../private.png"])
    assert Image.open(io.BytesIO(first)).size == (64, 32) and outside is None
    (table := tmp_path / "list.jsonl").write_text('{"name": "a.png", "file": "images/b.jpg"}\n')
    assert attach(path, table, id_column="name", image_column="file").previews == "thumbnails"
    assert Image.open(io.BytesIO(open_run(path).previews("train", ["a.png"])[0])).getpixel((9, 9))[2] > 240
