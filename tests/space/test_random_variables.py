import pytest
from scipy import stats

from mfbo.space import as_space


@pytest.mark.parametrize(
    ("newer", "frozen"),
    [
        (stats.Normal(mu=15, sigma=3), stats.norm(15.0, 3.0)),
        (stats.Normal(), stats.norm(0, 1)),
        (stats.Uniform(a=2, b=5), stats.uniform(2, 3)),
    ],
)
def test_a_random_variable_is_the_input_that_its_frozen_form_is(newer, frozen):
    assert as_space([newer]).describe() == as_space([frozen]).describe()


def test_others_and_arrays_are_refused():
    with pytest.raises(TypeError, match="frozen distribution"):
        as_space([stats.exp(stats.Normal(mu=0, sigma=0.5))])
    with pytest.raises(ValueError, match="array of distributions"):
        as_space([stats.Normal(mu=[0, 1], sigma=1)])
