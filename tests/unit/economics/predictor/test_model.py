import random
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_info, threadpool_limits

from hpcstack.economics.predictor import Query, fit
from hpcstack.economics.predictor.points import MAX_FITTED, Axes, distinct_points, select_diverse_points
from hpcstack.errors import HpcstackError
from tests.support.predictor.apps import grid, run_of, runs_of, solver

TARGET = Query("slow", 4, 16, 3e7)


def seconds(runs, query=TARGET):
    return fit(runs).predict([query]).seconds[0]


@pytest.mark.parametrize(("overhead", "exponent"), [(0.5, 1), (20, 1), (0.5, 1.5), (0.5, 2)])
def test_a_run_twenty_times_larger_is_foreseen(overhead, exponent):
    time = partial(solver, overhead=overhead, exponent=exponent)
    found = fit(runs_of(grid(), time)).predict([TARGET])
    assert found.seconds[0] == pytest.approx(time(TARGET), rel=0.15)
    assert found.low[0] < time(TARGET) < found.high[0]
    assert (found.size_reach[0], found.nodes_reach[0]) == (18.75, 1)


def test_a_fit_takes_one_thread_and_gives_the_others_back(monkeypatch):
    def threads():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    during, cholesky = [], np.linalg.cholesky
    monkeypatch.setattr(np.linalg, "cholesky", lambda matrix: during.append(threads()) or cholesky(matrix))
    with threadpool_limits(2, "blas"):
        fit(runs_of(grid()))
        assert (during[0], threads()) == ({1}, {2})


def test_the_order_of_the_runs_does_not_matter():
    runs = runs_of(grid(("slow", "fast")) * 2)
    assert seconds(random.Random(1).sample(runs, len(runs))) == seconds(runs)


@pytest.mark.parametrize("unit", [1e-9, 1e12])
def test_the_unit_of_size_does_not_matter(unit):
    runs = runs_of(grid())
    scaled = [run.model_copy(update={"size": run.size * unit}) for run in runs]
    assert seconds(scaled, TARGET._replace(size=TARGET.size * unit)) == pytest.approx(seconds(runs), rel=1e-4)


def test_the_names_of_the_app_and_the_types_do_not_matter():
    runs = runs_of(grid(("slow", "fast")))
    renamed = [
        run.model_copy(update={"app": "npb-cg", "instance_type": run.instance_type[1:]}) for run in runs
    ]
    assert seconds(renamed, TARGET._replace(instance_type="low")) == pytest.approx(seconds(runs), rel=1e-4)


@pytest.mark.parametrize("factor", [0.1, 3, 100])
@pytest.mark.parametrize("place", [0, 7, 17])
def test_one_wild_run_is_named_and_hardly_moves_the_answer(place, factor):
    runs = runs_of(grid(("slow", "fast")))
    clean = seconds(runs)
    runs[place] = runs[place].model_copy(update={"seconds": runs[place].seconds * factor})
    model = fit(runs)
    assert model.predict([TARGET]).seconds[0] == pytest.approx(clean, rel=0.06)
    assert model.outliers == [runs[place]]


def test_a_small_problem_slows_on_more_nodes_while_a_large_one_speeds_up():
    def time(query):
        return query.size / query.nodes + 4 * (query.nodes - 1)

    model = fit(runs_of(grid(sizes=(3, 30, 300), per_node=1), time))
    small, large = (model.predict([Query("slow", n, n, size) for n in (1, 8)]) for size in (3, 300))
    assert small.seconds[1] > 5 * small.seconds[0]
    assert large.seconds[1] < large.seconds[0] / 3
    assert small.communication[1] > 0.8 > large.communication[1]


@pytest.mark.parametrize("speed", [2, 10])
def test_one_run_on_a_type_borrows_the_scaling_of_the_others(speed):
    def time(query):
        return 100 * query.size / 1e6 / query.ranks / (speed if query.instance_type == "new" else 1)

    model = fit(runs_of([*grid(), Query("new", 1, 4, 1.6e6)], time))
    target = TARGET._replace(instance_type="new")
    assert model.predict([target]).seconds[0] == pytest.approx(time(target), rel=0.25)
    assert model.speeds["new"] / model.speeds["slow"] == pytest.approx(speed, rel=0.25)


def test_a_type_without_runs_follows_its_given_speed_with_a_wider_interval():
    model = fit(runs_of(grid(("slow", "fast"))))
    like = TARGET._replace(instance_type="new", speed=model.speeds["slow"], speed_sd=0.2)
    found = model.predict([TARGET, like, like._replace(speed=like.speed * 2), like._replace(speed_sd=0.5)])
    assert found.seconds[1:3] / found.seconds[0] == pytest.approx([1, 0.5], rel=0.06)
    width = found.high / found.low
    assert width[0] < width[1] < width[3]
    assert found.measured.tolist() == [True, False, False, False]


def test_fabrics_are_told_apart():
    def time(query):
        return solver(query) + (query.nodes - 1) * {"tcp": 4, "efa": 0.4}[query.fabric]

    model = fit(runs_of([q._replace(fabric=f) for q in grid() for f in ("tcp", "efa")], time))
    asked = [Query("slow", 4, 16, 8e5, fabric) for fabric in ("tcp", "efa")]
    assert model.predict(asked).seconds == pytest.approx(list(map(time, asked)), rel=0.15)


def test_threads_count_as_cores():
    hybrid = TARGET._replace(ranks=4, threads=4)
    assert seconds(runs_of(grid()), hybrid) == pytest.approx(solver(TARGET), rel=0.1)


def test_the_interval_widens_with_the_reach():
    found = fit(runs_of(grid())).predict([TARGET._replace(size=size) for size in (1e6, 1e7, 1e9)])
    assert (np.diff(found.high / found.low) > 0).all()


def test_a_slowdown_under_weak_scaling_may_end_where_the_runs_do():
    slowness = {1: 1, 2: 1.3, 4: 1.8}
    queries = [Query("slow", n, 32 * n, n * load) for n in slowness for load in (5000, 7000, 9000)]
    model = fit(runs_of(queries, lambda query: query.size / query.nodes / 200 * slowness[query.nodes]))
    found = model.predict([Query("slow", 16, 512, 16 * 7000)])
    assert (
        found.low[0] <= model.predict([Query("slow", 4, 128, 4 * 7000)]).seconds[0] * 1.15 < found.seconds[0]
    )


def test_failed_runs_teach_nothing():
    runs, failed = runs_of(grid()), [run_of(TARGET, 1, outcome="failed")]
    assert seconds(runs + failed) == seconds(runs)
    with pytest.raises(HpcstackError, match="No run of solver has completed"):
        fit(failed)


def test_thinning_many_runs_keeps_every_type_and_both_ends():
    sizes = np.geomspace(1e4, 1e8, 400).tolist()
    queries = [*grid(sizes=sizes), Query("fast", 2, 8, 1e6)]
    points, _ = distinct_points(Axes(queries).columns(queries))
    kept = points.take(select_diverse_points(points))
    assert len(kept.size) == MAX_FITTED
    assert set(kept.machine) == {0, 1}
    assert np.ptp(kept.size) == np.ptp(points.size)


def powers(low, high):
    return st.floats(low, high).map(lambda power: 10**power)


QUERIES = st.builds(
    lambda name, nodes, per_node, size: Query(name, nodes, nodes * per_node, size),
    *(st.sampled_from("abc"), st.integers(1, 10_000), st.integers(1, 256), powers(-30, 30)),
)


@settings(max_examples=40)
@given(st.lists(st.builds(run_of, QUERIES, powers(-6, 9)), min_size=1, max_size=6), QUERIES)
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_any_runs_give_a_finite_and_ordered_interval(runs, query):
    found = fit(runs).predict([query])
    assert 0 < found.low[0] <= found.seconds[0] <= found.high[0] < np.inf
