"""A marker in every field that a user can fill must be in nothing that is made to be handed on."""

import base64
import gzip
import io
import re
import zipfile

import h5py
import msgspec
import numpy as np
import pandas as pd
import pytest
import zstandard

from penult.service import report_html, run_batch
from penult.service.batch.tasks import AUDITS
from penult.store import Declaration, InputError, Layer, Provenance, convert, create_run, open_run
from penult.store.format import schema
from penult.store.tasks import prepare_labels
from tests.service.web.serving import serving

MARKER = "xyzzyplugh"
NUMBER = 918273000  # the integer ids start here
TOKENS = np.random.default_rng(0).integers(0, 9, 60)
# Fields that pass: the names which results are given under, and what only Penult fills.
PUBLIC = {
    "Header": {"id", "step_unit", "job", "replaces"},
    "Probe": {"name", "task", "loss", "class_names"},
    "Layer": {"name", "module", "reader", "pooling"},
    "Activations": {"probe", "layer"},
    "RowScores": {"probe"},
    "StoredHead": {"layer"},
    "Annotations": {"probe"},
    "Scalars": {"values", "roles", "declared"},
    "Declaration": {"kind", "probe"},
    "Array": {"path", "checksums"},
}


def marked_run(path, tokens):
    free = {"text": MARKER, "list": [1, MARKER], "nested": {"deep": f"/data/{MARKER}"}, "lr": 0.1}
    provenance = dict.fromkeys(("source", "model", "signature", "initial_fingerprint", "weights"), MARKER)
    provenance |= dict.fromkeys(("settings", "preprocessing", "capture"), free)
    provenance["versions"] = {MARKER: "1", "torch": f"2.0+{MARKER}"}
    assert provenance.keys() | {"parameters"} == set(Provenance.__struct_fields__)
    random, head = np.random.default_rng(1), np.eye(9, 12, dtype=np.float32)
    ids = {"train": [f"{MARKER}-{row // 6}" for row in range(60)], "val": NUMBER + np.arange(60)}
    labels = TOKENS if tokens else np.arange(60) % 9
    with create_run(path, provenance=provenance) as writer:
        for number in (1, 2, 3):
            names = dict.fromkeys(("fingerprint", "checkpoint_digest"), f"{MARKER}{number}")
            with writer.step(number, checkpoint=f"{MARKER}/{MARKER}{number}/{MARKER}.pt", **names) as step:
                for probe in ids:
                    values = number * head[labels] + random.random((60, 12), np.float32)
                    positions = np.arange(60) % 6 if tokens else None
                    step.add(
                        values, probe=probe, labels=labels, weight=head, sample_ids=ids[probe], positions=positions
                    )
                    step.describe_probe(probe, 60, fingerprint=MARKER)
                step.describe_data_set(
                    "val", 60, labels=prepare_labels(labels, 9), sample_ids=ids["val"], positions=positions
                )
                step.row_scores("val", np.tile(labels[:, None], 5).astype(np.float32))
                step.describe_layer(Layer("early", 12))
                step.add(values, layer="early")
                step.no_head("early", MARKER)
                step.token_names([f"{MARKER}{token}" for token in range(9)])
        writer.set_provenance(provenance | {"parameters": 5})
        writer.annotate("val", ids["val"], previews=[MARKER] * 60, metadata={MARKER: [MARKER] * 60})
        writer.annotate("val", ids["val"], previews=[MARKER.encode()] * 60, metadata={f"{MARKER}2": ids["val"]})
        values = {"test_loss": [(1, 3), (2, 1), (3, 2)], f"{MARKER}_removed": [(1, 0)]}
        log = schema.Scalars("logged", values, {}, f"{MARKER}.csv", MARKER, {"test_loss": Declaration(rows=9)})
        writer.commit([log, schema.Detach((MARKER * 2,), (f"{MARKER}_removed",))])
    return path


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp(MARKER) / "runs"
    marked_run(root / "samples.zarr", tokens=False)
    marked_run(root / "tokens.zarr", tokens=True)
    return root


def unpacked(content):
    """The bytes, and all that is packed in them."""
    yield content
    if content.startswith(zstandard.FRAME_HEADER):
        yield zstandard.decompress(content)
    elif content.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        yield from map(archive.read, archive.namelist())
    elif content.startswith(b"PAR1"):
        yield pd.read_parquet(io.BytesIO(content)).to_csv().encode()
    elif content[512:516] == b"\x89HDF":
        with h5py.File(io.BytesIO(content)) as file:
            names = []
            file.visit(names.append)
            yield from (file[name][:].tobytes() for name in names if isinstance(file[name], h5py.Dataset))
    for packed in re.findall(rb'type="application/gzip">(.*?)</script>', content):
        yield gzip.decompress(base64.b64decode(packed))


def files_in(path):
    files = [path] if path.is_file() else [each for each in path.rglob("*") if each.is_file()]
    return [content for each in files for content in (bytes(each.relative_to(path)), each.read_bytes())]


def leaks(*contents):
    """Which of the marker, an integer id and the tokens in order can be found, in any of their usual forms."""
    numbers = {"id": np.array([NUMBER + 7]), "tokens": TOKENS[:16]}
    forms = {"marker": [MARKER.encode(), MARKER.encode("utf-32-le")]}
    for name, values in numbers.items():
        forms[name] = [values.astype(kind).tobytes() for kind in ("i8", "i4", "f8")]
        forms[name] += [gap.join(map(str, values)).encode() for gap in (",", ", ")]
    forms["tokens"] += [TOKENS[:16].astype(kind).tobytes() for kind in ("u1", "f4")]
    # As one column of a table of row scores.
    column = re.compile(b".{16}".join(re.escape(token.tobytes()) for token in TOKENS[:16].astype("f4")), re.DOTALL)
    parts = [part for content in contents for part in unpacked(content)]
    found = {name for name, each in forms.items() if any(form in part for form in each for part in parts)}
    return found | {"tokens" for part in parts if column.search(part)}


def test_the_marker_is_in_every_text_field_that_is_not_public(root):
    def text_fields(about):
        if isinstance(about, msgspec.inspect.StructType):
            for field in about.fields:
                if re.search(r"\bStrType", repr(field.type).partition("StructType")[0]):
                    yield about.cls.__name__, field.name
                yield from text_fields(field.type)
        for inner in (*getattr(about, "types", ()), *filter(None, (getattr(about, x, None) for x in inner_types))):
            yield from text_fields(inner)

    def marked(part):
        for name, value in msgspec.structs.asdict(part).items():
            if MARKER in repr(value):
                yield type(part).__name__, name
            for inner in value if isinstance(value, tuple) else [value]:
                yield from marked(inner) if isinstance(inner, msgspec.Struct) else ()

    inner_types = ("item_type", "value_type")
    fields = set(text_fields(msgspec.inspect.type_info(schema.AnyRecord)))
    private = {(kind, name) for kind, name in fields if name not in PUBLIC.get(kind, ())}
    planted = {field for record in open_run(root / "tokens.zarr").contents.records for field in marked(record)}
    assert len(private) > 15 and not private - planted


@pytest.mark.parametrize("name", ["samples.zarr", "tokens.zarr"])
def test_a_shared_copy(root, run_path, name):
    convert(root / name, run_path, share=True)
    assert not leaks(*files_in(run_path))
    convert(root / name, run_path, compress=True, overwrite=True)
    assert leaks(*files_in(run_path)) == {"marker", "id"} | ({"tokens"} if name == "tokens.zarr" else set())


def test_a_report(root):
    assert not leaks(report_html(sorted(root.iterdir()), methods="pca").encode())
    assert leaks(report_html(root / "tokens.zarr", methods="pca", keep_ids=True).encode()) == {"marker", "id", "tokens"}


def test_a_batch(root, tmp_path):
    def replay(folder, address):
        raise InputError(f"{folder}/{MARKER}.pt is damaged.")

    (folder := root.parent / "training").mkdir()
    options = {"workers": 0, "embeddings": "pca", "checkpoints": [folder], "replay": replay}
    done = run_batch(root, tmp_path / "shared", reports=True, audits=AUDITS, **options)
    assert list(done.problems) == ["tokens.zarr", "training"] and MARKER in done.problems["training"][0]
    assert len(list(done.folder.glob("[aer]*/*"))) == 10 and not leaks(*files_in(done.folder))
    assert leaks(*files_in(run_batch(root, tmp_path / "kept", keep_ids=True, **options).folder)) >= {"marker", "tokens"}


def test_what_a_server_hands_on(root, result_cache):
    with serving(root, result_cache) as client:
        answers = [client.get(f"/api/runs/{run.name}/download") for run in root.iterdir()]
        answers.append(client.get("/api/report", params={"run": "tokens.zarr"}))
    assert [answer.status_code for answer in answers] == [200] * 3
    assert not leaks(*(answer.content + str(answer.headers).encode() for answer in answers))
