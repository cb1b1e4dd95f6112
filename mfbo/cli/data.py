"""The [data] of a study's file."""

from typing import Any

from mfbo.cli.inputs import READING
from mfbo.cli.tables import Table, keywords_of
from mfbo.data import Data, cells
from mfbo.data.reading import read_table
from mfbo.fidelities import Fidelities
from mfbo.space import Space


def read_data(table: Table, space: Space, fidelities: Fidelities) -> Data:
    """The inputs and levels are the study's own, unless the table says otherwise."""
    table.only(["file", *(key for key in keywords_of(Data.from_csv) if key != "path")])
    keywords: dict[str, Any] = {"inputs": list(space.names), "outputs": table.need("outputs", '["drag", "lift"]')}
    if fidelities.count > 1:
        table.need("fidelity", '"solver" (the column that names each run\'s level)')
    if "fidelity" in table and not fidelities.continuous:
        keywords["levels"] = list(fidelities.labels)
    with table.blamed():
        if fidelities.continuous:
            frame = read_table(table.file(), [table.get("fidelity")], **table.some(READING))
            settings = cells.numbers(cells.find_column(frame, table.get("fidelity"), "fidelity"))
            keywords["levels"] = sorted(set(settings.tolist()), key=fidelities.level)
        data = Data.from_csv(table.file(), **keywords | {k: v for k, v in table.entries.items() if k != "file"})
        data.evaluations(space, fidelities)
    return data
