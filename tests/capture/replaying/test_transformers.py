"""Checkpoints that Transformers, its Trainer and PEFT wrote, of tiny models with random weights."""

import json
import os
import shutil

import numpy as np
import peft
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

from penult.capture import replay
from penult.store import InputError, open_run

pytestmark = pytest.mark.filterwarnings("ignore")

IDS = torch.randint(1, 30, (16, 6), generator=torch.Generator().manual_seed(0))
MASK = (torch.arange(6) < torch.arange(16)[:, None] % 4 + 3).long()
COLUMNS = {"input_ids": IDS * MASK, "attention_mask": MASK, "labels": IDS[:, 0] % 3}
SAMPLES = [{name: values[row] for name, values in COLUMNS.items()} for row in range(16)]
TINY = {"vocab_size": 30, "dim": 16, "hidden_dim": 16, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 8}
TINY_ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def classifier():
    torch.manual_seed(0)
    return transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig(num_labels=3, **TINY))


def train(model, folder, **options):
    """Four updates an epoch."""
    options |= {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 2, "num_train_epochs": 1.5, "use_cpu": True}
    arguments = transformers.TrainingArguments(
        folder, per_device_train_batch_size=4, learning_rate=0.02, report_to="none", disable_tqdm=True, **options
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=SAMPLES, eval_dataset=SAMPLES)
    trainer.train()
    return trainer


def assert_agrees_with(trainer, run):
    logged = {row["step"]: row["eval_loss"] for row in trainer.state.log_history if "eval_loss" in row}
    assert np.abs(np.diff(list(logged.values()))).min() > 1e-4
    assert run.series("eval_loss", "computed").to_dict() == pytest.approx(logged, abs=1e-6)
    assert run.series("eval_loss", "logged").to_dict() == logged


def replayed(folder, out, **options):
    replay(folder, out, data={"eval": SAMPLES}, **options)
    return open_run(out)


@pytest.fixture(scope="module")
def trainer(tmp_path_factory):
    trainer = train(
        classifier(), tmp_path_factory.mktemp("trainer"), load_best_model_at_end=True, greater_is_better=True
    )
    trainer.save_model()
    trainer.save_state()
    return trainer


def test_a_trainer_folder_needs_no_model(trainer, penult, tmp_path, out):
    np.savez(tmp_path / "eval.npz", **COLUMNS)
    done = penult("replay", trainer.args.output_dir, "--data", tmp_path / "eval.npz", "-o", out)
    assert (done.code, done.out) == (0, f"Recorded 3 checkpoints (updates 2 to 6) to {out}.\n")
    assert "Left out" not in done.err  # the final model is a copy of the best one
    run = open_run(out)
    assert [run.step_info(step).epoch for step in run.steps] == [0.5, 1.0, 1.5]
    settings = {"learning_rate": 0.02, "lr_scheduler_type": "linear", "num_train_epochs": 1.5}
    assert settings.items() <= run.provenance.settings.items()
    assert run.step_info(4).checkpoint == "checkpoint-4"
    assert_agrees_with(trainer, run)


def test_the_loss_is_smoothed_as_the_trainers_was(tmp_path, out):
    assert_agrees_with(train(classifier(), tmp_path / "a", label_smoothing_factor=0.3), replayed(tmp_path / "a", out))


def test_half_written_folders_are_named_and_tried_again(trainer, tmp_path, out):
    folder = shutil.copytree(trainer.args.output_dir, tmp_path / "copy")
    os.truncate(folder / "checkpoint-2" / "model.safetensors", 4000)
    for path in (folder / "checkpoint-6").iterdir():
        if path.name != "config.json":
            path.unlink()
    done = replay(folder, out, data={"eval": SAMPLES}, skip_failed=True)
    assert (done.recorded, [path.name for path in done.failed]) == ([4], ["checkpoint-2", "checkpoint-6"])
    shutil.copytree(trainer.args.output_dir, folder, dirs_exist_ok=True)
    assert_agrees_with(trainer, replayed(folder, out))


def test_missing_weights_are_never_made_up(tmp_path, out):
    classifier().save_pretrained(folder := tmp_path / "checkpoint-1")
    weights = load_file(folder / "model.safetensors")
    save_file({k: v.clone() for k, v in weights.items() if k != "classifier.bias"}, folder / "model.safetensors")
    for model in (None, classifier):
        with pytest.raises(InputError, match=r"lacks the model's 'classifier\.bias"):
            replayed(folder, out, model=model)


def test_a_configuration_cannot_name_code(tmp_path, out):
    classifier().save_pretrained(folder := tmp_path / "checkpoint-1")
    (folder / "custom.py").write_text(f"open({str(tmp_path / 'sprung')!r}, 'w')\n")
    config = json.loads((folder / "config.json").read_text())
    for change in ({"auto_map": {"AutoModel": "custom.Model"}}, {"architectures": ["pipeline"]}):
        (folder / "config.json").write_text(json.dumps(config | change))
        with pytest.raises(InputError, match="give --model"):
            replayed(folder, out)
    (folder / "config.json").write_text(json.dumps(config | {"attn_implementation": "no such kernel"}))
    assert replayed(folder, out).steps == [1]
    assert not (tmp_path / "sprung").exists()


def test_shards_with_the_key_names_of_the_hub(tmp_path, out):
    config = transformers.BertConfig(vocab_size=30, num_labels=3, **TINY_ENCODER)
    expected = {}
    for step in (1, 2):
        model = transformers.BertForSequenceClassification(config).eval()
        torch.nn.init.normal_(model.bert.embeddings.LayerNorm.weight)
        model.save_pretrained(folder := tmp_path / f"checkpoint-{step}", max_shard_size="4KB")
        assert len(list(folder.glob("*.safetensors"))) > 1
        for path in folder.glob("model*"):  # the original BERT calls them gamma and beta
            if path.suffix == ".json":
                path.write_text(path.read_text().replace("Norm.weight", "Norm.gamma"))
            else:
                save_file({k.replace("Norm.weight", "Norm.gamma"): v.clone() for k, v in load_file(path).items()}, path)
        expected[step] = model(**COLUMNS).loss.item()
    assert replayed(tmp_path, out).series("eval_loss").to_dict() == pytest.approx(expected, abs=1e-6)


def test_a_language_model_with_a_tied_head(tmp_path, out):
    expected = {}
    for step in (1, 2):
        model = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(vocab_size=30, n_embd=16, n_layer=1, n_head=2)
        ).eval()
        model.save_pretrained(tmp_path / f"checkpoint-{step}")
        expected[step] = model(IDS, labels=IDS).loss.item()
    replay(tmp_path, out, data={"input_ids": IDS, "labels": IDS})
    assert open_run(out).series("train_loss").to_dict() == pytest.approx(expected, abs=1e-5)


def test_images_are_prepared_and_classes_ordered_as_the_folder_says(tmp_path, out):
    labels = {0: "zebra", 1: "ant", 2: "moth"}
    config = transformers.ViTConfig(image_size=8, patch_size=4, **TINY_ENCODER)
    config.id2label = labels
    processor = transformers.ViTImageProcessor(size={"height": 8, "width": 8}, image_mean=[0.1, 0.2, 0.3])
    images, expected = [], {}
    for number, name in labels.items():
        (tmp_path / "val" / name).mkdir(parents=True)
        images.append(Image.fromarray(np.random.default_rng(number).integers(0, 256, (11, 13, 3), np.uint8)))
        images[-1].save(tmp_path / "val" / name / "0.png")
    for step in (1, 2):
        model = transformers.ViTForImageClassification(config).eval()
        for part in (model, processor):
            part.save_pretrained(tmp_path / "vit" / f"checkpoint-{step}")
        expected[step] = model(**processor(images, return_tensors="pt"), labels=torch.arange(3)).loss.item()
    replay(tmp_path / "vit", out, data=tmp_path / "val")
    run = open_run(out)
    assert run.series("val_loss").to_dict() == pytest.approx(expected, abs=1e-6)
    assert run.class_names() == list(labels.values())
    assert run.provenance.preprocessing["image_mean"] == [0.1, 0.2, 0.3]


def test_lora_adapters(tmp_path, out):
    torch.manual_seed(0)
    transformers.DistilBertModel(transformers.DistilBertConfig(**TINY)).save_pretrained(tmp_path / "base")

    def base():
        return transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", num_labels=3)

    def adapted(*saved):
        config = peft.LoraConfig(task_type="SEQ_CLS", r=2, target_modules=["q_lin", "v_lin"], modules_to_save=[*saved])
        return peft.get_peft_model(base(), config)

    trainer = train(adapted("pre_classifier"), tmp_path / "lora")
    assert_agrees_with(trainer, replayed(tmp_path / "lora", out))
    assert_agrees_with(trainer, replayed(tmp_path / "lora", tmp_path / "built.zarr", model=base))

    path = tmp_path / "lora" / "checkpoint-4" / "adapter_model.safetensors"
    weights = {name: value.clone() for name, value in load_file(path).items()}
    for lost, message in (("q_lin.lora_B", "lacks the model's.*lora_B"), ("pre_classifier", "would be random")):
        save_file({name: value for name, value in weights.items() if lost not in name}, path)
        for model in (None, base):
            with pytest.raises(InputError, match=message):
                replayed(path.parent, tmp_path / "lacking.zarr", model=model)


def test_a_final_model_takes_no_log_from_the_folder_above_it(tmp_path, out):
    classifier().save_pretrained(tmp_path / "final")
    (tmp_path / "metrics.csv").write_text("epoch,other_loss\n0,1\n")
    assert "other_loss" not in replayed(tmp_path / "final", out).series_info
