"""Results that skip the garbage collector's young generations, and what must not follow from it."""

import gc
import sys

import pytest

from parloop import foreach

pytestmark = pytest.mark.skipif(
    not all(gc.get_threshold()) or "free-threading" in sys.version,
    reason="this collector has no three generations",
)


def record(n):
    return {"n": n, "tags": [n % 7]}


def test_many_records_arrive_in_the_oldest_generation(backend):
    examined = set()

    def note(phase, details):
        if phase == "start" and details["generation"] < 2:
            examined.update(id(part) for part in gc.get_objects(0) if type(part) is dict)

    gc.callbacks.append(note)
    try:
        records = foreach(range(200_000)).dopar(record)
    finally:
        gc.callbacks.remove(note)
    assert records == list(map(record, range(200_000)))
    assert len(examined.intersection(map(id, records))) < len(records) / 4
    assert gc.isenabled()
    assert gc.get_freeze_count() == 0


@pytest.mark.parametrize("allocator", ["default", "malloc"])
def test_dropped_results_with_cycles_do_not_pile_up(script, allocator):
    output = script(
        """
        import gc
        from parloop import foreach
        class Tree:
            def __init__(self, n): self.children = [self, n]
        most = 0
        for _ in range(12):
            foreach(range(60_000)).dopar(Tree)
            most = max(most, sum(type(part) is Tree for part in gc.get_objects()))
        print(most)
        """,
        env={"PYTHONMALLOC": allocator},
    )
    assert int(output) <= 3 * 60_000


def test_an_iterators_garbage_is_still_collected(script):
    output = script(
        """
        import gc
        from parloop import foreach
        class Scrap:
            def __init__(self): self.itself = self
        def numbers():
            for n in range(200_000):
                Scrap()
                yield n
        foreach(numbers()).dopar(lambda n: [[n]])
        print(sum(type(part) is Scrap for part in gc.get_objects()))
        """
    )
    assert int(output) < 5000


def test_the_programs_own_settings_of_the_collector_are_kept(script):
    output = script(
        """
        import gc
        from parloop import foreach
        def run(): foreach(range(100_000)).dopar(lambda n: [[n]])
        frozen = []
        gc.freeze()
        run()
        print(any(part is frozen for part in gc.get_objects()))
        gc.unfreeze()
        gc.disable()
        before = gc.get_stats()
        run()
        print(gc.isenabled(), gc.get_stats() == before)
        """
    )
    assert output.split() == ["False", "False", "True"]
