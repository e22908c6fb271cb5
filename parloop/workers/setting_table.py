"""The process-wide settings that workers follow: how each is read, and how it is applied."""

import os
import sys
import threading
import time
import warnings
from collections.abc import Callable
from functools import cache
from itertools import islice
from operator import attrgetter
from typing import Any, Final, NamedTuple

from parloop.core.errors import warning_filters
from parloop.core.values import ATOMS

_DIALECT_FIELDS: Final = (
    "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace strict"
).split()
_dialect_values: Final = attrgetter(*_DIALECT_FIELDS)
overriding_variables: Final[dict[str, str]] = {}  # a worker's own, over those of the caller


class Setting(NamedTuple):
    module: str  # nothing is read before this is imported, or applied before the worker does so
    read: Callable[[Any], Any]  # cheaply, as a value that later changes do not affect
    apply: Callable[[Any, Any], None]


def read_environment(module: Any) -> Any:
    return module.environ._data.copy()  # the public copy decodes each entry, at 30 times the cost


def _apply_environment(module: Any, encoded: dict[Any, Any]) -> None:
    wanted = {os.fsdecode(name): os.fsdecode(value) for name, value in encoded.items()}
    wanted |= overriding_variables
    for name in os.environ.keys() - wanted.keys():
        del os.environ[name]
    os.environ.update(wanted.items() - os.environ.items())
    if hasattr(time, "tzset"):
        time.tzset()


def read_directory(module: Any) -> str | None:
    try:
        return os.getcwd()
    except FileNotFoundError:
        return None


def _apply_directory(module: Any, directory: str | None) -> None:
    if directory and os.path.isdir(directory):  # on another host, it may not be
        os.chdir(directory)


_last_umask = 0o077
_reading_umask: Final = threading.Lock()


def _read_umask(module: Any) -> tuple[int]:
    """Reading means setting. Mostly that is to what it is already, which other threads can bear."""
    global _last_umask
    with _reading_umask:
        os.umask(_last_umask := os.umask(_last_umask))
        return (_last_umask,)


def _read_interpreter(module: Any) -> Any:
    return sys.path[:], sys.argv[:], sys.getrecursionlimit(), sys.get_int_max_str_digits()


def _apply_interpreter(module: Any, value: Any) -> None:
    sys.path[:], sys.argv[:], depth, digits = value
    sys.setrecursionlimit(depth)
    sys.set_int_max_str_digits(digits)


class _Named(type):
    """Matches a warning class by name, so that a filter need not import its library."""

    def __subclasscheck__(cls, other: type) -> bool:
        return any((c.__module__, c.__qualname__) == cls.target for c in other.__mro__)  # type: ignore[attr-defined]


@cache
def _stand_in(module: str, name: str) -> type:
    return _Named(name, (Warning,), {"target": (module, name)})


class _Filters(list[Any]):
    def __reduce__(self) -> Any:
        named = [(*f[:2], (f[2].__module__, f[2].__qualname__), *f[3:]) for f in self]
        return list, (named,)


def _apply_filters(module: Any, filters: list[Any]) -> None:
    warnings.resetwarnings()
    warning_filters()[:] = [(*f[:2], _stand_in(*f[2]), *f[3:]) for f in filters]


def _read_levels(logging: Any) -> Any:
    loggers = list(logging.root.manager.loggerDict.items())
    levels = {name: logger.level for name, logger in loggers if getattr(logger, "level", 0)}
    return logging.root.level, logging.root.manager.disable, levels, logging.getLevelNamesMapping()


def _apply_levels(logging: Any, value: Any) -> None:
    root_level, disabled, levels, names = value
    for name in names.keys() - logging.getLevelNamesMapping().keys():
        logging.addLevelName(names[name], name)
    manager = logging.root.manager
    waiting = dict.fromkeys(_read_levels(logging)[2], 0) | levels

    def get_logger(name: str) -> Any:
        """None is made ahead of time: its library may want it of a class of its own, as astropy."""
        logger = type(manager).getLogger(manager, name)
        while name and waiting:
            if name in waiting:
                type(manager).getLogger(manager, name).setLevel(waiting.pop(name))
            name = name.rpartition(".")[0]
        return logger

    manager.getLogger = get_logger
    for name in waiting.keys() & manager.loggerDict.keys():
        get_logger(name)
    logging.root.setLevel(root_level)
    logging.disable(disabled)


def _read_decimal(decimal: Any) -> Any:
    c = decimal.getcontext()
    return c.prec, c.rounding, c.Emin, c.Emax, c.capitals, c.clamp, [], c.traps.copy()


def _read_csv(csv: Any) -> Any:
    dialects = {name: _dialect_values(csv.get_dialect(name)) for name in csv.list_dialects()}
    return csv.field_size_limit(), dialects


def _apply_csv(csv: Any, value: Any) -> None:
    limit, dialects = value
    csv.field_size_limit(limit)
    for name in csv.list_dialects():
        csv.unregister_dialect(name)
    for name, values in dialects.items():
        csv.register_dialect(name, **dict(zip(_DIALECT_FIELDS, values)))


def _read_file_types(mimetypes: Any) -> Any:
    """`add_type` loads the system's tables first."""
    tables = mimetypes.types_map, mimetypes.common_types
    return tuple(map(dict.copy, tables)) if mimetypes.inited else None


def _apply_file_types(mimetypes: Any, tables: Any) -> None:
    for table, is_strict in zip(tables, (True, False)):
        for extension, kind in table.items():
            mimetypes.add_type(kind, extension, is_strict)


def _apply_numpy(numpy: Any, value: Any) -> None:
    errors, handler, printing = value
    numpy.seterr(**errors)
    numpy.seterrcall(handler)
    numpy.set_printoptions(**printing)


def _read_pandas(pandas: Any) -> dict[str, Any]:
    def flatten(prefix: str, tree: dict[str, Any]) -> None:
        for name, value in tree.items():
            if type(value) is dict:
                flatten(f"{prefix}{name}.", value)
            else:
                options[prefix + name] = value

    options: dict[str, Any] = {}
    flatten("", pandas.options.d)  # pandas has no public way to list its options' values
    return options


def _apply_pandas(pandas: Any, options: dict[str, Any]) -> None:
    with warnings.catch_warnings(action="ignore"):  # the caller has had any deprecation notice
        for name, value in _read_pandas(pandas).items():
            if options.get(name, value) != value:
                pandas.set_option(name, options[name])


def _read_matplotlib(matplotlib: Any) -> dict[str, Any]:
    style = dict(dict.items(matplotlib.rcParams))  # asking for "backend" would start one
    if not isinstance(style.get("backend"), str):
        style.pop("backend", None)
    return style


def _apply_matplotlib(matplotlib: Any, style: dict[str, Any]) -> None:
    current = _read_matplotlib(matplotlib)
    matplotlib.rcParams.update({k: v for k, v in style.items() if current.get(k) != v})


def _read_colours(matplotlib: Any) -> Any:
    """Importing seaborn is enough to add colour maps. The public way would copy each one."""
    registry = matplotlib.colormaps
    added = islice(registry._cmaps.items(), len(registry._builtin_cmaps), None)
    return dict(added), dict(matplotlib.colors.get_named_colors_mapping())


def _apply_colours(matplotlib: Any, value: Any) -> None:
    maps, colours = value
    registry, named = matplotlib.colormaps, matplotlib.colors.get_named_colors_mapping()
    named.update(colours)
    named.cache.clear()
    registry._cmaps.update(maps)

    def register(cmap: Any, *, name: str | None = None, force: bool = False) -> None:
        """The library that these maps are from may yet be imported here."""
        if maps.pop(name or cmap.name, None):
            registry.unregister(name or cmap.name)
        type(registry).register(registry, cmap, name=name, force=force)

    registry.register = register


def _apply_torch(torch: Any, value: Any) -> None:
    dtype, has_gradients = value
    torch.set_default_dtype(getattr(torch, dtype.removeprefix("torch.")))
    torch.set_grad_enabled(has_gradients)


def _read_jax(jax: Any) -> dict[str, Any]:
    return {name: value for name, value in jax.config.values.items() if type(value) in ATOMS}


def _apply_jax(jax: Any, options: dict[str, Any]) -> None:
    for name, value in _read_jax(jax).items():
        if options.get(name, value) != value:
            jax.config.update(name, options[name])


# The first ones are needed to load the body; the others are applied after its imports.
BEFORE_LOADING: Final = 4
SETTINGS: Final[dict[str, Setting]] = {
    "environment": Setting("os", read_environment, _apply_environment),
    "working directory": Setting("os", read_directory, _apply_directory),
    "interpreter settings": Setting("sys", _read_interpreter, _apply_interpreter),
    "JAX configuration": Setting("jax", _read_jax, _apply_jax),  # it rounds arrays as they load
    "warning filters": Setting("warnings", lambda m: _Filters(warning_filters()), _apply_filters),
    "logging levels": Setting("logging", _read_levels, _apply_levels),
    "locale": Setting(
        "locale", lambda m: m.setlocale(m.LC_ALL), lambda m, name: m.setlocale(m.LC_ALL, name)
    ),
    "decimal context": Setting(
        "decimal", _read_decimal, lambda m, fields: m.setcontext(m.Context(*fields))
    ),
    "csv settings": Setting("csv", _read_csv, _apply_csv),
    # After `from csv import reader`, a worker imports only this.
    "compiled csv settings": Setting("_csv", _read_csv, _apply_csv),
    "file types": Setting("mimetypes", _read_file_types, _apply_file_types),
    "umask": Setting("os", _read_umask, lambda m, own: m.umask(*own)),
    "first weekday": Setting(
        "calendar", lambda m: m.firstweekday(), lambda m, day: m.setfirstweekday(day)
    ),
    # These two may be None, which on its own would mean that there is nothing to apply.
    "socket timeout": Setting(
        "socket", lambda m: (m.getdefaulttimeout(),), lambda m, own: m.setdefaulttimeout(*own)
    ),
    "temporary folder": Setting(
        "tempfile", lambda m: (m.tempdir,), lambda m, own: setattr(m, "tempdir", *own)
    ),
    "NumPy settings": Setting(
        "numpy", lambda m: (m.geterr(), m.geterrcall(), m.get_printoptions()), _apply_numpy
    ),
    "SciPy error settings": Setting(
        "scipy.special", lambda m: m.geterr(), lambda m, errors: m.seterr(**errors)
    ),
    "pandas options": Setting("pandas", _read_pandas, _apply_pandas),
    "scikit-learn configuration": Setting(
        "sklearn", lambda m: m.get_config(), lambda m, config: m.set_config(**config)
    ),
    "matplotlib style": Setting("matplotlib", _read_matplotlib, _apply_matplotlib),
    "matplotlib colours": Setting("matplotlib", _read_colours, _apply_colours),
    "PyTorch settings": Setting(
        "torch", lambda m: (str(m.get_default_dtype()), m.is_grad_enabled()), _apply_torch
    ),
    "polars configuration": Setting(
        "polars", lambda m: m.Config.save(), lambda m, saved: m.Config.load(saved)
    ),
}
OF_THIS_MACHINE: Final = (
    *("environment", "interpreter settings", "locale", "file types", "umask"),
    *("socket timeout", "temporary folder"),
)
