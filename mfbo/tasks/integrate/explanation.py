"""Say what an integration did."""

from mfbo.tasks.integrate.analysis import Analysis
from mfbo.tasks.integrate.draws import DrawnStatistics
from mfbo.tasks.integrate.emulators import learns_from_pilot
from mfbo.tasks.integrate.quadrature import Quadrature


def explain(source: Analysis | DrawnStatistics) -> str:
    sentences = _sampling(source) if isinstance(source, Analysis) else _quadrature(source.quadrature)
    if source.failed_share:
        sentences.append(
            f"{source.failed_share:.1%} of the target's runs failed: they are filled in from their neighbours, and "
            "the interval allows for each being wrong by the whole range of the outputs."
        )
    return " ".join(sentences)


def _quadrature(quadrature: Quadrature) -> list[str]:
    why = ["The budget pays for too few runs of the target to sample it."] * (quadrature.settings.method == "auto")
    if quadrature.set_aside:
        why.append(f"{quadrature.set_aside} of the runs in data= lie where the inputs hardly go, and went unused.")
    model = quadrature.study.model or "an emulator"
    return [*why, f"The estimate is the integral of {model}, and its interval is as good as that model."]


def _sampling(analysis: Analysis) -> list[str]:
    if not analysis.usable or analysis.cut_short:
        return [f"Too little has been run for more than the plain average of {len(analysis.finest_values)} runs."]
    study, pilot, sentences = analysis.study, analysis.samples.pilot, []
    labels = [study.fidelities.label(level) for level in analysis.ladder]
    used = sorted({level for runs in analysis.runs for level in runs.levels})
    if pilot:
        sentences.append(f"A pilot sample of {pilot.count} inputs at every level planned the other runs.")
    points = "scrambled Sobol points" if analysis.sobol else "independent points"
    which = f"combines the fidelities {[labels[level] for level in used]}" if used[1:] else "is of the target alone"
    sentences.append(f"The Monte Carlo estimate {which}, on {points}.")
    if any(analysis.cross_fits):
        helped = (analysis.combination.shares.mean(axis=1) > 0.5).any()
        sentences.append("It uses emulators as control variates." if helped else "No emulator helped.")
    if analysis.earlier:
        sentences.append("An emulator of the earlier runs is their prior mean.")
    elif learns_from_pilot(study):
        sentences.append(f"{study.model} went unused, as it did not help.")
    elif study.given:
        sentences.append("The runs in data= went unused: they are no random sample, and no emulator of them helped.")
    if analysis.finest < len(labels) - 1:
        sentences.append(
            f"Levels past {labels[analysis.finest]!r} were not run; their estimated effect, {analysis.bias():.2g}, "
            "is in the interval."
        )
    return sentences
