"""Random generators that come with the inputs. Copies of one would all give the same draws."""

from collections.abc import Callable, Iterator
from typing import Any, Final

from parloop.core.errors import CaptureError
from parloop.core.values import ATOMS
from parloop.transport.bytecode import DESCRIBING_METHODS, mentions
from parloop.transport.capture import Capture
from parloop.transport.contents import contents_of, parts_of, sampled_contents
from parloop.transport.generators import generators_in, global_generator_module, is_generator
from parloop.transport.input_code import Inputs
from parloop.transport.instances import members_of
from parloop.transport.modules import is_users_module

_REMEMBERED: Final = 4096
_ITEMS_SEARCHED: Final = 4
# A fitted model or a distribution may hold a generator that only these draw from.
_DRAWING_METHODS: Final = ("fit", "fit_predict", "fit_transform", "rvs", "sample", "split")
_REFLECTION: Final = frozenset("getattr attrgetter vars __dict__ asdict astuple eval exec".split())
_NEVER_DRAW: Final = DESCRIBING_METHODS | {"__init__"}


def recurring_in(items: Any, capture: Capture, is_repeated: bool) -> Iterator[Any]:
    """Those of a collection that several iterations get. If a sample has any, all are searched."""
    into_libraries = not capture.names.isdisjoint(_DRAWING_METHODS)
    if not any(map(is_generator, sampled_contents(items, into_libraries))):
        return
    fence = {id(item) for item in items if not is_generator(item)}  # items may refer to each other
    seen: set[int] = set()
    for item in items:
        for generator in generators_in(item, into_libraries, fence):
            if is_repeated or id(generator) in seen:
                yield generator
            seen.add(id(generator))


class Guard:
    """For an iterator, whose generators come too late to be given a stream for each iteration."""

    def __init__(
        self,
        label: str,
        capture: Capture | None = None,
        is_repeated: bool = False,
        vet: Callable[[Capture], None] | None = None,
    ) -> None:
        """``vet`` is given what the code among the first items captures."""
        self.label = label
        self.captured = {id(found): found for _, found in capture.generators} if capture else {}
        self.to_search = _ITEMS_SEARCHED if capture else 0
        self._knows_body = capture is not None
        self._names = {"__call__", *(capture.names if capture else ())}
        self._is_repeated = is_repeated  # each item goes to several iterations
        self._vet = vet
        self._earlier: list[Any] = []  # the last item that brought code
        self._latest: dict[int, tuple[int, Any]] = {}
        self._idle: tuple[Any, type] | None = None  # the last one excused, with its item's type

    def note(self, generator: Any, item: Any, item_number: int) -> None:
        if id(generator) in self.captured or global_generator_module(generator):
            return
        is_new = self._latest.get(id(generator), (item_number,))[0] == item_number
        if (self._is_repeated or not is_new) and self._idle != (generator, type(item)):
            if not self._is_never_used(generator, item):
                raise CaptureError(
                    f"{self.label} gives one random generator to several iterations, so workers "
                    "would repeat its draws. Use it in the body directly, loop over a list, or "
                    "pass rng.spawn(n)."
                )
            self._idle = generator, type(item)
        self._latest[id(generator)] = item_number, generator
        if len(self._latest) > _REMEMBERED:
            del self._latest[next(iter(self._latest))]

    def _is_never_used(self, generator: Any, item: Any) -> bool:
        """Whether it is only an attribute of the user's own objects, which no code names."""
        behind = Capture([("", item)])
        codes = [f.__code__ for _, f in behind.functions if f.__name__ not in _NEVER_DRAW]
        names = self._names.union(*(mentions(code).names for code in codes))
        is_named = any(variable.value is generator for variable in behind.variables)
        draws = {name for name in dir(generator) if not name.startswith("_")}
        if is_named or not self._knows_body or not names.isdisjoint(_REFLECTION | draws):
            return False
        holders = [
            holder
            for holder in contents_of(item, into_libraries=True)
            if any(part is generator for part in parts_of(holder, into_libraries=True))
        ]
        owners = {cls.__module__ for holder in holders for cls in type(holder).__mro__[:-1]}
        ways = {k for holder in holders for k, v in members_of(holder).items() if v is generator}
        return bool(ways) and names.isdisjoint(ways) and all(map(is_users_module, owners))

    def behind_code_of(self, item: Any) -> Iterator[Any]:
        """Those that an item's functions reach, or the methods of it that the body names."""
        self.to_search -= 1
        if type(item) in ATOMS:
            return
        behind = Capture([], inputs=Inputs([[item]], are_repeated=True), names=self._names)
        if self._vet and behind.functions:
            inputs = Inputs([[*self._earlier, item]], self._is_repeated)
            self._vet(Capture([], inputs=inputs, names=self._names))
        self._earlier = [item] if behind.functions and self.to_search else []
        into_libraries = not behind.names.isdisjoint(_DRAWING_METHODS)
        for reach, generator in behind.generators:
            if (into_libraries or not reach.library_depth) and behind.is_used(reach):
                yield generator
