"""Kills, damages and starves runs of both formats, and checks that no result is lost or wrong.

    python tests/store/faults/trials.py [--kills 200] [--overwrites 200] [--damages 500] [--small-disk FOLDER]

The test suite runs a small share of the same trials. A trial that fails raises an AssertionError.
"""

import argparse
import multiprocessing
import os
import random
import shutil
import signal
import tempfile
import time
from collections import Counter
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import h5py
import numpy as np
import zarr

from penult.analyze import metrics
from penult.store import (
    InputError,
    PenultError,
    RunNotFoundError,
    StorageError,
    convert,
    create_run,
    import_arrays,
    open_run,
    verify,
)
from penult.store.format import chunks, manifest

SUFFIXES = (".zarr", ".h5")
STEPS = range(1, 9)
LABELS = np.arange(60) % 3

# Workers fork from a server that has done the imports, so that a kill lands in the work and not in start-up.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(
    [
        "penult.store.backends.sealing",
        "penult.store.sharing.conversion",
        "penult.store.importing",
        "penult.capture.replaying.api",
        "zarr",
    ]
)


def use_small_pieces():
    """Several chunks an array and several manifest segments, as in a large run."""
    chunks.CHUNK_BYTES, manifest._SEGMENT_BYTES = 1024, 3000


def activations(step, probe="train"):
    return np.random.default_rng([step, len(probe)]).normal(size=(60, 8)).astype(np.float32)


def add_steps(writer, steps, acknowledge=lambda step: None):
    for step in steps:
        if step not in writer.steps:
            with writer.step(step) as record:
                for probe in ("train", "test"):
                    record.add(activations(step, probe), probe=probe, labels=LABELS, weight=activations(step)[:3])
                record.log({"lr": 1 / step})
        acknowledge(step)


def record(path, steps=STEPS):
    with create_run(path) as writer:
        add_steps(writer, steps)


def everything(run, step):
    values = [run.activations(step, probe)[:] for probe in run.probes]
    return [*values, *run.head(step), run.labels(), run.scalars().loc[step].sort_index().to_numpy()]


def assert_same(run, reference, steps):
    for step in steps:
        for got, expected in zip(everything(run, step), everything(reference, step), strict=True):
            np.testing.assert_array_equal(got, expected)


def recording(path, inputs, tell):
    record(path, STEPS[:2])
    tell("begin")
    with create_run(path) as writer:
        add_steps(writer, STEPS, tell)


def sealing(path, inputs, tell):
    with create_run(path) as writer:
        add_steps(writer, STEPS, tell)
        tell("begin")


def converting(path, inputs, tell):
    from penult.store.sharing import conversion

    conversion._BYTES_A_COMMIT = 10_000
    tell("begin")
    with suppress(RunNotFoundError, InputError):
        if open_run(path).steps:  # the copy was whole before the kill
            create_run(path).close()
            return
    convert(inputs / "source.zarr", path)


def network():
    from torch import nn

    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3))


def replaying(path, inputs, tell, overwrite=False):
    import torch

    from penult.capture import replay

    def progress(done, total):
        tell("begin")
        for step in open_run(path).steps if done and not overwrite else ():
            tell(step)

    torch.set_num_threads(1)
    if not (folder := inputs / "checkpoints").exists():
        folder.mkdir()
        torch.manual_seed(0)
        model = network()
        for step in STEPS:
            model[0].weight.data += 0.01
            torch.save(model.state_dict(), folder / f"epoch_{step}.pt")
    replay(folder, path, model=network, data=(activations(0), LABELS), progress=progress, overwrite=overwrite)


def recording_over(path, inputs, tell):
    tell("begin")
    with create_run(path, overwrite=True) as writer:
        add_steps(writer, STEPS[:2], tell)


def converting_over(path, inputs, tell):
    tell("begin")
    convert(inputs / "source.zarr", path, overwrite=True)


def importing_over(path, inputs, tell):
    np.save(inputs / "dump.npy", np.stack([activations(step) for step in STEPS]))
    head = {"weight": activations(0)[:3], "fixed_head": True}
    tell("begin")
    import_arrays(inputs / "dump.npy", path, labels=LABELS, overwrite=True, **head)


WORK = {work.__name__: work for work in (recording, sealing, converting, replaying)}
REPLACING = {
    "recording": recording_over,
    "converting": converting_over,
    "importing": importing_over,
    "replaying": partial(replaying, overwrite=True),
}


def old_run(path, chance):
    """A run to overwrite, with other values under the same names. In HDF5, some of it may still lie in the parts."""
    with create_run(path) as writer:
        writer.add(1, activations(99), labels=LABELS[::-1], weight=activations(99)[:3])
    writer = create_run(path)
    for step in (2, 20):
        writer.add(step, activations(step + 99), weight=activations(99)[:3])
    writer.close() if chance.random() < 0.5 else writer._journal.release()


def _work(name, path, inputs, pipe, overwrite):
    use_small_pieces()
    (REPLACING if overwrite else WORK)[name](path, inputs, pipe.send)
    pipe.send("end")


def run_worker(name, path, inputs, kill_after=None, overwrite=False):
    """Returns the steps that it acknowledged, how long its work took, and whether it finished."""
    ours, theirs = processes.Pipe(duplex=False)
    worker = processes.Process(target=_work, args=(name, path, inputs, theirs, overwrite))
    worker.start()
    theirs.close()
    messages = list(iter(ours.recv, "begin"))
    start = time.perf_counter()
    if kill_after is not None:
        time.sleep(kill_after)
        with suppress(ProcessLookupError):
            os.kill(worker.pid, signal.SIGKILL)
    with suppress(EOFError):
        while "end" not in messages:
            messages.append(ours.recv())
    seconds = time.perf_counter() - start
    worker.join()
    assert kill_after is not None or worker.exitcode == 0
    return {message for message in messages if isinstance(message, int)}, seconds, "end" in messages


@cache
def _undisturbed(name, suffix, folder, overwrite=False):
    if not (folder / "source.zarr").exists():
        record(folder / "source.zarr")
    path = folder / f"reference-{name}-{overwrite}{suffix}"
    if overwrite:
        old_run(path, random.Random(0))
    return path, run_worker(name, path, folder, overwrite=overwrite)[1]


def kill_trial(name, suffix, folder, chance):
    """SIGKILL at a random moment of the work. Returns whether the kill came before the work's end."""
    reference_path, seconds = _undisturbed(name, suffix, folder)
    reference = open_run(reference_path)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch, f"run{suffix}")
        acknowledged, _, finished = run_worker(name, path, folder, chance.uniform(0, seconds))
        try:
            run = open_run(path)
        except (RunNotFoundError, InputError):
            assert not acknowledged and not finished and name in ("converting", "replaying")
        else:
            assert acknowledged <= set(run.steps) and (name != "converting" or run.steps == reference.steps)
            assert_same(run, reference, run.steps)
        run_worker(name, path, folder)
        assert_same(open_run(path), reference, reference.steps)
        assert verify(path).whole and os.listdir(scratch) == [path.name]
    return not finished


def overwrite_trial(name, suffix, folder, chance):
    """SIGKILL at a random moment of overwriting. Returns the run that was left, "old" or "new", or None if too late."""
    reference_path, seconds = _undisturbed(name, suffix, folder, overwrite=True)
    reference = open_run(reference_path)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        old_run(path := Path(scratch, f"run{suffix}"), chance)
        old = open_run(path)
        before = [everything(old, step) for step in old.steps]
        acknowledged, _, finished = run_worker(name, path, folder, chance.uniform(0, seconds), overwrite=True)
        run = open_run(path)
        if run.id == old.id:
            assert not acknowledged and not finished and run.digest == old.digest
            np.testing.assert_equal([everything(run, step) for step in run.steps], before)
        else:
            assert run.steps == reference.steps or (name == "recording" and run.steps and acknowledged <= {*run.steps})
            assert_same(run, reference, run.steps)
        assert verify(run).whole
        run_worker(name, path, folder, overwrite=True)
        assert_same(open_run(path), reference, reference.steps)
        assert verify(path).whole and os.listdir(scratch) == [path.name]
        assert len([*path.rglob("c.*")]) == len([*reference_path.rglob("c.*")])
    return None if finished else "old" if run.id == old.id else "new"


def damage_trial(original, folder, chance):
    """One flipped bit, truncation or deletion. Returns what became of it: "refused", "named" or "harmless"."""
    reference = open_run(original)
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        path = Path(scratch, original.name)
        (shutil.copy if original.is_file() else shutil.copytree)(original, path)
        files = [path] if path.is_file() else sorted(file for file in path.rglob("*") if file.is_file())
        # The manifest is few files among many, and the most harmful to lose.
        victim = chance.choice([file for file in files if "manifest" in file.parts and chance.random() < 0.1] or files)
        content = bytearray(victim.read_bytes())
        place, kind = chance.randrange(len(content)), chance.choice(["flip"] * 4 + ["truncate", "delete"])
        content[place] ^= 1 << chance.randrange(8)
        victim.unlink() if kind == "delete" else victim.write_bytes(content[:place] if kind == "truncate" else content)

        try:
            run = open_run(path)
        except PenultError as error:
            assert str(path) in str(error) and (path == victim or "manifest" in str(error))
            return "refused"
        assert run.steps == reference.steps
        unreadable = []
        for step in run.steps:
            try:
                assert_same(run, reference, [step])
            except PenultError as error:
                assert f"step {step} " in str(error) or "labels" in str(error)
                unreadable.append(step)
        table = metrics(run, ["vovu", "diversity"], skip_damaged=True, cache=False)
        assert table.equals(metrics(reference, ["vovu", "diversity"], steps=table.index, cache=False))
        assert set(table.attrs["damaged"]) <= set(unreadable)
        if not verify(run).whole:
            return "named"
        assert not unreadable
        plain = (zarr.open_group if path.is_dir() else h5py.File)(path, mode="r")
        for name, array in reference.contents.arrays.items():
            np.testing.assert_array_equal(plain[name][:], reference.array(array))
        return "harmless"


def full_disk_trial(path, make_room):
    """Write until the disk at `path` is full, then `make_room` and go on."""
    big = np.ones((60, 2000), np.float32)
    acknowledged = []
    try:
        with create_run(path) as writer:
            for step in range(1, 1000):
                writer.add(step, big * step)
                acknowledged.append(step)
    except StorageError as error:
        assert str(path) in str(error)
    assert 0 < len(acknowledged) < 999 and open_run(path).steps == acknowledged
    make_room()
    with create_run(path) as writer:
        writer.add(0, big * 0)
    run = open_run(path)
    assert verify(run).whole and all((run.activations(step)[:] == step).all() for step in [0, *acknowledged])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=200, help="that land before the work ends, over both formats")
    parser.add_argument("--overwrites", type=int, default=200, help="the same, while a run is being overwritten")
    parser.add_argument("--damages", type=int, default=500, help="over both formats")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--small-disk", type=Path, help="an empty file system of about 16 MB, to fill")
    arguments = parser.parse_args()
    chance = random.Random(arguments.seed)
    use_small_pieces()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for suffix in SUFFIXES:
            record(folder / f"plain{suffix}")
            convert(folder / f"plain{suffix}", folder / f"packed{suffix}", compress=True)
            originals = [folder / f"{name}{suffix}" for name in ("plain", "packed")]
            outcomes = Counter(damage_trial(originals[n % 2], folder, chance) for n in range(arguments.damages // 2))
            print(f"{suffix} damages: {dict(outcomes)}; no wrong number", flush=True)
            for name in WORK:
                landed = 0
                while landed < arguments.kills // (2 * len(WORK)):
                    landed += kill_trial(name, suffix, folder, chance)
                print(f"{suffix} {name}: {landed} kills, nothing lost, every one resumed", flush=True)
            for name in REPLACING:
                left = Counter()
                while left["old"] + left["new"] < arguments.overwrites // (2 * len(REPLACING)):
                    left[overwrite_trial(name, suffix, folder, chance)] += 1
                print(
                    f"{suffix} {name} over a run: {left['old']} kills left it whole, {left['new']} the new one",
                    flush=True,
                )
    for suffix in SUFFIXES if arguments.small_disk else ():
        with tempfile.TemporaryDirectory(dir=arguments.small_disk) as scratch:
            ballast = Path(scratch, "ballast")
            ballast.write_bytes(bytes(shutil.disk_usage(scratch).free * 3 // 4))
            chunks.CHUNK_BYTES = 2**22
            full_disk_trial(Path(scratch, f"run{suffix}"), ballast.unlink)
            print(f"{suffix} full disk: a clear error, nothing lost, resumed")


if __name__ == "__main__":
    main()
