"""The caches of results and of compiled kernels."""

import os
import subprocess
import sys

import numpy as np
import pytest

from penult.analyze import embed
from penult.analyze.embedding import cache


@pytest.mark.parametrize(
    "damage", [lambda data: b"", lambda data: data[:-30], lambda data: data[:300] + b"??" + data[302:]]
)
def test_a_damaged_entry_is_computed_again(digits, result_cache, damage):
    expected = embed(digits[0], "isomap")
    entries = list(result_cache.rglob("*.npz"))
    assert len(entries) == 3
    for path in entries:
        path.write_bytes(damage(path.read_bytes()))
    again = embed(digits[0], "isomap")
    np.testing.assert_array_equal(again.coords, expected.coords)
    assert again.quality == expected.quality


def test_an_unwritable_cache_only_costs_time(digits, tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("PENULT_CACHE_DIR", str(tmp_path / "file"))
    assert embed(digits[0]).coords.shape == (300, 2)
    assert caplog.text.count("not being cached") == 1


def test_the_cache_keeps_to_its_limit(result_cache, monkeypatch):
    monkeypatch.setattr(cache, "BYTES_PER_KIND", 50_000)
    for number in range(20):
        cache.cached("kind", cache.cache_key(number), lambda: {"values": np.zeros(1_000)})
    assert 30_000 < sum(path.stat().st_size for path in result_cache.rglob("*.npz")) <= 50_000


def test_kernels_are_kept_when_neither_the_install_nor_home_is_writable(tmp_path, result_cache):
    (tmp_path / "job.py").write_text(
        "from penult.analyze.embedding.compiled import kernel\n"
        "@kernel(nogil=True)\n"
        "def double(x): return 2 * x\n"
        "print(double(4), len(double.stats.cache_hits))\n"
    )
    # A file in place of a folder stops the superuser too.
    (blocked := tmp_path / "__pycache__").touch()
    environment = os.environ | {"HOME": str(blocked), "XDG_CACHE_HOME": str(blocked), "NUMBA_CACHE_DIR": ""}
    outputs = [subprocess.check_output([sys.executable, tmp_path / "job.py"], env=environment, text=True) for _ in "12"]
    assert outputs == ["8 0\n", "8 1\n"]
    assert list(result_cache.rglob("*.nbc"))
