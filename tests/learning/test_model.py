"""`MemoryModel`, on seeded jobs that climb a real ladder."""

import math
import pickle
import random

import pytest

from lsst.ctrl.bps.htcondor import BadInputError
from lsst.ctrl.bps.htcondor.analysis import MemoryModel

pytestmark = pytest.mark.any_version

LIMIT = 491520
SEEDS = range(5)


def run(model, peaks, seconds=lambda peak: 600):
    """Run jobs one after the other on a ladder that doubles, and return how many were killed."""
    killed = 0
    for peak in peaks:
        request = model.request()
        killed += peak > request
        while peak > request:
            model.observe(request, seconds(peak) / 2, True)
            request *= 2
        model.observe(peak, seconds(peak), False)
    return killed


def near(size, count, seed=0):
    rng = random.Random(seed)
    return [round(size * rng.uniform(0.9, 1)) for _ in range(count)]


def after(peaks, request=32768, multiplier=2, limit=LIMIT, **options):
    model = MemoryModel(request, multiplier, limit)
    run(model, peaks, **options)
    return model


@pytest.mark.parametrize("peak", [10, 100_000])
def test_too_few_jobs_change_nothing(peak):
    model = MemoryModel(4096, 2, LIMIT)
    for _ in range(3):
        run(model, [peak])  # However many tries each of them takes.
        assert (model.request(), model.has_enough_data) == (4096, False)
    run(model, [peak])
    assert model.has_enough_data
    assert model.request() != 4096
    assert model.request() > peak


@pytest.mark.parametrize("request_", [250, 32768])
def test_the_margin_shrinks_as_jobs_agree(request_):
    few, some, many = (after([1000] * count, request_).request() for count in (5, 50, 500))
    assert 2500 > few > some > many >= 1000
    assert few > 1200
    assert many < 1050


def test_a_request_that_was_always_enough_is_not_raised():
    assert after(near(4000, 5), request=4096).request() == 4096


def test_kills_alone_raise_the_request():
    model = MemoryModel(1000, 2, LIMIT)
    for _ in range(10):
        model.observe(1000, 0, True)
    assert 1400 < model.request() <= 4000


def test_kills_outweigh_earlier_successes():
    model = after(near(1000, 2000))
    killed_at = model.request()
    for _ in range(30):
        model.observe(killed_at, 1, True)
    assert model.request() > 1.4 * killed_at


def test_a_job_that_climbs_counts_once():
    climbed, plain = after([1000] * 200), after([1000] * 200)
    for _ in range(3):
        for request in (1100, 2200, 4400):
            climbed.observe(request, 300, True)
        for model in (climbed, plain):
            model.observe(5000, 600, False)
            run(model, [1000] * 100)
    assert climbed.request() == pytest.approx(plain.request(), rel=0.02)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("share", "is_covered"), [(0.01, False), (0.5, True)])
def test_large_jobs_are_left_to_the_ladder_only_if_they_are_rare(seed, share, is_covered):
    rng = random.Random(seed)
    peaks = [8 * peak if rng.random() < share else peak for peak in near(2000, 600, seed)]
    assert after(peaks).request() == pytest.approx(16000 if is_covered else 2000, rel=0.15)


def test_long_jobs_count_for_more():
    peaks = ([2000] * 49 + [8000]) * 10
    assert after(peaks).request() < 2500
    assert after(peaks, seconds=lambda peak: 60 if peak == 2000 else 6000).request() >= 8000


def test_a_kill_is_charged_for_its_core():
    """The same risk is worth taking to save 40 GiB, and not to save 40 MiB."""
    shares = ([1] * 19 + [2]) * 20
    assert after([40 * share for share in shares]).request() >= 80
    assert after([40960 * share for share in shares], request=131072).request() < 45000


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("old", "new"), [(1000, 3000), (3000, 1000)])
def test_a_jump_is_followed(seed, old, new):
    model = after(near(old, 3000, seed))
    assert run(model, near(new, 150, seed)) < 25
    assert 0.98 * new < model.request() < 1.15 * new


@pytest.mark.parametrize("seed", SEEDS)
def test_steady_growth_is_foreseen(seed):
    rng = random.Random(seed)
    peaks = sorted(round(rng.lognormvariate(8, 0.5)) for _ in range(500))
    model = MemoryModel(4096, 2, LIMIT)
    assert run(model, peaks[:450]) < 10  # Each of these is larger than all before it.
    assert model.request() < 1.5 * peaks[450]


@pytest.mark.parametrize("seed", SEEDS)
def test_chance_is_not_taken_for_a_drift(seed):
    rng = random.Random(seed)
    model = after([round(rng.lognormvariate(7, 0.3)) for _ in range(500)])
    requests = []
    for _ in range(2000):
        run(model, [round(rng.lognormvariate(7, 0.3))])
        requests.append(model.request())
    requests.sort()
    assert requests[-100] < 1.25 * requests[100]


@pytest.mark.parametrize("multiplier", [None, 1])
def test_without_a_ladder_the_request_only_rises(multiplier):
    assert after(near(100, 200), 4096, multiplier).request() == 4096
    assert after(near(6000, 200), 4096, multiplier).request() >= 6000


@pytest.mark.parametrize("seed", range(40))
def test_any_input_gives_the_same_request_within_the_limit(seed):
    rng = random.Random(seed)
    limit = rng.choice([1, 100, 4096, LIMIT, 10**12])
    settings = (rng.choice([1, 128, 4096, 10**7]), rng.choice([None, 1, 1.0001, 1.5, 2, 1e300]), limit)
    asked, left_alone = MemoryModel(*settings), MemoryModel(*settings)
    sizes = rng.sample([0, 1e-9, 1, 100, 101, 4096, 10**6, 1e300], 3)
    for _ in range(120):
        observation = rng.choice(sizes), rng.choice([0, 0.01, 60, 1e9]), rng.random() < 0.3
        asked.observe(*observation)
        left_alone.observe(*observation)
        assert type(asked.request()) is int
        assert 1 <= asked.request() <= limit
    assert asked.request() == left_alone.request()


def test_a_peak_of_zero_was_not_measured():
    model = MemoryModel(4096, 2, LIMIT)
    for _ in range(100):
        model.observe(0, 600, False)
    assert model.request() == 4096


@pytest.mark.parametrize("bad", [-1, math.nan, math.inf, "2"])
def test_bad_values_are_named(bad):
    for name in ("request", "multiplier", "limit"):
        with pytest.raises(BadInputError, match=f"{name} must be a number of at least 1, and not {bad!r}"):
            MemoryModel(**{"request": 1, "multiplier": 2, "limit": 4, name: bad})
    for name in ("memory", "seconds"):
        with pytest.raises(BadInputError, match=f"{name} must be a number of at least 0, and not {bad!r}"):
            MemoryModel(1, 2, 4).observe(**{"memory": 1, "seconds": 1, "killed": False, name: bad})


@pytest.mark.parametrize("share_killed", [0, 1])
def test_its_size_is_bounded(share_killed):
    rng = random.Random(0)
    model = MemoryModel(4096, 2, LIMIT)
    for _ in range(20_000):
        model.observe(rng.uniform(500, 900), 60, rng.random() < share_killed)
    assert len(pickle.dumps(model)) < 100_000
