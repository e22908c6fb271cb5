"""Making parloop a choice in joblib, without loading joblib before anyone asks."""


def register_joblib() -> None:
    """Let joblib code run on parloop, in ``joblib.parallel_config(backend="parloop")``."""
    from joblib import register_parallel_backend

    from parloop.patterns.joblib_backend import ParloopBackend

    register_parallel_backend("parloop", ParloopBackend)
