"""Replays a real fine-tune of MiniLM, which knew nothing of Penult. The model comes from the Hugging Face Hub."""

import json
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import transformers

from benchmarks.capture.comparison import Comparison, fastest
from benchmarks.timing import best_times
from penult.capture import replay
from penult.store import open_run

MODEL = "sentence-transformers/all-MiniLM-L6-v2"


def train(folder: Path, texts: Path, count: int, every: int) -> None:
    """Six checkpoints, `every` so many updates, on `count` sentences. As many others are held out in dev.jsonl."""
    rows = pd.read_csv(texts).sample(2 * count, random_state=0)
    classes, tokenizer = sorted(set(rows["label"])), transformers.AutoTokenizer.from_pretrained(MODEL)
    samples = [tokenizer(row.text) | {"label": classes.index(row.label)} for row in rows.itertuples()]
    transformers.set_seed(0)
    model = transformers.AutoModelForSequenceClassification.from_pretrained(MODEL, id2label=dict(enumerate(classes)))
    schedule = {"max_steps": 6 * every, "save_steps": every, "eval_steps": every, "eval_strategy": "steps"}
    arguments = transformers.TrainingArguments(
        str(folder), learning_rate=1e-4, report_to="none", disable_tqdm=True, **schedule
    )
    transformers.Trainer(
        model, arguments, train_dataset=samples[:count], eval_dataset=samples[count:], processing_class=tokenizer
    ).train()
    rows[count:].to_json(folder / "dev.jsonl", orient="records", lines=True)


def usual_script(folder: Path, work: Path, most: int | None, batch_size: int) -> None:
    """The Trainer's `predict` for each of the first `most` checkpoints, with hidden states."""
    rows = pd.read_json(folder / "dev.jsonl", lines=True)
    checkpoints = sorted(folder.glob("checkpoint-*"))[:most]
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoints[0])
    classes = transformers.AutoConfig.from_pretrained(checkpoints[0]).id2label
    numbers = {name: number for number, name in classes.items()}
    samples = [tokenizer(row.text) | {"label": numbers[row.label]} for row in rows.itertuples()]
    arguments = transformers.TrainingArguments(
        str(work / "predictions"), per_device_eval_batch_size=batch_size, report_to="none", disable_tqdm=True
    )
    for path in checkpoints:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(path, output_hidden_states=True)
        trainer = transformers.Trainer(
            model,
            arguments,
            processing_class=tokenizer,
            preprocess_logits_for_metrics=lambda outputs, labels: (outputs[0], outputs[1][-1][:, 0]),
        )
        np.save(work / "predictions" / path.name, trainer.predict(samples).predictions[1])


def fine_tune(texts: Path, work: Path, scale: float) -> Comparison:
    """Penult's losses are compared with those that the Trainer logged."""
    warnings.filterwarnings("ignore", ".*pin_memory")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    count = int(400 * scale)
    folder, run = work / f"minilm-{count}", work / "minilm.zarr"
    if not (folder / "dev.jsonl").exists():
        train(folder, texts, count, max(1, int(8 * scale)))
    size = fastest((8, 32), partial(usual_script, folder, work, 1))
    contenders: dict[str, Callable[[], object]] = {
        "Penult": partial(replay, folder, run, data={"val": folder / "dev.jsonl"}, overwrite=True),
        "The Trainer's `predict`": partial(usual_script, folder, work, None, size),
    }
    seconds, losses = best_times(contenders, 1), open_run(run).series("val_loss", "computed")
    state = json.loads((folder / f"checkpoint-{losses.index[-1]}" / "trainer_state.json").read_bytes())
    np.testing.assert_allclose(losses, [row["eval_loss"] for row in state["log_history"] if "eval_loss" in row], 1e-5)
    return Comparison(f"MiniLM, {len(losses)} checkpoints, {count} sentences", seconds)
