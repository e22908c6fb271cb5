"""The values of `.setup` in one worker, and the generators that making them has seeded.

Every worker would seed those alike, so each iteration gets its own stream from them.
"""

from collections.abc import Callable
from contextlib import ExitStack
from itertools import filterfalse
from typing import Any

from parloop.transport.capture import Capture
from parloop.transport.generators import (
    generators_in,
    global_generator_module,
    is_generator,
    process_wide_generators,
)
from parloop.workers.generator_kinds import control_of, source_of
from parloop.workers.random_streams import RandomStreams, states_of


class Setup:
    """It may be entered again, as for each chunk. Then only context managers are made anew."""

    def __init__(self, factories: dict[str, Callable[[], Any]], body: Any) -> None:
        self._factories = factories
        self._body = body
        self._values: dict[str, Any] = {}
        self._keys: dict[int, tuple[Any, bytes]] = {}  # each generator with its key, by address
        self._reseeded: list[Any] = []
        names = Capture(factories.items()).names if factories else ()
        self._may_seed = any("seed" in name for name in names)

    def enter(self, exits: ExitStack) -> list[Any]:
        before = states_of(process_wide_generators()) if self._may_seed else {}
        values = [self._enter(name, exits) for name in self._factories]
        if self._may_seed:
            after = states_of(process_wide_generators())
            self._reseeded = self._reseeded or [g for g in after if after[g] != before.get(g)]
        return values

    def streams(
        self, values: list[Any], others: RandomStreams | None, with_globals: bool
    ) -> RandomStreams | None:
        """For those in the values, in globals that were assigned, and of `np.random.seed`."""
        found = [inner for value in values for inner in generators_in(value, into_libraries=True)]
        reached = (generator for _, generator in Capture([("self", self._body)]).generators)
        found += filterfalse(global_generator_module, reached)
        found += self._reseeded if with_globals else ()
        taken = {id(source) for source, _ in others.generators()} if others else ()
        found = [generator for generator in found if id(source_of(generator)) not in taken]
        sources = {id(s): s for s in map(source_of, (*filter(is_generator, values), *found))}
        self._keys = {
            address: self._keys.get(address) or (source, control_of(source).draw_key())
            for address, source in sources.items()
        }
        return RandomStreams(None, list(self._keys.values()), ()) if sources else None

    def _enter(self, name: str, exits: ExitStack) -> Any:
        try:
            value = self._values[name] if name in self._values else self._factories[name]()
            if hasattr(type(value), "__exit__"):
                return exits.enter_context(value)
        except Exception as error:
            error.add_note(f"Raised by .setup({name}=...).")
            raise
        self._values[name] = value
        return value
