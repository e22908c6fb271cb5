"""Analysis code as people write it, in a script: `.dopar` must match the plain loop."""

import textwrap

import pytest

PRELUDE = """
import numpy as np, pandas as pd
from parloop import foreach
rng = np.random.default_rng(0)
df = pd.DataFrame({"g": rng.integers(4, size=200), "x": rng.random(200) + 1, "y": rng.random(200)})
"""
PROGRAMS = {
    "pandas": """
        def body(g):
            part = df.query("g == @g").copy()
            part["z"] = part["x"].rolling(3).mean()
            return part.groupby(part["y"] > 0.5)["z"].mean().round(9).to_dict()
    """,
    "polars": """
        import polars as pl
        frame = pl.from_pandas(df)
        def body(g): return frame.filter(g=g).select(pl.col("x").mean().round(9)).to_dicts()
    """,
    "statsmodels": """
        import statsmodels.formula.api as smf
        def centre(x): return x - x.mean()
        def body(g): return smf.ols("y ~ centre(np.log(x))", df[df.g == g]).fit().params.round(9).to_dict()
    """,
    "DuckDB": """
        import duckdb
        names = pd.DataFrame({"g": range(4), "name": list("abcd")})
        def body(g): return duckdb.sql(f"SELECT name, count(*) FROM df d, names n WHERE d.g = n.g AND n.g = {g} GROUP BY 1").fetchall()
    """,
    "pydantic": """
        import dataclasses, decimal, typing
        from pydantic import BaseModel
        class Order(BaseModel):
            lines: "list[Line]"
        class Line(BaseModel):
            price: "decimal.Decimal"
        @dataclasses.dataclass
        class Customer:
            orders: list["Order"]
        def body(g): return Order(lines=[{"price": g}]), typing.get_type_hints(Customer)
        foreach(range(2)).dopar(body, backend="cluster")  # before pydantic has completed Order
    """,
    "scikit-learn": """
        from sklearn.ensemble import RandomForestRegressor
        from sklearn.model_selection import cross_val_score
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import FunctionTransformer
        model = make_pipeline(FunctionTransformer(lambda x: x**2), RandomForestRegressor(5, random_state=0, n_jobs=-1))
        def body(g): return cross_val_score(model, df[["x"]], df["y"], cv=g + 2).round(9).tolist()
    """,
    "SciPy": """
        from scipy import optimize, stats
        prior = stats.gamma(2)
        def body(g):
            best = optimize.minimize_scalar(lambda t: -prior.logpdf(t) + g * t, bounds=(0.01, 9))
            return best.x, stats.norm.rvs(random_state=g)
    """,
    "matplotlib": """
        import pathlib, matplotlib.pyplot as plt
        plt.style.use("ggplot")
        def body(g):
            figure, axes = plt.subplots(figsize=(2, 2))
            axes.scatter("x", "y", data=df[df.g == g])
            figure.savefig(f"{g}.png")
            plt.close(figure)
            return pathlib.Path(f"{g}.png").read_bytes()
    """,
}


@pytest.mark.parametrize("library", PROGRAMS)
def test_real_code(library, script):
    check = """
expected = [body(g) for g in range(4)]
for backend in "auto", "cluster", "fork":
    if backend != "fork" or "pl" not in globals():
        assert foreach(g=range(4)).dopar(body, backend=backend) == expected, backend
print("same")
"""
    assert script(PRELUDE + textwrap.dedent(PROGRAMS[library]) + check) == "same"
    assert script.errors == ""
