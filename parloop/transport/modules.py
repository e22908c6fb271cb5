"""Telling the user's own modules from libraries, and standing in for them in a lasting worker.

Libraries are imported by the worker. The user's modules are not: the file may differ from the code
that the caller runs, the caller may have changed their variables, and importing one may run the
very loop again. For the length of a loop, a worker gets a mirror of each, with the parts in use.
"""

import os
import sys
from contextvars import ContextVar, Token
from functools import cache, lru_cache
from types import FunctionType, MethodType, ModuleType
from typing import Any, Final

_STANDARD_LIBRARY: Final = os.path.dirname(os.__file__) + os.sep
_IDENTITY: Final = ("__name__", "__file__", "__package__", "__path__")


def is_users_module(name: object) -> bool:
    if name in ("__main__", "parloop.conformance.checks"):  # the checks stand in for a user
        return True
    if str(name).startswith("parloop."):
        return False
    module = sys.modules.get(name) if isinstance(name, str) else None
    if module is None:
        return True  # no worker could import it
    namespace = getattr(module, "__dict__", {})
    location = namespace.get("__file__") or next(iter(namespace.get("__path__") or ()), None)
    package = str(name).partition(".")[0]
    if not isinstance(location, str):
        is_made_by_hand = namespace.get("__spec__") is None and package == name
        return is_made_by_hand and package not in sys.stdlib_module_names
    return _is_users_file(location, package)


@lru_cache(maxsize=8192)
def _is_users_file(path: str, package: str) -> bool:
    installed = "site-packages" in path or "dist-packages" in path
    if installed or path.startswith(_STANDARD_LIBRARY) or package == "parloop":
        return False
    return not _has_compiled_parts(package)


@cache
def _has_compiled_parts(package: str) -> bool:
    """Such a package is a library wherever it lies, since it cannot be copied."""
    return any(
        str(getattr(module, "__dict__", {}).get("__file__")).endswith((".so", ".pyd"))
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] == package
    )


def namespace_of(name: str) -> dict[str, Any]:
    """A module's globals, or none if it has not been imported."""
    return getattr(sys.modules.get(name), "__dict__", {})


def module_of(namespace: dict[str, Any]) -> str | None:
    """The name of the module whose globals these are. Code from `exec` has none."""
    name = namespace.get("__name__")
    module = sys.modules.get(name) if isinstance(name, str) else None
    return name if getattr(module, "__dict__", None) is namespace else None


def is_users_namespace(namespace: dict[str, Any]) -> bool:
    path, name = namespace.get("__file__"), namespace.get("__name__")
    if type(path) is type(name) is str and _is_users_file(path, name.partition(".")[0]):
        return True  # whether or not it is a module's
    name = module_of(namespace)
    return name is None or is_users_module(name)


def is_users_class(cls: type) -> bool:
    return cls.__module__ != "builtins" and is_users_module(cls.__module__)  # the first is quick


def is_a_users_class(value: Any) -> bool:
    return isinstance(value, type) and is_users_class(value)


def is_users_function(value: Any) -> bool:
    """It may be a class method or a static one."""
    function = value.__func__ if type(value) in (MethodType, classmethod, staticmethod) else value
    return type(function) is FunctionType and is_users_namespace(function.__globals__)


def is_importable(definition: Any) -> bool:
    """Whether a function, class or type hint is what its module and name lead to."""
    found: Any = sys.modules.get(definition.__module__)
    for name in (getattr(definition, "__qualname__", None) or definition.__name__).split("."):
        found = getattr(found, name, None)
    return found is definition


@lru_cache(maxsize=512)
def singletons_of(cls: type) -> dict[int, str]:
    """By address, the name of each instance that an installed library offers at its top level."""
    package = str(cls.__module__).partition(".")[0]
    if not cls.__dictoffset__ or package in sys.stdlib_module_names or is_users_module(package):
        return {}
    offered = list(vars(sys.modules[package]).items())
    return {id(value): name for name, value in offered if type(value) is cls}


def is_helper_namespace(namespace: dict[str, Any]) -> bool:
    """Whether a worker could run its file to get what cannot be sent."""
    return module_of(namespace) not in (None, "__main__") and "__file__" in namespace


def identity_of(namespace: dict[str, Any]) -> dict[str, Any]:
    identity: dict[str, Any] = {name: namespace[name] for name in _IDENTITY if name in namespace}
    if "__path__" in identity:
        identity["__path__"] = list(identity["__path__"])
    return identity


class Mirrors:
    """A worker's copies of the caller's namespaces, known by their address in the caller."""

    def __init__(self) -> None:
        self._modules: dict[int, ModuleType] = {}
        self._displaced: dict[str, ModuleType | None] = {}
        self._installed: dict[str, ModuleType] = {}
        self._originals: dict[str, dict[str, Any]] = {}
        self._variables: dict[ContextVar[Any], Any] = {}
        self._tokens: list[Token[Any]] = []

    def get(self, address: int, identity: dict[str, Any], is_module: bool) -> ModuleType:
        if address in self._modules:
            return self._modules[address]
        name = str(identity.get("__name__"))
        module = self._modules[address] = ModuleType(name)
        vars(module).update(identity, __builtins__=__builtins__)
        if is_module:
            self._installed[name] = module
            self._install_modules()
            if name != "__main__" and identity.get("__file__"):
                vars(module)["__getattr__"] = lambda missing: self.from_source(identity, missing)
        return module

    def from_source(self, identity: dict[str, Any], name: str) -> Any:
        """Take from a private run of the module's file what the caller could not send."""
        path = identity["__file__"]
        if not name.startswith("__"):
            if path not in self._originals:
                from importlib.machinery import SourceFileLoader

                namespace = self._originals[path] = dict(identity)
                loader = SourceFileLoader(identity["__name__"], path)
                try:
                    exec(loader.source_to_code(loader.get_data(path), path), namespace)
                except Exception as error:
                    error.add_note(f"A worker ran {path} again, as `{name}` could not be sent.")
                    raise
            if name in self._originals[path]:
                return self._originals[path][name]
        raise AttributeError(f"module {identity['__name__']!r} has no attribute {name!r}")

    def set_variable(self, variable: ContextVar[Any], value: Any) -> None:
        self._variables[variable] = value
        self._tokens.append(variable.set(value))

    def install(self) -> None:
        self._install_modules()
        self._tokens += [variable.set(value) for variable, value in self._variables.items()]

    def _install_modules(self) -> None:
        for name, module in self._installed.items():
            self._displaced.setdefault(name, sys.modules.get(name))
            sys.modules[name] = module

    def remove(self, keeps_variables: bool = False) -> None:
        while self._tokens and not keeps_variables:
            token = self._tokens.pop()
            token.var.reset(token)
        while self._displaced:
            name, displaced = self._displaced.popitem()
            if displaced is None:
                sys.modules.pop(name, None)
            else:
                sys.modules[name] = displaced
