"""The privacy rule: what of a run may leave in a copy, a report, a download or a batch's results.

It lists what may pass. A record or a field that is not listed here stays private.
"""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
from msgspec import Struct

from ...common.wording import listed
from ..backends.container import Address
from ..format.schema import (
    Activations,
    AnyRecord,
    Closed,
    Header,
    Layer,
    Probe,
    Provenance,
    Rewind,
    Scalars,
    Setting,
    Step,
    StepInfo,
    StoredHead,
)
from ..run import Run, open_run
from ..tasks import is_text
from .scrubbing import opaque_ids, without_shared_folder
from .views import RunView, with_arrays

Part = TypeVar("Part", bound=Struct)

# The fields that pass as they are. `SharedRun` adds those that pass in part, or on request.
_PASSING: dict[type[Struct], tuple[str, ...]] = {
    Header: ("step_unit", "compressed"),
    Provenance: ("parameters",),
    Probe: ("name", "role", "rows", "role_assumed", "loss"),
    Layer: ("name", "units", "last", "module", "side", "reader", "pooling"),
    Step: ("step",),
    StepInfo: ("epoch", "updates"),
    Activations: ("probe", "layer", "array", "finite"),
    StoredHead: ("layer", "weight", "bias"),
    Scalars: ("origin", "values", "roles"),
    Rewind: ("to",),
    Closed: (),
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
    text: bool = False  # for rows that are tokens: their labels, order and samples, and the heads
    heads: bool = False  # the heads, even where rows are tokens


def shared_view(
    run: Run | Address,
    *,
    name: str | None = None,
    keep_ids: bool = False,
    keep_settings: bool = False,
    keep_text: bool = False,
) -> "SharedRun":
    """The run as others may see it. Nothing is copied, and every analysis takes it as it takes a run.

    Args:
        run: A run or its address.
        name: What notes and errors call it, in place of its address. By default its file name.
        keep_ids: Keep the real sample ids, in place of numbers from 0.
        keep_settings: Keep free text in the provenance, and the names of checkpoints and logs.
        keep_text: Keep what spells the text where rows are tokens: labels, row order, positions and heads.

    Example:
        >>> embed(shared_view("run.zarr"), "pca").save("for-review.csv")  # doctest: +SKIP
    """
    run = open_run(run)
    return SharedRun(run, name or run.name, Disclosure(keep_ids, keep_settings, keep_text))


class SharedRun(RunView):
    """Made by `shared_view`."""

    _choices: Disclosure

    @property
    def for_totals(self) -> "SharedRun":
        """The same with its tokens in place, for results that say nothing of single rows: a verdict, metrics."""
        if not self.hidden_texts:
            return self
        view = SharedRun(self._source, self._name, replace(self._choices, text=True))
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
        self._show_records(self._records())

    def _records(self) -> Iterator[AnyRecord]:
        source, asked = self._source, self._choices
        for record in source.contents.records:
            match record:
                case Header():
                    provenance = record.provenance if asked.settings else _provenance(record.provenance)
                    yield _passing(record, id="", provenance=provenance)  # the id may seed a shuffle
                case Probe():
                    yield self._probe(source.probes[record.name])
                case Step():
                    yield self._step(record)
                case Scalars():
                    yield _passing(record, source=record.source if asked.settings else None)
                case _ if type(record) in _PASSING:
                    yield _passing(record)

    def _probe(self, probe: Probe) -> Probe:
        ids = probe.sample_ids
        if probe.name in self._orders:
            # Copies whose rows were shuffled alike still know each other, and the secret cannot be had from it.
            fingerprint = hashlib.sha256(self._secrets[probe.name]).hexdigest()[:32]
            ids = self._with_rows(ids, self._orders[probe.name]) if ids and self._choices.ids else None
            return _passing(probe, fingerprint=fingerprint, sample_ids=ids)
        if ids and not self._choices.ids:
            ids = self._with_values(ids, opaque_ids(self._source.sample_ids(probe.name)))
        kept = ("task", "labels", "class_names", "positions")
        return _passing(probe, *kept, sample_ids=ids, **_checksums(probe, "fingerprint"))

    def _step(self, step: Step) -> Step:
        checkpoint = self._checkpoints.get(step.info.checkpoint or "")
        info = _passing(step.info, checkpoint=checkpoint, **_checksums(step.info, "fingerprint", "checkpoint_digest"))
        activations = tuple(self._in_order(_passing(entry), entry.probe) for entry in step.activations)
        # A head turns a token's activations back into the token.
        heads = tuple(
            StoredHead(head.layer, absent_because="the heads were left out, as they would give the text away")
            if self.hidden_texts and not self._choices.heads
            else _passing(head)
            for head in step.heads
        )
        return _passing(step, info=info, activations=activations, heads=heads)

    def _in_order(self, part: Part, probe: str) -> Part:
        order = self._orders.get(probe)
        return part if order is None else with_arrays(part, lambda array: self._with_rows(array, order))

    def left_out(self) -> Iterator[str]:
        """Sentences on what the receiver may miss."""
        if self.hidden_texts:
            heads = "" if self._choices.heads else ", and the heads are left out"
            yield (
                f"The rows of {listed(self.hidden_texts)} are tokens, so they are shuffled and have no labels{heads}: "
                "--labels keeps all that, and with it the text."
            )
        if dropped := self._source.provenance.settings.keys() - self.provenance.settings:
            yield f"Settings that hold text are left out ({listed(sorted(dropped))}): --keep-settings keeps them."


def _passing(part: Part, *also: str, **given: Any) -> Part:
    return type(part)(**{name: getattr(part, name) for name in (*_PASSING[type(part)], *also)} | given)


def _checksums(part: Struct, *names: str) -> dict[str, str]:
    """A program may have put any text in these fields."""
    return {name: text for name in names if _CHECKSUM.fullmatch(text := getattr(part, name) or "")}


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
