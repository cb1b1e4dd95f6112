import numpy as np

from mfbo.acquisition.search import explore
from mfbo.space import Real, Space
from mfbo.space.region import Region

REGION = Region(Space({f"x{j}": Real(0, 1) for j in range(8)}, named=False))


def bowls(values):
    return -np.column_stack([(values - centre) ** 2 @ np.geomspace(1, 30, 8) for centre in (0.3, 0.6)])


def explored(score, **options):
    return explore(score, REGION, np.empty((0, 8)), np.random.default_rng(0), **options)


def test_every_candidate_has_its_own_scores_and_each_level_is_climbed():
    values, scores = explored(bowls)
    np.testing.assert_allclose(scores, bowls(values))
    assert (scores.max(axis=0) > -0.02).all()


def test_a_climb_ends_once_its_gains_are_slight():
    calls = []

    def shallow(values):
        calls[-1] += 1
        return bowls(values) / 100

    for slight in (0.0, 0.05):
        calls.append(0)
        assert explored(shallow, slight=slight)[1].max() > -0.05
    assert calls[1] < calls[0] - 4
