import pytest
from known_models import FAMILIES, attempt


@pytest.mark.parametrize("count", [None, 3])
@pytest.mark.parametrize("seed", range(2 * len(FAMILIES)))
def test_a_random_model_has_its_digits_alone_and_in_a_sweep(seed, count):
    family, error = attempt(seed, count)
    assert isinstance(error, float) and error <= 1, family
