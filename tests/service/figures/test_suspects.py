"""The picture of the most suspect labels."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from penult.common.errors import InputError
from penult.service.figures.suspects import suspects_figure
from penult.store import attach, create_run, open_run


@pytest.fixture
def path(tmp_path):
    with create_run(tmp_path / "run.zarr") as writer:
        writer.add(1, np.eye(3), sample_ids=["a", "b", "c"])
    return tmp_path / "run.zarr"


def audit(**columns):
    table = pd.DataFrame({"sample_id": [*"abc"], "suspicion": [1, 9, 2], "suspect": [True, False, True]} | columns)
    table.attrs["probe"] = "train"
    return table


def test_each_suspect_shows_its_own_picture_and_labels_worst_first(path, tmp_path):
    for name, grey in zip("abc", (0, 120, 250), strict=True):
        Image.new("L", (8, 8), grey).save(tmp_path / f"{name}.png")
    (tmp_path / "files.csv").write_text("sample_id,file\na,a.png\nb,b.png\nc,c.png\n")
    attach(path, tmp_path / "files.csv", image_column="file")
    table = audit(label=[0, 1, 2], label_name=["cat", "dog", "owl"], suggested_label_name=["dog", None, "cat"])
    cells = suspects_figure(open_run(path), table).axes
    assert [cell.get_ylabel() for cell in cells] == ["c", "a"]
    assert [cell.get_xlabel().split() for cell in cells][1] == ["labelled", "cat", "likely", "dog"]
    np.testing.assert_allclose([cell.images[0].get_array().mean() for cell in cells], [250, 0], atol=3)


def test_texts_are_cut_to_fit_and_numbers_rounded(path, tmp_path):
    (tmp_path / "texts.csv").write_text(f"sample_id,text\nc,{'word ' * 99}\n")
    attach(path, tmp_path / "texts.csv")
    long, missing = suspects_figure(open_run(path), audit(label=[0.5, 1, 1 / 3], suggested_label=[np.nan, 1, 7])).axes
    assert long.texts[0].get_text().count("\n") == 3 and missing.texts[0].get_text() == "(no preview)"
    assert "0.333" in long.get_xlabel() and missing.get_xlabel() == "labelled 0.5"


def test_what_cannot_be_drawn_is_explained(path):
    for table, message in (audit(), "penult attach"), (audit(suspect=[False] * 3), "No label of probe 'train'"):
        with pytest.raises(InputError, match=message):
            suspects_figure(open_run(path), table)
