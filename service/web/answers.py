"""What a worker process does with a query."""

import pandas as pd

from ...common.text import to_csv, to_json
from ..views.plain import Progress
from ..views.registry import all_views
from .catalogue import open_served
from .downloads import file_name
from .messages import Answer, Query


def compute(query: Query, progress: Progress) -> Answer:
    runs = [open_served(name, address) for name, address in query.runs.items()]
    view, options = all_views()[query.view], dict(query.options)
    as_csv = view.is_table and options.pop("format") == "csv"
    with runs[0].container.keeping_chunks():
        found = view.answer(runs, progress, **options)
    if as_csv:
        name = file_name(runs, query.view, *(options.get(each) for each in ("probe", "layer", "step")))
        return Answer(to_csv(pd.DataFrame(found["rows"], dtype=object)).encode(), filename=f"{name}.csv")
    return found if isinstance(found, Answer) else Answer(to_json(found))
