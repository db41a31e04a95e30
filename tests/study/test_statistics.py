import itertools

import numpy as np
import pytest

from outrider.study import statistics


def test_the_iqm_drops_a_quarter_at_each_end():
    assert statistics.interquartile_mean(np.array([1000, 3, 4, 5, 6, 2, 1, -1000])) == 3.5
    assert statistics.interquartile_mean(np.array([0, 1, 2, 3, 100])) == 2
    assert statistics.interquartile_mean(np.array([0, 3, 9])) == 4


def test_the_bootstrap_keeps_each_task_to_its_own_runs():
    """Every run of a task is alike, so only a bootstrap that mixed tasks would find any spread."""
    assert statistics.iqm([np.zeros(5), np.ones(5)]) == (0.5, 0.5, 0.5)
    mixed = statistics.iqm([np.repeat([0.0, 1.0], 5)])
    assert mixed.low < 0.2 < 0.8 < mixed.high


def test_one_run_has_no_interval():
    assert statistics.iqm([np.array([3.0])]) == (3, None, None)
    assert statistics.probability_of_improvement([np.array([3.0])], [np.arange(4.0)]) == (0.875, None, None)


def test_improvement_averages_over_tasks_and_halves_ties():
    ours, theirs = [np.array([1.0, 2]), np.array([5.0, 5, 5])], [np.array([1.0, 3]), np.array([0.0, 0])]
    assert statistics.probability_of_improvement(ours, theirs).value == pytest.approx((1.5 / 4 + 1) / 2)
    assert statistics.probability_of_improvement(theirs, ours).value == pytest.approx(1 - (1.5 / 4 + 1) / 2)


def test_intervals_match_those_from_every_possible_resample():
    x, y = np.array([0.1, 0.5, 0.6, 0.9, 1.4]), np.array([0.0, 0.55, 0.7])
    xs, ys = (np.array(list(itertools.product(scores, repeat=len(scores)))) for scores in (x, y))
    exact = np.percentile(np.sort(xs)[:, 1:4].mean(1), [2.5, 97.5])
    assert statistics.iqm([x])[1:] == pytest.approx(exact, abs=0.04)
    assert statistics.band(x[:, None])[1:3, 0] == pytest.approx(exact, abs=0.11)
    chances = (xs[:, None, :, None] > ys[None, :, None, :]).mean(axis=(2, 3))
    estimate = statistics.probability_of_improvement([x], [y])
    assert estimate[1:] == pytest.approx(np.percentile(chances, [2.5, 97.5]), abs=0.01)


def test_the_gap_pairs_each_run_with_itself():
    test = np.array([0.0, 10, 20, 30])
    assert statistics.generalisation_gap([test + 2], [test]) == (2, 2, 2)


def test_intervals_cover_the_truth_and_rarely_part_equals():
    rng = np.random.default_rng(0)
    samples = rng.normal(size=(300, 2, 2, 15))
    means = [statistics.iqm(x, 400, seed) for seed, (x, _) in enumerate(samples)]
    chances = [statistics.probability_of_improvement(x, y, 400, seed) for seed, (x, y) in enumerate(samples)]
    assert 0.89 < np.mean([low <= 0 <= high for _, low, high in means]) < 0.99
    assert 0.89 < np.mean([low <= 0.5 <= high for _, low, high in chances]) < 0.99


def test_a_band_counts_only_the_runs_that_have_come_so_far():
    nan = np.nan
    middle, low, high, runs = statistics.band(np.array([[1, 4, 7, nan], [2, 6, nan, nan], [3, nan, nan, nan]]))
    assert runs.tolist() == [3, 2, 1, 0]
    assert middle[:3].tolist() == [2, 5, 7]
    assert (low[1:3].tolist(), high[1:3].tolist()) == ([4, 7], [6, 7])
