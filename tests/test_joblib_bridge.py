import os
import time
from itertools import count, islice

import numpy as np
import pytest
from joblib import Parallel, delayed, parallel_config

import parloop


@pytest.fixture(autouse=True)
def on_parloop(backend):
    parloop.register_joblib()
    with parallel_config(backend="parloop", n_jobs=2):
        yield


@pytest.mark.parametrize("size", [0, 1, 9, 30_000])
@pytest.mark.parametrize(
    "options", [{}, {"pre_dispatch": "all"}, {"batch_size": 7}, {"verbose": 1}]
)
def test_results_come_in_order_from_other_processes(size, options):
    results = Parallel(**options)(delayed(lambda n: (n, os.getpid()))(n) for n in range(size))
    assert [n for n, _ in results] == list(range(size))
    assert os.getpid() not in {pid for _, pid in results}


def test_one_parallel_object_is_reused_after_an_error():
    with Parallel() as parallel:
        with pytest.raises(ZeroDivisionError):
            parallel(delayed(divmod)(1, n) for n in range(9))
        assert parallel(delayed(abs)(-n) for n in range(9)) == list(range(9))


def test_generators_and_timeouts():
    endless = Parallel(return_as="generator")(delayed(abs)(n) for n in count())
    assert list(islice(endless, 50)) == list(range(50))
    with pytest.warns(UserWarning, match="tasks"):
        endless.close()
    unordered = Parallel(return_as="generator_unordered")(delayed(abs)(n) for n in range(50))
    assert sorted(unordered) == list(range(50))
    with pytest.raises(ZeroDivisionError):
        list(Parallel(return_as="generator")(delayed(divmod)(1, n) for n in range(9)))
    with pytest.raises(TimeoutError):
        Parallel(timeout=0.2)(delayed(time.sleep)(n) for n in (0, 30))


def test_a_parallel_call_among_the_inputs_of_another():
    def tasks():
        for n in range(12):
            yield delayed(sum)(Parallel()(delayed(abs)(k) for k in range(n)))

    assert Parallel()(tasks()) == [sum(range(n)) for n in range(12)]


def test_a_grid_search_has_the_sequential_scores():
    from sklearn.datasets import load_iris
    from sklearn.model_selection import GridSearchCV
    from sklearn.svm import SVC

    def scores(jobs):
        search = GridSearchCV(SVC(), {"C": [0.1, 1, 10]}, n_jobs=jobs)
        return search.fit(*load_iris(return_X_y=True)).cv_results_["mean_test_score"]

    np.testing.assert_array_equal(scores(2), scores(1))
    assert parloop.last_run().finished == 15


@pytest.mark.parametrize("first", ["import joblib", "pass"])
def test_joblibs_own_workers_are_unharmed_by_a_cluster(script, first):
    output = script(f"""
        {first}
        import numpy as np, parloop
        parloop.foreach(range(3)).dopar(abs, backend="cluster")
        import joblib
        print(joblib.Parallel(2)(joblib.delayed(len)(x) for x in [np.ones(500_000)] * 3))
    """)
    assert (output, script.errors) == ("[500000, 500000, 500000]", "")
