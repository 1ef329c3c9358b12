import pytest
from known_equations import FAMILIES, attempt


@pytest.mark.parametrize("seed", range(8 * len(FAMILIES)))
def test_a_random_equation_has_its_digits(seed):
    family, error = attempt(seed)
    assert isinstance(error, float) and error <= 1, family
