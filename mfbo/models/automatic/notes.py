"""Which model won and whether each cheap level helped, in sentences."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from mfbo.fidelities import Fidelities
from mfbo.models.base import State
from mfbo.models.chain.forms import Form

MODELS = {
    "alone": "the target level alone",
    "warped": "the target level alone, on a logarithmic scale",
    "similar": "the target level alone, with the kernel of {}",
    "displaced": "co-kriging on {}, with its inputs shifted and stretched",
    "warped-displaced": "co-kriging on {}, with its inputs shifted and stretched, on a logarithmic scale",
    "additive": "{} plus a correction",
    "linear": "co-kriging on {}",
    "quadratic": "a quadratic function, with varying coefficients, of {}",
    "nonlinear": "a non-linear function (NARGP) of {}",
}
#: A log Bayes factor above this, about 7 to 1, is called help.
CLEAR = 2.0


def _weights(state: State, fidelities: Fidelities) -> list[tuple[str, float]]:
    """Each model's share of the target's posterior, the largest first."""
    shares: dict[str, float] = defaultdict(float)
    for kernel, _ in state.get("components", ()):
        shares[f"co-kriging over the range of fidelities, with the {kernel} kernel"] += 1 / len(state["components"])
    if state.get("links") and not state["links"][-1]:
        shares[MODELS["alone"]] = 1.0
    for link in state.get("links", [[]])[-1]:
        form = Form.named(link["form"])
        parents = " and ".join(f"level {fidelities.label(parent)!r}" for parent in form.parents)
        shares[MODELS[form.kind].format(parents)] += sum(weight for _, weight in link["members"])
    return sorted(shares.items(), key=lambda pair: -pair[1])


def help_given(evidence: Sequence[dict[str, float]], cheap: int, level: int = -1) -> float:
    """The log Bayes factor by which `cheap` helps `level`: directly, or at the weakest step of a path."""
    forms = {Form.named(name): value for name, value in evidence[level].items() if not name.startswith("similar")}

    def gain(parent: int) -> float:
        """Of the best form with this parent over the best that has the same other parents."""
        best = {
            parents: max(v for f, v in forms.items() if f.parents == parents) for parents in {f.parents for f in forms}
        }
        gains = [value - best[parents[:-1]] for parents, value in best.items() if parents[-1:] == (parent,)]
        return max(gains, default=-np.inf)

    between = range(cheap + 1, level % len(evidence))
    return max([gain(cheap), *(min(gain(step), help_given(evidence, cheap, step)) for step in between)])


def _share_using(state: State, cheap: int) -> float:
    links = [link for link in state["links"][-1] if cheap in Form.named(link["form"]).parents]
    return sum(weight for link in links for _, weight in link["members"])


def _verdict(factor: float, share: float) -> str:
    if factor == -np.inf:
        return "was not used"
    verdict = "helped" if factor > CLEAR else "may have helped" if factor > 0 else "did not help"
    kept = "; it keeps weight because the runs do not rule it out" if factor <= 0 and share > 0.2 else ""
    return f"{verdict} (log Bayes factor {factor:.1f}){kept}"


def describe(states: Sequence[State], fidelities: Fidelities) -> tuple[str, ...]:
    """From each output's state."""
    weights = [_weights(state, fidelities) for state in states]
    if len(states) == 1:
        (winner, share), *rest = weights[0]
        others = "".join(f"; {name}, {weight:.0%}" for name, weight in rest if weight >= 0.05)
        notes = [f"Best model: {winner}, with {share:.0%} of the weight{others}."]
    else:
        winners = Counter(own[0][0] for own in weights).most_common()
        notes = [
            f"Best model: {'; '.join(f'{name}, for {count} of {len(states)} outputs' for name, count in winners)}."
        ]
    for level in range(0 if fidelities.continuous else fidelities.count - 1):
        factors = [help_given(state["record"], level) for state in states]
        if len(states) > 1:
            verdict = f"helped for {sum(factor > CLEAR for factor in factors)} of {len(states)} outputs"
        else:
            verdict = _verdict(factors[0], _share_using(states[0], level))
        notes.append(f"Level {fidelities.label(level)!r} {verdict}.")
    if count := sum("knees" in state for state in states):
        subject = "The output keeps" if len(states) == 1 else f"Each of {count} outputs keeps"
        notes.append(f"{subject} one sign over decades, so its predictions keep that sign too.")
    for level, own in states[0].get("sparse", ()):
        label, count = fidelities.label(level), len(own["inducing_levels"])
        notes.append(f"Sparse model: level {label!r} is summarised by {count:,} inducing points.")
    return tuple(notes)
