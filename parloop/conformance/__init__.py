"""The checks that every backend must pass: ``python -m parloop.conformance NAME``.

To run them in a test suite of your own, import ``*`` from `parloop.conformance.checks` into a test
module that defines a ``backend`` fixture.
"""
