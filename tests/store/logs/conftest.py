import itertools

import numpy as np
import pytest

from penult.store import attach_log, create_run, open_run


@pytest.fixture
def attach(tmp_path):
    """Attach a log, given as its text or its path, to a new run. Gives each series' values by step."""
    numbers = itertools.count()

    def attach(log, steps=(1, 2, 3), unit="epoch", name="log.csv", updates_per_step=None, **options):
        path = tmp_path / f"run{next(numbers)}.zarr"
        with create_run(path, step_unit=unit) as writer:
            for step in steps:
                writer.add(step, np.ones((2, 2)), updates=updates_per_step and updates_per_step * step)
        if isinstance(log, str):
            (tmp_path / name).write_bytes(log.encode())
            log = tmp_path / name
        attach.report = attach_log(path, log, **options)
        run = open_run(path)
        return {name: run.series(name).to_dict() for name in run.series_info}

    return attach
