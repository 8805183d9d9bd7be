"""Records pretrained models with no options, and compares the stored head's logits with each model's own.

python -m benchmarks.capture.real_models WORK
"""

import argparse
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import timm
import torch
import transformers as hf
from sklearn.datasets import load_sample_images

from benchmarks.tables import show
from penult.capture import Recorder
from penult.store import open_run

SENTENCES = [
    "A quiet, patient film that earns its ending.",
    "Dull.",
    "The validation loss turned upward long before anyone thought to look at it, and by then the disk was full.",
]


def photographs() -> torch.Tensor:
    pixels = torch.tensor(np.stack(load_sample_images().images)).permute(0, 3, 1, 2) / 127.5 - 1
    return torch.cat([pixels[..., :224, :224], pixels[..., -224:, -224:]])


def sentences(name: str) -> dict[str, torch.Tensor]:
    tokenizer = hf.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return dict(tokenizer(SENTENCES, padding=True, return_tensors="pt", return_token_type_ids=False))


def cases() -> Iterator[tuple[str, torch.nn.Module, Any, Callable[[Any, Any], torch.Tensor]]]:
    """A name, the model, its inputs, and how to get the logits of the recorded rows."""

    def next_tokens(model: Any, texts: dict[str, torch.Tensor]) -> torch.Tensor:
        return model(**texts).logits[:, :-1][texts["attention_mask"][:, 1:] == 1]

    name = "timm/resnet18.a1_in1k"
    yield name, timm.create_model(f"hf_hub:{name}", pretrained=True), photographs(), lambda model, x: model(x)
    name = "google/vit-base-patch16-224"
    yield name, hf.AutoModelForImageClassification.from_pretrained(name), photographs(), lambda m, x: m(x).logits
    name = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
    yield name, hf.AutoModelForSequenceClassification.from_pretrained(name), sentences(name), lambda m, x: m(**x).logits
    name = "distilbert/distilgpt2"
    yield name, hf.AutoModelForCausalLM.from_pretrained(name), sentences(name), next_tokens


@torch.no_grad()
def checked(
    path: Path, name: str, model: torch.nn.Module, inputs: Any, logits: Callable[..., Any]
) -> dict[str, object]:
    with Recorder(model, path, {"train": inputs}) as recorder:
        recorder.capture(1)
        recorder.capture(2)
    run = open_run(path)
    values, (weight, bias) = run.activations(2)[:], run.head(2)
    row = {
        "Model": f"`{name}`",
        "Head found": f"`{run.layers['penultimate'].reader}`, {weight.shape[0]:,} x {weight.shape[1]}",
        "Copies of it in two steps": len({run.head_digest(step) for step in run.steps} - {None}),
        "Largest difference in a logit": float(
            np.abs(values @ weight.T + bias - logits(model.eval(), inputs).numpy()).max()
        ),
    }
    shutil.rmtree(path)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    path = parser.parse_args().work / "run.zarr"
    with redirect_stdout(sys.stderr):
        rows = [checked(path, *case) for case in cases()]
    show(rows)


if __name__ == "__main__":
    main()
