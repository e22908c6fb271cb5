import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from figures import FIGURES

HERE = Path(__file__).parent


@pytest.mark.timeout(900)
@pytest.mark.parametrize("name", FIGURES)
def test_figure(benchmark, report, tmp_path, name):
    command = [sys.executable, HERE / "figures.py", name, tmp_path / "found"]
    variables = {**os.environ, "PYTHONPATH": str(HERE), "PARLOOP_WORKERS": "2"}
    benchmark.pedantic(
        subprocess.run, [command], {"check": True, "env": variables, "cwd": tmp_path}
    )
    for title, figure in json.loads((tmp_path / "found").read_text()):
        report(title, figure)
