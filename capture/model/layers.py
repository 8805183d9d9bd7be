"""Turns `layers=` into the places where a model is tapped, and reads them during a forward pass."""

import difflib
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

from ...common.errors import InputError
from ...store import DEFAULT_LAYER, Layer
from .bare_linear import BARE_LINEAR
from .heads import HeadCall, arranged, outputs_of
from .nested import KeyPath, leaf_at
from .pooling import EACH_POSITION, Axes, Marks, rows_of
from .tracing import ModuleCall, Side, Trace, first_tensor
from .weights import plain_name

HIDDEN, OUTPUT = "hidden", "output"
_REQUEST = re.compile(r"(?P<module>.*?)(#(?P<number>\d+))?(:(?P<side>input|output))?", re.S)
_LISTED_NAMES = 40


@dataclass(frozen=True)
class Tap:
    """A place where the model's values are read, and how they become rows."""

    name: str
    module: str
    side: Side
    number: int  # which call of the module
    axes: Axes
    pooling: str | None
    reader: str | None = None  # the linear layer that reads these values
    last: bool = False
    path: KeyPath | None = None  # in what the model returns, for a tap on that

    def rows(self, tensor: torch.Tensor, marks: Marks) -> torch.Tensor:
        return rows_of(tensor, self.axes, self.pooling, marks, self.last)

    def describe(self, units: int) -> Layer:
        return Layer(self.name, units, self.last, self.module, self.side, self.reader, self.pooling)


def requested_layers(layers: str | Sequence[str] | None) -> list[str]:
    names = [DEFAULT_LAYER] if layers is None else [layers] if isinstance(layers, str) else layers
    if not isinstance(names, Iterable) or not names or not all(isinstance(name, str) for name in names):
        raise InputError(f"layers must be names of modules, as model.named_modules() gives them, not {layers!r:.80}.")
    return list(dict.fromkeys(names))


def _parse(request: str) -> tuple[str, int | None, Any]:
    match = _REQUEST.fullmatch(request)
    assert match
    return match["module"], int(match["number"]) if match["number"] else None, match["side"] or "output"


def modules_named_in(requests: Iterable[str]) -> set[str]:
    return {name for request in requests for name in (_parse(request)[0], plain_name(_parse(request)[0]))}


class TapFinder:
    """`pooling` is the rule for a layer with positions, and `marks` are those of the traced batch.

    An encoder has no head, and its default layer is the embedding that it returns.
    """

    def __init__(self, trace: Trace, head: HeadCall | None, pooling: str, marks: Marks, is_encoder: bool) -> None:
        self._is_encoder = is_encoder
        self._trace, self._head, self._pooling, self._marks = trace, head, pooling, marks
        linear = (c for c in trace.calls if c.linear and (c.name != BARE_LINEAR or (head and c is head.call)))
        self._linear_calls = [call for call in linear if arranged(call, "input", trace.samples) is not None]
        self.head_tap = None
        if head:
            tap = self._tap(DEFAULT_LAYER, head.call, "input", head.pooling)
            self.head_tap = replace(tap, reader=head.call.name, last=True)

    def taps(self, requests: list[str]) -> list[Tap]:
        found = []
        for request in requests:
            if request == HIDDEN:
                found += self._hidden()
            elif request == DEFAULT_LAYER:
                found.append(self.head_tap or self._embedding() or self._no_head())
            else:
                found.append(self._named(request))
        return list({tap.name: tap for tap in found}.values())

    def units(self, tap: Tap) -> int:
        if tap.path is not None:
            return tap.rows(leaf_at(self._trace.output, tap.path), self._marks).shape[1]
        call = next(call for call in self._trace.calls_of(tap.module) if call.number == tap.number)
        values = tap.axes.arranged(call.tensors[tap.side], self._trace.samples)
        return values[0].numel() if tap.pooling == "flatten" else values.shape[2]

    def _embedding(self) -> Tap | None:
        outputs = [output for output, _ in outputs_of(self._trace)] if self._is_encoder else []
        if not outputs:
            return None
        output = min(outputs, key=lambda each: each.path != ("pooler_output",))
        pooling = self._pooling if output.positions > 1 else None
        return Tap(OUTPUT, "", "output", 1, output.axes, pooling, path=output.path)

    def _no_head(self) -> Tap:
        raise InputError(
            "No linear layer gives this model's output, so its last hidden layer is unknown: name one with "
            f"layers= (--layer), or pass task='none' to record an encoder's output. {self._called_modules()}"
        )

    def _called_modules(self, like: str = "") -> str:
        names = list(dict.fromkeys(call.name for call in self._trace.calls if call.name))
        if len(names) <= _LISTED_NAMES:
            return f"The modules that run are: {', '.join(names) or 'none'}."
        shown = dict.fromkeys([*difflib.get_close_matches(like, names, 5), *names[-_LISTED_NAMES:]])
        return f"The {len(names)} modules that run include: {', '.join(shown)}."

    def _tap(self, name: str, call: ModuleCall, side: Side, pooling: str | None = None) -> Tap:
        tensor = call.tensors.get(side)
        axes = None if tensor is None else Axes.of(tensor, self._trace.samples, call.unit_axes[side])
        if tensor is None or axes is None:
            holds = "holds no tensor" if tensor is None else f"has shape {tuple(tensor.shape)}"
            raise InputError(
                f"The {side} of {call.name!r} {holds} for {self._trace.samples} samples, so it has no row for each: "
                "name another layer."
            )
        has_positions = axes.arranged(tensor, self._trace.samples).shape[1] > 1
        if self._pooling == EACH_POSITION and not has_positions:
            raise InputError(f"The rows of this task are positions, and {call.name!r} has none: name another layer.")
        return Tap(name, call.name, side, call.number, axes, (pooling or self._pooling) if has_positions else None)

    def _hidden(self) -> list[Tap]:
        first = next((call for call in self._trace.calls if call.linear and call.unit_axes.get("input") == -1), None)
        taps = []
        for call in self._linear_calls:
            if self._head and self.head_tap and call is self._head.call:
                taps.append(self.head_tap)
            elif call is not first and call.unit_axes["input"] == -1:
                number = f"#{call.number}" if len(self._trace.calls_of(call.name)) > 1 else ""
                tap = self._tap(f"{call.name}{number}:input", call, "input")
                taps.append(replace(tap, reader=None if tap.pooling == "flatten" else call.name))
        return taps or [self._no_head()]

    def _named(self, request: str) -> Tap:
        name, number, side = _parse(request)
        calls = self._trace.calls_of(name) or self._trace.calls_of(plain_name(name))
        if not calls or not name:
            problem = "is never called" if name and name in self._trace.modules else "is not in the model"
            raise InputError(f"Layer {name!r} {problem}. {self._called_modules(name)}")
        taps = [self._with_reader(self._tap(request, call, side), call) for call in calls]
        chosen = [tap for tap in taps if (tap.number == number if number is not None else len(taps) == 1 or tap.last)]
        if not chosen:
            raise InputError(
                f"Layer {name!r} is called {len(calls)} times in a forward pass: say which call to record, "
                f"from '{name}#1' to '{name}#{len(calls)}'."
            )
        return chosen[-1]

    def _with_reader(self, tap: Tap, call: ModuleCall) -> Tap:
        """A linear layer reads the tap if it was given the same values."""
        values = tap.axes.arranged(call.tensors[tap.side], self._trace.samples)
        rows = tap.rows(call.tensors[tap.side], self._marks)
        later = self._trace.calls[self._trace.calls.index(call) + (tap.side == "output") :]
        for reader in sorted(self._linear_calls, key=lambda each: not self._head or each is not self._head.call):
            given = arranged(reader, "input", self._trace.samples)
            if reader in later and given is not None and given.shape[1:] in (values.shape[1:], (1, rows.shape[1])):
                same = (values, given) if given.shape == values.shape else (rows, given[:, 0])
                rounding = 8 * torch.finfo(given.dtype).eps
                if tap.pooling != "flatten" and torch.allclose(same[0].float(), same[1].float(), rounding, 1e-7):
                    last = bool(self._head and reader is self._head.call)
                    pooling = self._head.pooling if last and self._head and self._head.pooling else tap.pooling
                    return replace(tap, reader=reader.name, last=last, pooling=pooling)
        return tap


class Watcher(ExitStack):
    """Hooks for one forward pass. They copy each tap's rows before a later operation can overwrite them in place."""

    def __init__(self, modules: Mapping[str, nn.Module], taps: Sequence[Tap], marks: Marks) -> None:
        super().__init__()
        self._taps, self._marks = taps, marks
        self._calls = dict.fromkeys(taps, 0)
        self._rows: dict[str, torch.Tensor] = {}
        self.precision = torch.float64  # the coarsest that a tapped layer computed in
        for tap in self._taps:
            if tap.path is None:
                self._hook(modules[tap.module], tap)

    def _hook(self, module: nn.Module, tap: Tap) -> None:
        if tap.side == "input":
            hook = module.register_forward_pre_hook(lambda _, a, k: self._see(tap, (*a, k)), with_kwargs=True)
        else:
            hook = module.register_forward_hook(lambda _, args, output: self._see(tap, output))
        self.enter_context(hook)

    def _see(self, tap: Tap, value: Any) -> None:
        self._calls[tap] += 1
        if self._calls[tap] != tap.number or (tensor := first_tensor(value, self._marks.real)) is None:
            return
        kind = tensor.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else tensor.dtype
        if dtype.is_floating_point:
            self.precision = max(self.precision, dtype, key=lambda each: torch.finfo(each).eps)
        self._rows[tap.name] = tap.rows(tensor, self._marks)

    def rows(self, returned: Any) -> dict[str, torch.Tensor]:
        for tap in self._taps:
            if tap.path is not None:
                self._see(tap, leaf_at(returned, tap.path))
            if tap.name not in self._rows:
                raise InputError(f"Layer {tap.module!r} runs for some batches only: name one that always runs.")
        return self._rows
