"""The examples of docs/batch.md."""

import subprocess

from penult.analyze import unregister_metric
from penult.service.batch import workers
from tests.capture.replaying.archives import Net, load, save_epochs
from tests.docs_examples import commands, examples


def test_the_examples_run(archive, penult, monkeypatch):
    monkeypatch.chdir(archive.parent)
    monkeypatch.setattr(workers, "Processes", lambda count: workers.Workers())  # which only saves time
    assert penult(*commands(examples("docs/batch.md", "sh")[0])[0]).code == 0
    first, own_metric, replaying = examples("docs/batch.md")
    names = {"__name__": "example", "build": Net, "load": load}
    exec(first, names)
    assert names["vovu"].shape == (6, 3)
    try:
        exec(own_metric, names)
    finally:
        unregister_metric("mean_activation")
    assert "mean_activation" in set(names["done"].table().name)
    save_epochs(archive.parent / "sweep/one")
    exec(replaying, names)
    assert set(names["done"].table().run) == {"one"}


def test_the_slurm_recipe_is_valid_shell():
    (recipe,) = examples("docs/batch.md", "bash")
    assert subprocess.run(["bash", "-n"], input=recipe, text=True).returncode == 0
