"""Tables of texts, against the loss that Transformers' own tokenizer, collators and models give."""

import datasets
import numpy as np
import pandas as pd
import pytest
import sentence_transformers
import torch
import transformers
from sentence_transformers.sentence_transformer import modules

from penult.capture import replay
from penult.store import InputError, open_run

pytestmark = pytest.mark.filterwarnings("ignore")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "film", "a", "very", "not", "##s", ",", '"']
TEXTS = ["a good film", 'not "very" good , a bad film', "bad films", "very very good", "a film", "not bad"]
NAMES = ["pos", "neg", "so so"]
CLASSES = [0, 1, 1, 0, 2, 2]
TINY = {"vocab_size": len(WORDS), "hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
TINY |= {"intermediate_size": 8, "max_position_embeddings": 24, "initializer_range": 0.5}


@pytest.fixture
def tokenizer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabulary")
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    return transformers.BertTokenizerFast.from_pretrained(folder)


@pytest.fixture
def saved(tmp_path, tokenizer):
    def save(kind="BertForSequenceClassification", with_tokenizer=True, **config):
        torch.manual_seed(0)
        model_class = getattr(transformers, kind)
        model = model_class(model_class.config_class(**config if kind.startswith("T5") else TINY | config)).eval()
        for part in (model, tokenizer) if with_tokenizer else (model,):
            part.save_pretrained(tmp_path / "outputs" / "checkpoint-1")
        return model

    return save


@pytest.fixture
def run_over(tmp_path):
    def run(data, **options):
        if isinstance(data, dict):
            pd.DataFrame(data).to_json(data := tmp_path / "val.jsonl", orient="records", lines=True)
        replay(tmp_path / "outputs", tmp_path / "run.zarr", data=data, overwrite=True, **options)
        return open_run(tmp_path / "run.zarr")

    return run


def assert_loss(run, model, batch, probe="val", **labels):
    with torch.no_grad():
        expected = model(**batch, **{name: torch.tensor(values) for name, values in labels.items()}).loss.item()
    assert run.series(f"{probe}_loss")[1] == pytest.approx(expected, rel=1e-4)


def padded(tokenizer, *texts, **options):
    return tokenizer(*texts, padding=True, return_tensors="pt", **options)


def test_two_files_need_no_python(penult, saved, tokenizer, tmp_path):
    model = saved(id2label=dict(enumerate(NAMES)))
    table = pd.DataFrame({"id": [f"00{n}" for n in range(6)], "Text": TEXTS, "LABEL": np.array(NAMES)[CLASSES]})
    table.to_csv(tmp_path / "reviews.csv")
    table[:4].to_json(tmp_path / "dev.jsonl", orient="records", lines=True)
    data = ["--data", tmp_path / "reviews.csv", "--data", f"val={tmp_path / 'dev.jsonl'}"]
    assert penult("replay", tmp_path / "outputs", *data, "-o", tmp_path / "run.zarr").code == 0
    run = open_run(tmp_path / "run.zarr")
    assert_loss(run, model, padded(tokenizer, TEXTS), "train", labels=CLASSES)
    assert_loss(run, model, padded(tokenizer, TEXTS[:4]), labels=CLASSES[:4])
    assert (run.class_names(), run.sample_ids().tolist()) == (NAMES, table["id"].tolist())


def test_texts_and_columns_are_stored_when_asked_for(penult, saved, tmp_path):
    saved(num_labels=3)
    table = pd.DataFrame({"text": TEXTS, "label": CLASSES, "source": [*"aabbc", None], "stars": range(6)})
    table.to_csv(tmp_path / "train.csv", index=False)
    command = ["replay", tmp_path / "outputs", "--data", tmp_path / "train.csv", "-o", tmp_path / "run.zarr"]
    command += ["--max-samples", 4, "--score-all"]
    assert penult(*command, "--dtype", "float16", "--no-heads").code == 0
    run = open_run(tmp_path / "run.zarr")
    assert (run.has_previews("train"), run.head(1), run.activations(1).dtype) == (False, None, np.float16)
    assert "column 'star', which no table" in penult(*command, "--metadata", "star").err
    assert penult(*command, "--previews", "--metadata", "all").code == 0
    run.refresh()
    assert (len(run.activations(1)), len(run.row_scores(1, "train"))) == (4, 6)
    assert run.previews("train", list(range(6))) == TEXTS
    assert run.metadata("train").fillna("-").to_dict("list") == {"source": list("aabbc-"), "stars": list(range(6))}


def test_an_encoder_needs_no_layer_and_no_class_order(saved, run_over, tokenizer):
    model = saved("BertModel")
    run = run_over({"text": TEXTS, "label": list("abbacc")})
    np.testing.assert_allclose(
        run.activations(1)[:], model(**padded(tokenizer, TEXTS)).pooler_output.detach(), atol=1e-5
    )
    assert run.labels().tolist() == CLASSES


def test_the_data_set_that_the_trainer_was_given(saved, run_over, tokenizer, tmp_path):
    model = saved(with_tokenizer=False, num_labels=3)
    features = datasets.Features(text=datasets.Value("string"), label=datasets.ClassLabel(names=NAMES))
    rows = datasets.Dataset.from_dict({"text": TEXTS, "label": [*CLASSES[:5], -1]}, features)
    rows = datasets.Dataset.from_dict({**rows[:], **tokenizer(TEXTS)}).cast_column("label", features["label"])
    datasets.DatasetDict(train=rows, test=rows.select([1, 2])).save_to_disk(tmp_path / "set", num_shards={"train": 2})
    rows.to_parquet(tmp_path / "val.parquet")
    run = run_over([tmp_path / "set", tmp_path / "val.parquet"])
    for probe, kept in (("train", slice(5)), ("val", slice(5)), ("test", slice(1, 3))):
        assert_loss(run, model, padded(tokenizer, TEXTS[kept]), probe, labels=CLASSES[kept])
    assert run.class_names() == NAMES


def test_pairs_are_cut_where_the_training_cut_them(saved, run_over, tokenizer):
    batch = padded(tokenizer, TEXTS, TEXTS[::-1], truncation=True, max_length=9)
    model = saved(num_labels=3)
    run = run_over({"premise": TEXTS, "hypothesis": TEXTS[::-1], "label": CLASSES})
    assert_loss(run, model, batch, labels=CLASSES)
    columns = {"text_column": "b", "pair_column": "a", "label_column": "c"}
    run = run_over({"a": TEXTS[::-1], "b": TEXTS, "c": CLASSES}, max_length=20, **columns)
    assert_loss(run, model, padded(tokenizer, TEXTS, TEXTS[::-1]), labels=CLASSES)


FLAGS = [[1.0, 0.0, 1.0], [0.0, 0.0, 0.0], [0.0, 1.0, 0.0]] * 2
MULTI = {"problem_type": "multi_label_classification", "id2label": dict(enumerate(NAMES))}


@pytest.mark.parametrize(
    ("config", "columns", "options", "labels"),
    [
        ({"id2label": {0: "5", 1: "1", 2: "3"}}, {"label": [5, 1, 1, 5, 3, 3]}, {}, CLASSES),
        ({"num_labels": 3}, {"label": list("abbacc")}, {"classes": "sorted"}, CLASSES),
        ({"num_labels": 3}, {"label": [0.0, None, 1.0, 0.0, 2.0, 2.0]}, {}, [0, -100, *CLASSES[2:]]),
        ({"num_labels": 1}, {"label": [1, 5, 3, 2, 4, 4]}, {}, [1.0, 5.0, 3.0, 2.0, 4.0, 4.0]),
        (MULTI, {"labels": [["pos", "so so"], [], ["neg"]] * 2}, {}, FLAGS),
        (MULTI, {"labels": [[0, 2], [], [1]] * 2}, {}, FLAGS),
        (MULTI, dict(zip("xyz", np.array(FLAGS, int).T, strict=True)), {"label_column": list("xyz")}, FLAGS),
    ],
)
def test_labels_as_tables_hold_them(saved, run_over, tokenizer, config, columns, options, labels):
    model = saved(**config)
    assert_loss(run_over({"text": TEXTS} | columns, **options), model, padded(tokenizer, TEXTS), labels=labels)


def test_a_tag_goes_to_the_first_token_of_its_word(saved, run_over, tokenizer):
    model = saved("BertForTokenClassification", id2label=dict(enumerate(NAMES)))
    words = [["bad", "films"], ["a", "very", "good", "film"]]
    run = run_over({"tokens": words, "ner_tags": [["neg", "so so"], ["so so", "pos", "pos", "so so"]]})
    labels = [[-100, 1, 2, -100, -100, -100], [-100, 2, 0, 0, 2, -100]]
    assert_loss(run, model, padded(tokenizer, words, is_split_into_words=True), labels=labels)


def test_a_language_model_reads_lines_or_blocks(saved, run_over, tokenizer, tmp_path):
    tokenizer.model_input_names = ["input_ids", "attention_mask"]
    tokenizer.init_kwargs["model_input_names"] = tokenizer.model_input_names
    model = saved("GPT2LMHeadModel")
    (path := tmp_path / "val.txt").write_text("\n\n".join(TEXTS))
    batch = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)([tokenizer(text) for text in TEXTS])
    run = run_over(path)
    assert_loss(run, model, batch)
    assert np.unique(run.sample_ids()).tolist() == [0, 2, 4, 6, 8, 10]
    assert "".join(run.token_names()[token] for token in run.labels()[:3]) == " a good film"
    blocks = torch.tensor(tokenizer(path.read_text())["input_ids"][:21]).view(3, 7)
    assert_loss(run_over(path, block_size=7), model, {"input_ids": blocks, "labels": blocks})


def test_a_sequence_to_sequence_model_writes_its_label(saved, run_over, tokenizer):
    tokenizer.init_kwargs["model_input_names"] = tokenizer.model_input_names = ["input_ids", "attention_mask"]
    sizes = {"vocab_size": len(WORDS), "d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    model = saved("T5ForConditionalGeneration", decoder_start_token_id=0, **sizes)
    samples = [tokenizer(text, text_target=target) for text, target in zip(TEXTS, TEXTS[::-1], strict=True)]
    batch = transformers.DataCollatorForSeq2Seq(tokenizer)(samples)
    assert_loss(run_over({"source": TEXTS, "target": TEXTS[::-1]}), model, batch)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        (
            {"title": TEXTS, "body": TEXTS, "label": CLASSES},
            {},
            r"is the text \('title', 'body', 'label'\).*--text-col",
        ),
        ({"text": TEXTS, "stars": CLASSES}, {}, r"is the label \('stars'\).*--label-column none"),
        ({"text": TEXTS}, {"label_column": "y"}, "has no column 'y': it has 'text'"),
        ({"text": TEXTS, "label": list("abbacc")}, {}, "which output of the model each class is"),
        ({"text": TEXTS, "label": list("abbacd")}, {"classes": "a,b,c"}, "class 'd', which is not among"),
        ({"text": TEXTS}, {"block_size": 4}, "--block-size cuts text for a language model"),
    ],
)
def test_what_is_not_evident_is_asked(saved, run_over, columns, options, message):
    saved(num_labels=3)
    with pytest.raises(InputError, match=message):
        run_over(columns, **options)


def test_a_checkpoint_without_its_tokenizer_needs_one(saved, run_over, tokenizer, tmp_path):
    model, columns = saved(with_tokenizer=False, num_labels=3), {"text": TEXTS, "label": CLASSES}
    # From a folder without one, Transformers 5 makes a tokenizer that knows no word, and Transformers 4 fails.
    named = "cannot be loaded .*" if transformers.__version__.startswith("4.") else "holds no tokenizer"
    for given, problem in ((None, "holds no tokenizer"), (tmp_path / "outputs" / "checkpoint-1", named)):
        with pytest.raises(InputError, match=f"{problem}: give --tokenizer"):
            run_over(columns, tokenizer=given)
    tokenizer.save_pretrained(tmp_path / "elsewhere")
    run = run_over(columns, tokenizer=tmp_path / "elsewhere")
    assert_loss(run, model, padded(tokenizer, TEXTS), labels=CLASSES)


@pytest.mark.parametrize("modes", [["mean"], ["cls", "max", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]])
def test_sentence_transformers_pool_in_their_own_way(saved, run_over, tmp_path, modes):
    saved("BertModel")
    parts = [
        modules.Transformer(str(tmp_path / "outputs" / "checkpoint-1"), max_seq_length=6),
        modules.Pooling(8, modes),
    ]
    parts += [modules.Dense(40, 5), modules.Normalize()] if len(modes) > 1 else []
    encoder = sentence_transformers.SentenceTransformer(modules=parts, device="cpu")
    encoder.save(str(tmp_path / "outputs" / "checkpoint-1"), create_model_card=False)
    run = run_over({"text": TEXTS, "label": np.array(NAMES)[CLASSES]})
    np.testing.assert_allclose(run.activations(1)[:], encoder.encode(TEXTS), atol=1e-5)
    assert np.array(run.class_names())[run.labels()].tolist() == np.array(NAMES)[CLASSES].tolist()
    assert "val_loss" not in run.series_info
