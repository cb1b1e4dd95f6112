"""Beyond the mean, from a model: all statistics after quadrature, and after sampling the tails that few runs reach."""

from dataclasses import replace
from functools import cached_property

from mfbo.emulator.draws import POINTS, PosteriorDraws
from mfbo.estimators.errors import Estimate
from mfbo.models.quadrature import MaternCoKriging
from mfbo.tasks.integrate.analysis import Analysis
from mfbo.tasks.integrate.quadrature import Quadrature
from mfbo.tasks.thinning import thinned_emulator


class DrawnStatistics:
    def __init__(self, quadrature: Quadrature, column: int) -> None:
        self.quadrature, self.column, self.study = quadrature, column, quadrature.study
        self.usable, self.failed_share = quadrature.modelled, quadrature.failed_share

    @cached_property
    def mean(self) -> Estimate:
        return self.quadrature.mean(self.column)

    @cached_property
    def beyond_mean(self) -> PosteriorDraws:
        quadrature = self.quadrature
        posterior = quadrature.answer.outputs[self.column]
        return PosteriorDraws(
            posterior,
            quadrature.target,
            quadrature.measure,
            self.study.rng,
            quadrature.at_target(self.column),
            self.mean.freedom,
            self.study.stochastic * posterior.noise_variance(quadrature.target),
            self.failed_share,
            # Each model in an average factorises its own covariance, and with few runs the nets' error is the lesser.
            POINTS // 4 if quadrature.averages else POINTS,
        )


def good_emulator(analysis: Analysis) -> PosteriorDraws | None:
    """A model of a sampling study's runs, if it predicts those left out well. It knows nothing of noise or failures."""
    study, seen, target = analysis.study, analysis.finest_values, analysis.study.fidelities.target
    unsuited = study.stochastic or analysis.failed_share or analysis.ladder[analysis.finest] != target
    if unsuited or not analysis.samples.can_emulate(0) or len(seen) < len(analysis.measure.space.owners) + 2:
        return None
    modelled = replace(study, model=study.model or MaternCoKriging(), space=analysis.measure.space)
    emulator = thinned_emulator(modelled, [analysis.name])
    posterior, nugget = emulator.fit.outputs[0], emulator.nuggets(target)[0]
    draws = PosteriorDraws(posterior, target, analysis.measure, study.rng, seen, len(seen) - 1, nugget)
    return draws if draws.good else None
