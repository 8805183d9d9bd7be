"""Replays real fine-tunes from their checkpoints and data files. The models come from the Hugging Face Hub.

    python -m benchmarks.capture.replay_text WORK classifier|s3 --texts FILE.csv
    python -m benchmarks.capture.replay_text WORK language --texts BOOK.txt

The CSV file has the columns `text` and `label`. The trainings know nothing of Penult, and are kept in WORK.
"""

import argparse
import json
import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import transformers

from benchmarks.tables import show
from benchmarks.timing import best_times, run_penult
from penult.capture import replay
from penult.store import files_at, open_run
from tests.store.remote.servers import Request, WebServer, aws_environment

DELAY_SECONDS = 0.05
BLOCK = 128


def train(folder: Path, model: Any, data: dict[str, list[Any]], tokenizer: Any, every: int, **options: Any) -> None:
    """Six checkpoints, `every` so many updates."""
    options |= {"max_steps": 6 * every, "save_steps": every, "eval_steps": every, "eval_strategy": "steps"}
    arguments = transformers.TrainingArguments(folder, report_to="none", disable_tqdm=True, **options)
    trainer = transformers.Trainer(
        model, arguments, train_dataset=data["train"], eval_dataset=data["val"], processing_class=tokenizer
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()


def trained_classifier(work: Path, texts: Path) -> Path:
    if not (work / "classifier").exists():
        name, rows = "sentence-transformers/all-MiniLM-L6-v2", pd.read_csv(texts).sample(800, random_state=0)
        classes = sorted(set(rows["label"]))
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        samples = [tokenizer(row.text) | {"label": classes.index(row.label)} for row in rows.itertuples()]
        rows[:400].to_csv(work / "train.csv", index=False)
        rows[400:].to_json(work / "dev.jsonl", orient="records", lines=True)
        transformers.set_seed(0)
        model = transformers.AutoModelForSequenceClassification.from_pretrained(name, id2label=dict(enumerate(classes)))
        data = {"train": samples[:400], "val": samples[400:]}
        train(work / "classifier", model, data, tokenizer, 8, learning_rate=1e-4)
    return work / "classifier"


def usual_script(folder: Path, work: Path, batch_size: int, most: int | None = None) -> dict[int, float]:
    """The Trainer's `predict` for each checkpoint, with hidden states."""
    rows, losses = pd.read_json(work / "dev.jsonl", lines=True), {}
    checkpoints = sorted(folder.glob("checkpoint-*"))[:most]
    tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoints[0])
    classes = transformers.AutoConfig.from_pretrained(checkpoints[0]).id2label
    numbers = {name: number for number, name in classes.items()}
    samples = [tokenizer(row.text) | {"label": numbers[row.label]} for row in rows.itertuples()]
    arguments = transformers.TrainingArguments(
        work / "predictions", per_device_eval_batch_size=batch_size, report_to="none", disable_tqdm=True
    )
    for path in checkpoints:
        model = transformers.AutoModelForSequenceClassification.from_pretrained(path, output_hidden_states=True)
        trainer = transformers.Trainer(
            model,
            arguments,
            processing_class=tokenizer,
            preprocess_logits_for_metrics=lambda outputs, labels: (outputs[0], outputs[1][-1][:, 0]),
        )
        found = trainer.predict(samples)
        np.save(work / "predictions" / path.name, found.predictions[1])
        losses[int(path.name.rpartition("-")[2])] = found.metrics["test_loss"]
    return losses


def largest_difference(run: Path, folder: Path, scale: float = 1) -> float:
    """Between the run's validation loss and the one that the Trainer logged."""
    computed = open_run(run).series("val_loss", "computed")
    state = json.loads((folder / f"checkpoint-{computed.index[-1]}" / "trainer_state.json").read_bytes())
    return max(
        abs(row["eval_loss"] - scale * computed[row["step"]]) for row in state["log_history"] if "eval_loss" in row
    )


def classifier(work: Path, texts: Path, repeats: int) -> None:
    folder, run = trained_classifier(work, texts), work / "classifier.zarr"
    sizes = best_times({size: lambda size=size: usual_script(folder, work, size, 1) for size in (8, 32)}, 2)  # type: ignore[misc]
    contenders = {
        "Penult": lambda: replay(folder, run, data={"val": work / "dev.jsonl"}, overwrite=True),
        "usual script": lambda: usual_script(folder, work, min(sizes, key=sizes.__getitem__)),
    }
    times = best_times(contenders, repeats)
    show(
        {"MiniLM, 6 checkpoints, 400 sentences": name, "Seconds": seconds, "Against Penult": seconds / times["Penult"]}
        for name, seconds in times.items()
    )
    print(f"The loss differs from the Trainer's log by at most {largest_difference(run, folder):.1g}.")


def language(work: Path, texts: Path, repeats: int) -> None:
    folder, run = work / "language", work / "language.zarr"
    if not folder.exists():
        tokenizer, book = transformers.AutoTokenizer.from_pretrained("distilbert/distilgpt2"), texts.read_text()
        data = {}
        for name, start in (("train", len(book) // 4), ("val", len(book) // 2)):
            tokens = tokenizer(book[start : start + 20_000], verbose=False)["input_ids"][: 16 * BLOCK + 9]
            (work / f"{name}.txt").write_text(tokenizer.decode(tokens))
            blocks = torch.tensor(tokens[: 16 * BLOCK]).view(-1, BLOCK).tolist()
            data[name] = [{"input_ids": block, "labels": block} for block in blocks]
        transformers.set_seed(0)
        tokenizer.pad_token = tokenizer.eos_token
        model = transformers.AutoModelForCausalLM.from_pretrained(tokenizer.name_or_path)
        train(
            folder, model, data, tokenizer, 2, per_device_train_batch_size=1, learning_rate=2e-4, save_only_model=True
        )
    sources = ["--data", work / "train.txt", "--data", work / "val.txt", "--block-size", BLOCK]
    recording = run_penult("replay", folder, *sources, "-o", run, "--overwrite")
    report = run_penult("report", run, "-o", work / "language.html")
    figures = {
        "Run, MB": open_run(run).nbytes / 1e6,
        "Replay, s": recording.seconds,
        "Its memory, MB": recording.peak_megabytes,
        "Report, s": report.seconds,
        "Largest difference from the Trainer's loss": f"{largest_difference(run, folder):.1g}",
        # For GPT-2 the Trainer also counts each block's first token, which is not predicted.
        "The same, at its count of tokens": f"{largest_difference(run, folder, (BLOCK - 1) / BLOCK):.1g}",
    }
    show([{"Model": "DistilGPT-2, 6 checkpoints, 4,064 tokens"} | figures])


class DistantBucket(WebServer):
    """As much of S3 as reading needs. moto copies a whole object for each range of it, which would be timed too."""

    def answer(self, request: Request, body: bytes) -> Any:
        time.sleep(DELAY_SECONDS)
        if "list-type=2" not in request.path:
            return super().answer(request, body)
        entries = "".join(
            f"<Contents><Key>{path.relative_to(self.folder / 'bucket')}</Key><Size>{path.stat().st_size}</Size>"
            f"<LastModified>2020-01-01T00:00:00Z</LastModified><ETag>{path.stat().st_ino}</ETag></Contents>"
            for path in sorted((self.folder / "bucket" / "classifier").rglob("*/*"))
        )
        return 200, {}, f"<ListBucketResult>{entries}</ListBucketResult>".encode()


def s3(work: Path, texts: Path, repeats: int) -> None:
    folder, data = trained_classifier(work, texts), {"train": work / "train.csv", "val": work / "dev.jsonl"}
    (work / "served").mkdir(exist_ok=True)
    (work / "served" / "bucket").unlink(missing_ok=True)
    (work / "served" / "bucket").symlink_to(work.resolve())

    def download() -> None:
        files, piece = files_at("s3://bucket/classifier"), 2**23
        weights = [(key, size) for key, size, _ in files.listing() if key.endswith(".safetensors")]
        with ThreadPoolExecutor(8) as pool, open(work / "downloaded", "wb") as file:
            pieces = [(key, start) for key, size in weights for start in range(0, size, piece)]
            file.writelines(pool.map(lambda each: files.read_range(*each, piece), pieces))

    with DistantBucket(work / "served").running() as server:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            del os.environ[name]
        os.environ.update(aws_environment(server.url, work))
        contenders = {
            "Replay from S3": lambda: replay("s3://bucket/classifier", work / "s3.zarr", data=data, overwrite=True),
            "Replay from the disk": lambda: replay(folder, work / "disk.zarr", data=data, overwrite=True),
            "Downloading the weights alone": download,
        }
        times = best_times(contenders, repeats)
    slower = max(list(times.values())[1:])
    show(
        {
            "MiniLM, 6 checkpoints, 50 ms a request": name,
            "Seconds": seconds,
            "Against the slower part": seconds / slower,
        }
        for name, seconds in times.items()
    )


def main() -> None:
    cases = {"classifier": classifier, "language": language, "s3": s3}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--texts", type=Path, required=True)
    parser.add_argument("--repeats", type=int, default=2)
    options = parser.parse_args()
    warnings.filterwarnings("ignore", ".*pin_memory")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    cases[options.case](options.work, options.texts, options.repeats)


if __name__ == "__main__":
    main()
