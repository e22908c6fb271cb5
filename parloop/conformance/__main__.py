"""Runs the conformance suite under pytest."""

import argparse
import os
from collections.abc import Iterator

import pytest

from parloop import Backend, register_backend


def main() -> int:
    parser = argparse.ArgumentParser("python -m parloop.conformance")
    parser.add_argument("backend", help="a name from parloop.available_backends()")
    known, for_pytest = parser.parse_known_args()

    class Plugin:
        @pytest.fixture(scope="session")
        @staticmethod
        def backend() -> Iterator[Backend]:
            with register_backend(known.backend, workers=2) as backend:
                yield backend

    checks = os.path.join(os.path.dirname(__file__), "checks.py")
    options = ["-p", "no:cacheprovider", "--noconftest", "--import-mode=importlib"]
    return pytest.main([checks, *options, *for_pytest], plugins=[Plugin()])


raise SystemExit(main())
