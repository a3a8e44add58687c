"""The three data sets of Aguirre, Sasse, Cachola and Dredze, prepared as their paper describes."""

from fairshot_core.errors import ConfigError, unknown
from fairshot_evaluator.datasets import benchmarks
from fairshot_evaluator.datasets.sources import SPLITS, Benchmark, Row, Splits

__all__ = ["SPLITS", "Benchmark", "Row", "Splits", "find_benchmark"]

_BENCHMARKS = {
    each.name: each
    for each in (benchmarks.BENCHMARK, benchmarks.BENCHMARK_BIOS, benchmarks.BENCHMARK_MOJI)
}


def find_benchmark(name: str) -> Benchmark:
    if name.lower() not in _BENCHMARKS:
        raise ConfigError(unknown("data set", name, _BENCHMARKS))
    return _BENCHMARKS[name.lower()]
