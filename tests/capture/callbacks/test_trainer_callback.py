import gc

import pytest
import torch
import transformers as hf
from numpy.testing import assert_allclose, assert_array_equal
from safetensors.torch import load_file

from penult.capture.callbacks.trainer import TrainerRecorder
from penult.store import ConflictError, InputError, open_run

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True, scope="module")
def quick_collections():
    """Each training collects garbage several times, which would take longer than the training."""
    gc.freeze()
    yield
    gc.unfreeze()


def pad(samples):
    ids = torch.nn.utils.rnn.pad_sequence([torch.tensor(sample["input_ids"]) for sample in samples], batch_first=True)
    return {"input_ids": ids, "attention_mask": ids != 0, "labels": torch.tensor([each["label"] for each in samples])}


@pytest.fixture
def trainer(tmp_path):
    def build(kind=hf.Trainer, **options):
        torch.manual_seed(0)
        texts = [
            {"input_ids": torch.randint(1, 30, (2 + n % 5,)).tolist(), "label": n % 3, "text": "a"} for n in range(34)
        ]
        config = hf.DistilBertConfig(vocab_size=30, dim=8, n_layers=1, n_heads=2, hidden_dim=8, num_labels=3)
        schedule = {"eval_strategy": "epoch", "save_strategy": "epoch", "num_train_epochs": 3, "logging_steps": 2}
        arguments = hf.TrainingArguments(
            tmp_path / "saved", learning_rate=0.01, use_cpu=True, report_to=[], disable_tqdm=True, **schedule | options
        )
        model = hf.DistilBertForSequenceClassification(config)
        return kind(model, arguments, pad, train_dataset=texts[:24], eval_dataset=texts[24:])

    return build


def test_one_line_records_the_steps_of_the_checkpoints_and_changes_nothing(tmp_path, run_path, trainer):
    recorded = trainer()
    recorded.add_callback(TrainerRecorder(run_path, recorded))
    recorded.train()
    recorded.evaluate()
    run = open_run(run_path)
    assert (run.step_unit, run.steps) == ("update", [3, 6, 9])
    for epoch, step in enumerate(run.steps, 1):
        info = run.step_info(step)
        assert (info.epoch, info.updates) == (epoch, step)
        saved = load_file(tmp_path / "saved" / info.checkpoint / "model.safetensors")
        assert_array_equal(run.head(step).weight, saved["classifier.weight"])
    log = [row["eval_loss"] for row in recorded.state.log_history if "eval_loss" in row][:3]
    assert_allclose(run.series("eval_loss", "logged"), log)
    assert_allclose(run.series("eval_loss", "computed"), log, rtol=1e-5)
    assert run.series("loss").index.tolist() == [2, 4, 6, 8]
    assert run.series_info["train_loss"].origin == "computed"  # not the closing summary's
    assert (run.probes["eval"].role, run.provenance.settings["lr_scheduler_type"]) == ("validation", "linear")
    (plain := trainer()).train()
    assert all(
        torch.equal(value, plain.model.state_dict()[name]) for name, value in recorded.model.state_dict().items()
    )


@pytest.mark.parametrize(("every", "steps", "superseded"), [(None, [3, 4, 6, 8, 9], [6, 8, 9]), (3, [3, 6, 9], [9])])
def test_resuming_in_mid_epoch_supersedes(tmp_path, trainer, every, steps, superseded):
    for resume in (None, str(tmp_path / "saved/checkpoint-4")):
        training = trainer(save_strategy="steps", save_steps=4)
        training.add_callback(TrainerRecorder(tmp_path / "run.zarr", every=every))
        training.train(resume)
    run = open_run(tmp_path / "run.zarr")  # where it comes to the very weights of step 6 again, that step stays
    assert (run.steps, run.superseded, list(run.probes)) == (steps, [superseded], ["train"])
    assert run.series("loss").index.tolist() == [2, 4, 6, 8]


def test_a_schedule_free_optimizer_is_captured_at_its_average_and_left_as_it_was(tmp_path, trainer):
    options = {"optim": "schedule_free_adamw", "lr_scheduler_type": "constant", "metric_for_best_model": "loss"}
    recorded = trainer(**options)
    recorded.add_callback(TrainerRecorder(tmp_path / "run.zarr", recorded))
    recorded.train()
    run = open_run(tmp_path / "run.zarr")
    assert_allclose(run.series("eval_loss", "computed"), run.series("eval_loss", "logged"), rtol=1e-6)
    assert run.series_info["eval_loss"].monitored
    (plain := trainer(**options)).train()
    assert all(map(torch.equal, plain.model.parameters(), recorded.model.parameters()))


def weighted(outputs, labels, num_items_in_batch):
    return torch.nn.CrossEntropyLoss(torch.tensor([1.0, 5, 9]))(outputs.logits, labels)


class Subclass(hf.Trainer):
    def compute_loss(self, model, inputs, return_outputs=False, num_items_in_batch=None):
        loss = weighted(outputs := model(**inputs), inputs["labels"], None)
        return (loss, outputs) if return_outputs else loss


@pytest.mark.parametrize("way", ["smoothing", "function", "subclass"])
def test_the_loss_is_the_trainers_also_where_the_callback_is_not_given_it(tmp_path, trainer, way):
    options = {"label_smoothing_factor": 0.3 * (way == "smoothing"), "per_device_eval_batch_size": 10}
    training = trainer(Subclass if way == "subclass" else hf.Trainer, num_train_epochs=1, **options)
    training.compute_loss_func = weighted if way == "function" else None
    training.add_callback(TrainerRecorder(tmp_path / "run.zarr", {"eval": training.eval_dataset}))
    training.train()
    run = open_run(tmp_path / "run.zarr")
    assert_allclose(run.series("eval_loss", "computed"), run.series("eval_loss", "logged"), rtol=1e-6)


def test_a_loss_of_the_trainers_that_cannot_be_matched_is_asked_for_before_the_first_update(tmp_path, trainer):
    asking, told = trainer(num_train_epochs=1), trainer(num_train_epochs=1)
    for training, options in ((asking, {}), (told, {"loss_fn": lambda logits, labels: logits.square()})):
        training.compute_loss_func = lambda outputs, labels, **more: outputs.logits.square().mean()
        training.add_callback(TrainerRecorder(tmp_path / "run.zarr", training, **options))
    with pytest.raises(InputError, match=r"computes its own loss.*loss_fn="):
        asking.train()
    assert asking.state.global_step == 0
    told.train()
    run = open_run(tmp_path / "run.zarr")
    assert_allclose(run.series("eval_loss", "computed"), run.series("eval_loss", "logged"), rtol=1e-5)


def test_class_weights_are_noticed_in_a_model_that_scores_all_classes_alike(tmp_path, trainer):
    def by_hand(outputs, labels, **more):
        return -(outputs.logits.log_softmax(1).gather(1, labels[:, None])[:, 0] * labels).sum() / labels.sum()

    training = trainer()
    training.compute_loss_func, head = by_hand, training.model.classifier
    head.weight.data.zero_()
    training.add_callback(TrainerRecorder(tmp_path / "run.zarr"))
    with pytest.raises(InputError, match="computes its own loss"):
        training.train()
    assert not head.bias.any()


def test_another_trainings_run_is_refused_before_the_first_update(tmp_path, trainer):
    first, other = trainer(num_train_epochs=1), trainer(weight_decay=0.1)
    for training in (first, other):
        training.add_callback(TrainerRecorder(tmp_path / "run.zarr"))
    first.train()
    with pytest.raises(ConflictError, match="weight_decay"):
        other.train()
    assert (other.state.global_step, open_run(tmp_path / "run.zarr").steps) == (0, [3])


def test_an_old_transformers_is_refused_before_the_first_update(run_path, trainer, monkeypatch):
    (training := trainer()).add_callback(TrainerRecorder(run_path))
    monkeypatch.setattr("transformers.__version__", "4.45.2")
    with pytest.raises(InputError, match=r"4\.57 or later, and this is 4\.45\.2"):
        training.train()
    assert training.state.global_step == 0
