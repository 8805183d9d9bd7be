"""One training, written down as many tools and people would, and recorded as many runs would."""

import json
from dataclasses import dataclass

import numpy as np

from penult.store import create_run


@dataclass
class Training:
    losses: list[float]  # on the validation set after each epoch
    pace: int  # updates in an epoch
    every: int = 1  # epochs between validations

    @classmethod
    def drawn(cls, seed):
        rng = np.random.default_rng(seed)
        epochs = np.arange(1, rng.choice([6, 8, 12]) + 1)
        curve = 0.3 + 1.5 * np.exp(-epochs / rng.uniform(1, 3)) + rng.uniform(0.01, 0.05) * epochs
        losses = (curve * rng.normal(1, 0.03, len(epochs))).round(5).tolist()
        return cls(losses, int(rng.choice([3, 5, 17, 40])), int(rng.choice([1, 1, 2])))

    def rows(self):
        """Epochs and updates completed, and the validation loss if it was measured."""
        return [(n, n * self.pace, loss if n % self.every == 0 else None) for n, loss in enumerate(self.losses, 1)]


def csv(header, rows, blank=""):
    return header + "\n" + "".join(",".join(blank if c is None else str(c) for c in row) + "\n" for row in rows)


def lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def plain(column, position, blank=""):
    return lambda t: csv(f"{column},loss,val_loss", [(position(e, u), 1 / e, v) for e, u, v in t.rows()], blank)


def lightning(t, own_step=False):
    rows = []
    for epoch, updates, loss in t.rows():
        rows.append((epoch - 1, updates - 1, 1 / epoch, None))
        rows += [(None, epoch - 1, None, loss) if own_step else (epoch - 1, updates - 1, None, loss)] * bool(loss)
    return csv("epoch,step,train_loss,val_loss", rows)


def trainer(t):
    speed = {"eval_runtime": 0.5, "eval_samples_per_second": 300.0}
    history = [{"epoch": e, "step": u, "eval_loss": v, **speed} for e, u, v in t.rows() if v]
    return json.dumps({"best_metric": min(entry["eval_loss"] for entry in history), "log_history": history})


def mmengine(t, by_epoch=True):
    records, times = [], {"data_time": 0.01, "time": 0.1}
    for epoch, updates, loss in t.rows():
        for done in (updates - 1, updates):
            records.append(
                {"loss": 1 / done, **times, **({"epoch": epoch} if by_epoch else {}), "iter": done, "step": done}
            )
        records += (
            [{"accuracy/top1": 90 - 10 * loss, "loss": loss, **times, "step": epoch if by_epoch else updates}]
            if loss
            else []
        )
    return lines(records)


def ultralytics(t):
    header = "epoch,time,train/loss,metrics/accuracy_top1,val/loss,lr/pg0"
    return csv(header, [(e, 9.5 * e, 1 / e, v and 1 - v / 3, v, 0.01) for e, _, v in t.rows()])


def resumed(t):
    rows = [(e, 1 / e, v) for e, _, v in t.rows()]
    return csv("epoch,loss,val_loss", [*rows[:3], *((e, 9, v and 9) for e, _, v in rows[3:5])]) + csv(
        "epoch,loss,val_loss", rows[3:]
    )


def two_trainings(t):
    return csv("epoch,loss,val_loss", [(e, 1 / e + more, v and v + more) for more in (0, 1) for e, _, v in t.rows()])


# By the file's name.
CONVENTIONS = {
    "from one.csv": plain("epoch", lambda e, u: e),
    "keras.csv": plain("epoch", lambda e, u: e - 1, "NA"),
    "only validated rows.csv": lambda t: csv("epoch,val_loss", [(e - 1, v) for e, _, v in t.rows() if v]),
    "step for epoch.csv": plain("step", lambda e, u: e),
    "step for epoch from zero.csv": plain("step", lambda e, u: e - 1),
    "step.csv": plain("step", lambda e, u: u),
    "step from zero.csv": plain("step", lambda e, u: u - 1),
    "iteration.csv": plain("iteration", lambda e, u: u),
    "wandb.csv": plain("Step", lambda e, u: 2 * e - 1),
    "epoch and batches.csv": lambda t: csv("epoch,iteration,val_loss", [(e, 4 * u, v) for e, u, v in t.rows()]),
    "mlflow.csv": lambda t: csv("run_id,key,value,step", [("f3", "val_loss", v, e - 1) for e, _, v in t.rows() if v]),
    "apart.jsonl": lambda t: lines(
        r for e, u, v in t.rows() for r in ({"step": u, "loss": 1}, {"epoch": e, "val_loss": v})
    ),
    "resumed.csv": resumed,
    "two trainings.csv": two_trainings,
    "metrics.csv": lightning,
    "own step/metrics.csv": lambda t: lightning(t, own_step=True),
    "trainer_state.json": trainer,
    "summary.csv": lambda t: csv("epoch,train_loss,eval_loss", [(e - 1, 1 / e, v) for e, _, v in t.rows()]),
    "results.csv": ultralytics,
    "scalars.json": mmengine,
    "by iteration/scalars.json": lambda t: mmengine(t, by_epoch=False),
}

# The unit, and for so many epochs and updates the step's number and what it states.
NUMBERINGS = {
    "epochs": ("epoch", lambda e, u: (e, {})),
    "epochs from zero": ("epoch", lambda e, u: (e - 1, {})),
    "epochs from zero, stated": ("epoch", lambda e, u: (e - 1, {"epoch": e})),
    "epochs with updates": ("epoch", lambda e, u: (e, {"updates": u})),
    "updates": ("update", lambda e, u: (u, {})),
    "updates with epochs": ("update", lambda e, u: (u, {"epoch": e})),
}


def record(path, training, numbering, epochs=None, computed=None):
    """An open writer, and the true loss at each of its steps. `computed` gives a probe's loss from the true one."""
    unit, number = NUMBERINGS[numbering]
    writer, truth = create_run(path, step_unit=unit), {}
    for epoch in epochs or range(1, len(training.losses) + 1):
        step, stated = number(epoch, epoch * training.pace)
        truth[step] = training.losses[epoch - 1]
        with writer.step(step, **stated) as one:
            one.add(np.ones((2, 2)), probe="val")
            if computed:
                one.score("val_loss", computed(truth[step]), "validation")
    return writer, truth


def write_log(folder, training, convention):
    (path := folder / convention).parent.mkdir(exist_ok=True)
    path.write_text(CONVENTIONS[convention](training))
    return path
