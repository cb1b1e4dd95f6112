"""What a loop keeps in its store, and how it resumes from it."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from mfbo.loop.ledger import Ledger
from mfbo.loop.questions import Questions
from mfbo.records import Evaluation, Request
from mfbo.space import Pool
from mfbo.space.region import Region
from mfbo.store.writer import Writer
from mfbo.tasks.study import Study


class Archive(Writer):
    def resume(self, setup: Study, questions: Questions) -> tuple[Ledger, list[Evaluation]]:
        """The study's own runs, and those that it was last given."""
        runs = self.load(questions.space, questions.fidelity)
        ledger = Ledger.of(questions.current, runs.requests, runs.evaluations, runs.controls)
        ledger.memory = memory_for(setup, self.notes)
        self.note(
            budget=setup.budget,
            model=_model(setup),
            memory=ledger.memory,
            noise=list(setup.noise.items()),
            stochastic=setup.stochastic,
            vectorized=setup.vectorized,
        )
        return ledger, runs.given

    def note_forbidden(self, region: Region, setup: Study, requests: Iterable[Request]) -> None:
        """A store cannot hold input constraints, so it lists the runs at the target that they rule out, by id."""
        forbidden = {}
        for request in requests if region.constraints or isinstance(setup.space, Pool) else ():
            if request.level == setup.fidelities.target and not (allowed := region.allows(request.values)).all():
                forbidden[str(request.id)] = np.flatnonzero(~allowed).tolist()
        self.note(forbidden=forbidden, constrained=bool(region.constraints))


def memory_for(setup: Study, notes: Mapping[str, Any]) -> Any:
    """The stored memory, unless the model has changed: one model's warm start means nothing to another."""
    return notes.get("memory") if notes.get("model") == _model(setup) else None


def _model(setup: Study) -> str:
    return re.sub(r" at 0x\w+", "", repr((setup.model, setup.noise)))
