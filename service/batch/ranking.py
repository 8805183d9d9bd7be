"""Ranks the runs from what their workers sent, without opening any of them."""

from collections.abc import Mapping
from typing import Any

import msgspec
import pandas as pd

from ...analyze.curves.series import Kind
from ...analyze.ranking.comparison import Comparison, Standing, rank
from .outcome import Summary

_VERDICT_COLUMNS = ["step", "checkpoint", "state", "since", "confidence", "first_good", "last_good", "regret"]
_WHOLE_NUMBERS = ["rank", "steps", "step", "since", "first_good", "last_good"]


def comparisons(summaries: Mapping[str, Summary], objective: Kind) -> dict[str, Comparison]:
    """One for each kind of evidence, so that a run without validation data costs the others nothing."""
    groups: dict[Any, dict[str, Standing]] = {"validation": {}}
    for name, summary in summaries.items():
        if summary.ranked_on:
            groups.setdefault(summary.ranked_on, {})[name] = msgspec.msgpack.decode(summary.standing, type=Standing)
    return {using: rank(group, using=using, objective=objective) for using, group in groups.items() if group}


def ranking_table(
    summaries: Mapping[str, Summary], compared: Mapping[str, Comparison], objective: Kind
) -> pd.DataFrame:
    """A row for every run: each comparison's in its order, then those that have no verdict."""
    test = f"test_{objective}"
    places = {
        name: {"rank": row["rank"], "ranked_by": by, "score": row.get(by), test: row.get(test)}
        for comparison in compared.values()
        for by in [comparison.ranked_by]
        for name, row in comparison.ranking.to_dict("index").items()
    }
    rows = {
        name: {
            **places.get(name, {}),
            **summaries[name].verdict,
            "steps": summaries[name].steps,
            "status": summaries[name].status,
            "problem": " ".join(summaries[name].problems) or None,
        }
        for name in dict.fromkeys([*map(str, places), *summaries])
    }
    columns = ["rank", "ranked_by", "score", *_VERDICT_COLUMNS, test, "steps", "status", "problem"]
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="run"), columns, dtype=object)
    return table.astype(dict.fromkeys(_WHOLE_NUMBERS, "Int64") | dict.fromkeys(["score", "regret", test], float))
