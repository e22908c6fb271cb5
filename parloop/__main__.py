"""``python -m parloop`` times one loop sequentially and in parallel, to show that all is well."""

import numpy

from parloop import benchmark, foreach, last_run


def tanh_sum(i: int) -> float:
    return float(numpy.tanh(numpy.arange(1, i + 1)).sum())


loop = foreach(i=range(1, 10_001))
print("Timing sum(tanh(1..i)) for i up to 10,000, with .do and with .dopar.\n")
if loop.do(tanh_sum) != loop.dopar(tanh_sum):
    raise SystemExit("The parallel results differ from the sequential ones.")
table = benchmark(
    do=lambda: loop.do(tanh_sum),
    dopar=lambda: loop.dopar(tanh_sum),
    columns=["test", "replications", "elapsed", "relative", "median", "spread"],
)
sequential, parallel = table["median"]
print(
    f"{table}\n\n.dopar was {sequential / parallel:.2f} times as fast. Its last run:\n{last_run()}"
)
