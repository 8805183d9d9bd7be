"""The privacy rule: what of a run may leave in a copy, a report, a download or a batch's results.

It lists what may pass. A record or a field that is not listed here stays private.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import takewhile
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct

from ...common.wording import listed
from ..annotations import read_ids
from ..arrays import group_rows
from ..backends.container import Address
from ..format import schema
from ..format.chunks import content_digest, slug
from ..format.schema import Annotations, AnyRecord, Array, Probe, Provenance, Scalars, Setting, Step
from ..run import Run, open_run
from ..tasks import is_text
from .parts import without_weights
from .scrubbing import without_shared_folder
from .views import RunView

Part = TypeVar("Part", bound=Struct)

# The fields that pass as they are. `SharedRun` adds those that pass in part, or on request.
_PASSING: dict[type[Struct], tuple[str, ...]] = {
    schema.Header: ("step_unit", "compressed"),
    schema.Provenance: ("parameters",),
    schema.Probe: ("name", "role", "rows", "role_assumed", "loss", "chance_loss", "drawn_from"),
    schema.DataSet: ("rows", "labels", "positions"),
    schema.Annotations: ("probe",),
    schema.Layer: ("name", "units", "last", "module", "side", "reader", "pooling"),
    schema.Step: ("step",),
    schema.StepInfo: ("epoch", "updates"),
    schema.Activations: ("probe", "layer", "array", "finite", "totals"),
    schema.RowScores: ("probe", "array"),
    schema.StoredHead: ("layer", "weight", "bias", "outputs"),
    schema.Scalars: ("origin", "values", "roles"),
    schema.Declaration: ("role", "kind", "direction", "rows", "monitored", "probe"),
}
# No rule can tell a name or a password from a word, so text passes only if it is one of Penult's own words.
_OWN_WORDS = re.compile(
    r"recorder|replay|import|raw|ema|options|timm|transformers|RGB|L|bilinear|bicubic|nearest|lanczos|box|hamming"
)
_CHECKPOINT_WORDS = re.compile(
    r"checkpoint|ckpt|model|weights|state|global|epoch|step|iter|best|last|final|ema|val|loss|acc|e|v"
    r"|pt|pth|bin|tar|safetensors",
    re.I,
)
_LIBRARIES = ("penult", "python", "torch", "lightning", "pytorch_lightning", "transformers", "timm", "peft")
_CHECKSUM = re.compile(r"[0-9a-f]{16,}")


@dataclass(frozen=True)
class Disclosure:
    """What is handed on beyond the default."""

    ids: bool = False  # the real sample ids
    settings: bool = False  # free text: in the provenance, and in the names of checkpoints and logs
    text: bool = False  # for rows that are tokens: their labels, order, samples, scores and names, and the heads
    previews: bool = False
    metadata: bool = False
    heads: bool = False  # the heads, even where rows are tokens


def shared_view(
    run: Run | Address,
    *,
    name: str | None = None,
    keep_ids: bool = False,
    keep_settings: bool = False,
    keep_text: bool = False,
    keep_previews: bool = False,
    keep_metadata: bool = False,
) -> "SharedRun":
    """The run as others may see it. Nothing is copied, and every analysis takes it as it takes a run.

    Args:
        run: A run or its address.
        name: What notes and errors call it, in place of its address. By default its file name.
        keep_ids: Keep the real sample ids, in place of numbers from 0.
        keep_settings: Keep free text in the provenance, and the names of checkpoints and logs.
        keep_text: Keep what spells the text where rows are tokens: labels, row order, positions and heads.
        keep_previews: Keep the samples' texts and thumbnails. Where rows are tokens, this needs `keep_text`.
        keep_metadata: Keep the samples' metadata columns, likewise.

    Example:
        >>> embed(shared_view("run.zarr"), "pca").table().to_csv("for-review.csv")
    """
    run = open_run(run)
    return SharedRun(
        run, name or run.name, Disclosure(keep_ids, keep_settings, keep_text, keep_previews, keep_metadata)
    )


class SharedRun(RunView):
    """A `Run` without its private parts. Made by `shared_view`.

    Example:
        >>> run.metadata_columns(), shared_view(run).metadata_columns()
        (['site'], [])
    """

    _choices: Disclosure

    @property
    def for_totals(self) -> "SharedRun":
        """The same with ids and tokens in place, for results that say nothing of single rows, such as metrics."""
        view = SharedRun(self._source, self._name, replace(self._choices, ids=True, text=True))
        view.container = self.container  # which may be keeping a remote run's chunks
        return view

    def _derive(self) -> None:
        source, asked = self._source, self._choices
        # The probes whose rows are tokens, and are shuffled.
        self.hidden_texts = [name for name, probe in source.probes.items() if is_text(probe) and not asked.text]
        self._secrets = {name: _secret(source, name) for name in self.hidden_texts}
        self._orders = {
            name: np.random.default_rng(list(secret)).permutation(source.probes[name].rows)
            for name, secret in self._secrets.items()
        }
        paths = [each.info.checkpoint for each in source.contents.records if isinstance(each, Step)]
        self._checkpoints = _checkpoint_names(list(filter(None, paths)), asked.settings)
        self._numbered = cache(partial(_numbered, source))
        self._show_records(self._records())

    def _records(self) -> Iterator[AnyRecord]:
        source, asked = self._source, self._choices
        provenance = source.provenance if asked.settings else _provenance(source.provenance)
        yield _passing(source.contents.header, id="", provenance=provenance)  # the id may seed a shuffle
        yield from map(self._seen_probe, source.probes.values())
        series = iter(source.contents.series_records)  # without the logs that were removed
        for record in source.contents.records:
            match record:
                case schema.Layer():
                    yield _passing(record)
                case schema.Step():
                    yield self._seen_step(record)
                case schema.Annotations() if record.probe not in self.hidden_texts:
                    yield from self._seen_annotations(record)
                case schema.Vocabulary(names) if asked.text:
                    yield schema.Vocabulary(names)
                case schema.Rewind(to):
                    yield from map(self._seen_scalars, takewhile(lambda each: isinstance(each, Scalars), series))
                    yield schema.Rewind(to)
        yield from map(self._seen_scalars, series)
        if source.contents.closed:
            yield schema.Closed()

    def _seen_probe(self, probe: Probe) -> Probe:
        ids, data_set, replaced = probe.sample_ids, probe.data_set, probe.ids_replaced or not self._choices.ids
        if probe.name in self.hidden_texts:
            # Copies whose rows were shuffled alike still know each other, and the secret cannot be had from it.
            fingerprint = hashlib.sha256(self._secrets[probe.name]).hexdigest()[:32]
            ids = self._with_rows(ids, self._orders[probe.name]) if ids and self._choices.ids else None
            return _passing(probe, fingerprint=fingerprint, sample_ids=ids, ids_replaced=replaced)
        all_ids = data_set and data_set.sample_ids
        if not ids and not all_ids:
            replaced = probe.ids_replaced  # they are row numbers already
        elif not self._choices.ids:
            ids, all_ids = self._substitute_ids(probe)
        return _passing(
            probe,
            *("task", "labels", "class_names", "positions"),
            **_checksums(probe, "fingerprint"),
            sample_ids=ids,
            ids_replaced=replaced,
            data_set=data_set and _passing(data_set, sample_ids=all_ids),
        )

    def _substitute_ids(self, probe: Probe) -> tuple[Array, Array | None]:
        """For the probe's rows and for its data set's. Nothing is read until they are."""
        stored = "".join(content_digest(ids) for ids in (probe.sample_ids, probe.scored.sample_ids) if ids)

        def entry(folder: str, start: int, rows: int) -> Array:
            def read(wanted: np.ndarray) -> np.ndarray:
                return self._numbered(probe.name)[1][start + wanted]

            path = f"{folder}/{slug(probe.name)}/sample_ids"
            return self._derived(path, "int64", (rows,), ("row",), read, f"{folder} {stored}".encode())

        of_data_set = entry("data_sets", probe.rows, probe.data_set.rows) if probe.data_set else None
        return entry("probes", 0, probe.rows), of_data_set

    def _seen_annotations(self, record: Annotations) -> Iterator[Annotations]:
        asked = self._choices
        wanted = ("texts", "images") * asked.previews + ("metadata", "text_metadata") * asked.metadata
        if any(getattr(record, name) for name in wanted):
            ids = record.sample_ids
            if not asked.ids:
                numbers = dict(zip(*(each.tolist() for each in self._numbered(record.probe)), strict=True))
                real = read_ids(self._source.array, ids).tolist()
                ids = self._with_values(ids, np.array([numbers[each] for each in real], np.int64))
            yield _passing(record, *wanted, sample_ids=ids)

    def _seen_step(self, step: Step) -> Step:
        checkpoint = self._checkpoints.get(step.info.checkpoint or "")
        info = _passing(step.info, checkpoint=checkpoint, **_checksums(step.info, "fingerprint", "checkpoint_digest"))
        activations = tuple(
            _passing(each, array=self._with_rows(each.array, self._orders[each.probe]))
            if each.probe in self.hidden_texts
            else _passing(each)
            for each in step.activations
        )
        scores = tuple(_passing(each) for each in step.scores if each.probe not in self.hidden_texts)
        heads = tuple(map(_passing, step.heads))
        if self.hidden_texts and not self._choices.heads:  # a head turns a token's activations back into the token
            heads = without_weights(heads, "the heads were left out, as they would give the text away")
        return _passing(step, info=info, activations=activations, scores=scores, heads=heads)

    def _seen_scalars(self, record: Any) -> Scalars:
        declared = {name: _passing(facts) for name, facts in record.declared.items()}
        return _passing(record, *("source", "source_digest") * self._choices.settings, declared=declared)

    def left_out(self) -> Iterator[str]:
        """Internal: sentences on what the receiver may miss."""
        if self.hidden_texts:
            heads = "" if self._choices.heads else ", and the heads are left out"
            yield (
                f"The rows of {listed(self.hidden_texts)} are tokens, so they are shuffled and have no labels{heads}: "
                "--labels keeps all that, and with it the text."
            )
        if dropped := self._source.provenance.settings.keys() - self.provenance.settings:
            yield f"Settings that hold text are left out ({listed(sorted(dropped))}): --keep-settings keeps them."
        if self._source.contents.annotations and not (self._choices.previews or self._choices.metadata):
            yield "Previews and metadata are left out: --keep-previews and --keep-metadata keep them."


def _passing(part: Part, *also: str, **given: Any) -> Part:
    return type(part)(**{name: getattr(part, name) for name in (*_PASSING[type(part)], *also)} | given)


def _checksums(part: Struct, *names: str) -> dict[str, str]:
    """A program may have put any text in these fields."""
    return {name: text for name in names if _CHECKSUM.fullmatch(text := getattr(part, name) or "")}


def _numbered(run: Run, probe: str) -> tuple[np.ndarray, np.ndarray]:
    """The ids of a probe's rows and then of its scored rows, and their samples' numbers in order of appearance."""
    ids = np.concatenate([run.sample_ids(probe), run.scored_rows(probe).sample_ids])
    return ids, group_rows(ids)[1].astype(np.int64)


def _secret(run: Run, probe: str) -> bytes:
    """Seeds a probe's shuffle. It is the same for runs on the same text, and nothing that passes gives it away."""
    known = filter(None, (run.probes[probe].fingerprint, run.labels_digest(probe)))
    return hashlib.sha256(("".join(known) or run.id).encode()).digest()


def _provenance(provenance: Provenance) -> Provenance:
    versions = {name: re.match(r"\d+(\.\d+)*", provenance.versions.get(name, "")) for name in _LIBRARIES}
    return _passing(
        provenance,
        **_checksums(provenance, "signature", "initial_fingerprint"),
        **_without_text({"source": provenance.source, "weights": provenance.weights}, _OWN_WORDS),
        # Where Penult saw the model, this is the name of its class.
        model=provenance.model if provenance.source in ("recorder", "replay") else None,
        preprocessing=_without_text(provenance.preprocessing, _OWN_WORDS),
        capture=_without_text(provenance.capture, _OWN_WORDS),
        settings=_without_text(provenance.settings),
        versions={name: found[0] for name, found in versions.items() if found},
    )


def _without_text(values: Mapping[str, Setting], but: re.Pattern[str] | None = None) -> dict[str, Any]:
    def passes(value: object) -> bool:
        if isinstance(value, list):
            return all(map(passes, value))
        return not isinstance(value, str) or bool(but and but.fullmatch(value))

    return {name: value for name, value in values.items() if passes(value)}


def _checkpoint_names(paths: list[str], keep_words: bool) -> dict[str, str]:
    """Without the folder that they share, and with `*` for any unusual word, so that a name still finds its file."""

    def masked(word: re.Match[str]) -> str:
        return word[0] if keep_words or _CHECKPOINT_WORDS.fullmatch(word[0]) else "*"

    return {
        path: re.sub(r"\*([ _.-]?\*)+", "*", re.sub(r"[^\x00-@\[-`{-~]+", masked, name))
        for path, name in zip(paths, without_shared_folder(paths), strict=True)
    }
