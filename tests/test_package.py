"""The package as a whole: its layers, its types, and installing it."""

import ast
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import parloop

ROOT = Path(__file__).parent.parent
LAYERS = ["core", "transport", "workers", "backends", "engine", "loop", "timing", "patterns"]
UPWARD_WHEN_CALLED = {
    ("loop", "timing.scaling"),
    ("loop", "timing.table"),
    ("engine", "timing.plots"),
}


def own_imports(layer):
    for path in (ROOT / "parloop" / layer).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                assert not any(name.name.startswith("parloop") for name in node.names), path
            elif isinstance(node, ast.ImportFrom) and node.module.startswith("parloop"):
                yield node.module.partition(".")[2], [name.name for name in node.names]


@pytest.mark.parametrize("layer", LAYERS[:-1])
def test_imports_point_down(layer):
    allowed = LAYERS[: LAYERS.index(layer) + 1]
    upward = {
        (layer, module) for module, _ in own_imports(layer) if module.split(".")[0] not in allowed
    }
    assert upward <= UPWARD_WHEN_CALLED


def test_patterns_use_only_public_names():
    for module, names in own_imports("patterns"):
        assert module.startswith("patterns.") or (not module and set(names) <= set(parloop.__all__))


def test_a_checker_infers_the_list_from_the_body(tmp_path):
    (tmp_path / "use.py").write_text(
        "from typing import Any, assert_type\n"
        "from parloop import foreach, times, worker\n"
        "def name(n: int) -> str: return str(n + worker().id)\n"
        "assert_type(foreach(n=[1]).dopar(name), list[str])\n"
        "assert_type(times(1).seed(1).errors('remove').do(lambda: 1.5), list[float])\n"
        "assert_type(next(foreach(n=[1]).stream(name)), str)\n"
        "assert_type(foreach(n=[1]).combine('+').chunksize(2).dopar(name), Any)\n"
        "assert_type(foreach(n=[1]).errors('pass').dopar(name), Any)\n"
    )
    command = [sys.executable, "-m", "mypy", "--follow-imports=silent", tmp_path / "use.py"]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installing_outside_the_checkout(source, tmp_path):
    def run(*command, cwd=tmp_path):
        return subprocess.run(
            command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    copy, target = tmp_path / "copy", tmp_path / "site-packages"
    shutil.copytree(
        ROOT / "parloop", copy / "parloop", ignore=shutil.ignore_patterns("__pycache__")
    )
    for name in "setup.cfg", "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, copy)
    pip, offline = (sys.executable, "-m", "pip"), ("-q", "--no-deps", "--no-build-isolation")
    if source == "wheel":
        run(*pip, "wheel", *offline, copy)
        (package,) = tmp_path.glob("parloop-*-py3-none-any.whl")
    else:
        for words in (
            "init -q",
            "add .",
            "-c user.name=test -c user.email=test@localhost commit -qm x",
        ):
            run("git", *words.split(), cwd=copy)
        package = f"git+{copy.as_uri()}"
    run(*pip, "install", *offline, "--target", target, package)
    assert (target / "parloop" / "py.typed").exists()
    code = f"""
import os, sys
sys.path[:0] = {[str(target), sysconfig.get_path("purelib")]}
from parloop import foreach, __file__ as location
assert location.startswith(sys.path[0])
assert os.getpid() not in foreach([0]).dopar(lambda _: os.getpid())
print(foreach(exponent=range(2, 5)).dopar(lambda exponent: 3**exponent))
"""
    assert run(sys.executable, "-S", "-c", code) == "[9, 27, 81]\n"
