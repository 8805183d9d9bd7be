"""Ranks the runs from what their workers sent, without opening any of them."""

from collections.abc import Mapping

import msgspec
import pandas as pd

from ...analyze.ranking.comparison import Comparison, rank
from ...analyze.ranking.standing import Standing
from .outcome import Summary

PLACE_COLUMNS = ["rank", "p_best", "group", "ranked_by", "score"]
_VERDICT_COLUMNS = ["step", "checkpoint", "state", "since", "confidence", "first_good", "last_good", "regret"]
_WHOLE_NUMBERS = ["rank", "group", "steps", "step", "since", "first_good", "last_good"]


def comparison(summaries: Mapping[str, Summary]) -> Comparison | None:
    decode = msgspec.msgpack.Decoder(Standing).decode
    standings = {name: decode(summary.standing) for name, summary in summaries.items() if summary.standing}
    return rank(standings) if standings else None


def ranking_table(summaries: Mapping[str, Summary], compared: Comparison | None, test: str) -> pd.DataFrame:
    """A row for every run: the comparison's in its order, then those that have no verdict."""
    ranked = compared.ranking.to_dict("index") if compared else {}
    rows = {
        name: {
            **(place := ranked.get(name, {})),
            "score": place.get(place.get("ranked_by")),
            **summaries[name].verdict,
            "steps": summaries[name].steps,
            "status": summaries[name].status,
            "problem": " ".join(summaries[name].problems) or None,
        }
        for name in dict.fromkeys([*map(str, ranked), *summaries])
    }
    columns = [
        *PLACE_COLUMNS,
        *_VERDICT_COLUMNS,
        test,
        "steps",
        "status",
        "problem",
        *(compared.settings if compared else ()),
    ]
    table = pd.DataFrame(list(rows.values()), pd.Index(list(rows), name="run"), columns, dtype=object)
    numbers = dict.fromkeys(["p_best", "score", "regret", test], float)
    return table.astype(dict.fromkeys(_WHOLE_NUMBERS, "Int64") | numbers)
