import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest

from cragway.crag import bounds


@given(st.integers(0, 50), st.integers(1, 500), st.floats(0.01, 0.5))
def test_the_bound_is_the_exact_one_and_agrees_with_the_test(failures, rest, limit):
    trials = failures + rest
    bound = bounds.upper_bound(failures, trials, 0.05)
    exact = binomtest(failures, trials, alternative="less").proportion_ci(0.95).high
    assert bound == pytest.approx(exact)
    assert bounds.is_under(failures, trials, limit, 0.05) == (bound <= limit)


@given(st.floats(0.0001, 0.999))
def test_the_shares_add_up_to_the_level(limit):
    assert sum(bounds.shares(limit, 0.05)) == pytest.approx(0.05)


def test_no_samples_prove_nothing():
    assert not bounds.is_under(0, 0, 0.99, 0.5)
    assert bounds.trials_needed(0, 0.1, 0.05) == 29  # 0.9 ** 29 is the first power under 0.05.
    assert bounds.trials_needed(0.1, 0.1, 0.05) is None


def test_a_pass_hands_on_its_level_and_a_failure_loses_it():
    good, few = (0, 100), (0, 3)
    counts, given = [few, good, good, good, good], [0.01, 0, 0.01, 0, 0.01]
    assert bounds.certify(counts, given, 0.1) == {2: 0.01, 3: 0.01, 4: 0.02}


@pytest.mark.parametrize("wave", [0, 0.2])
def test_a_rate_over_the_limit_is_rarely_certified_although_many_are_tried(wave):
    """Every threshold is at the limit or, in waves, either side of it."""
    random, limit, size = np.random.default_rng(0), 0.2, len(bounds.CORRECT)
    rates = limit + wave * np.cos(np.arange(size) / 2) + 1e-9
    over = np.cumsum(rates) / np.arange(1, size + 1) > limit
    given, broken, naive = bounds.shares(limit, 0.05), 0, 0
    for _ in range(1000):
        trials = random.multinomial(400, np.ones(size) / size)
        counts = list(zip(random.binomial(trials, rates).cumsum(), trials.cumsum(), strict=True))
        broken += any(over[place] for place in bounds.certify(counts, given, limit))
        naive += any(over[n] and bounds.is_under(*c, limit, 0.05) for n, c in enumerate(counts))
    assert broken <= 50
    assert wave or naive > 100
