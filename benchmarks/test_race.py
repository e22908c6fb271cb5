"""parloop against the plain loop and its peers, taking turns within one run."""

import random
from contextlib import ExitStack, closing
from statistics import median

import pytest
from contestant import Contestant
from interfaces import INTERFACES
from workloads import WORKLOADS

pytestmark = pytest.mark.timeout(900)


@pytest.mark.parametrize("workload", WORKLOADS)
def test_race(benchmark, races, request, workload):
    races["The race"][WORKLOADS[workload][0]] = take_turns(benchmark, request, workload)


@pytest.mark.parametrize("workload", INTERFACES)
def test_interfaces(benchmark, races, request, workload):
    races["Interfaces"][INTERFACES[workload][0]] = take_turns(benchmark, request, workload)


def take_turns(benchmark, request, workload):
    names = ["plain", "parloop", "cluster", *request.config.getoption("peers").split(",")]
    in_notebook = request.config.getoption("notebook")
    with ExitStack() as stack:
        contestants = {
            name: stack.enter_context(closing(Contestant(name, workload, in_notebook)))
            for name in names
        }
        # A first run of many seconds needs no warming up, and no second.
        times = {n: [c.warm_up_seconds] * (c.warm_up_seconds > 5) for n, c in contestants.items()}

        order = random.Random(0)

        def one_turn_each():
            # A runner finds the machine's cores and memory as the one before has left them.
            for name, contestant in order.sample(list(contestants.items()), len(names)):
                # One timed turn is enough for a runner that takes seconds and is far behind.
                best = min((min(found) for found in times.values() if found), default=0)
                if not times[name] or times[name][0] < max(1, 10 * best):
                    times[name].append(contestant.time())

        benchmark.pedantic(one_turn_each, rounds=request.config.getoption("rounds"))
    medians = {name: median(found) for name, found in times.items()}
    benchmark.extra_info.update(medians)
    return medians
