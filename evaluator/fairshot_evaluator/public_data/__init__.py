"""The three data sets of Aguirre, Sasse, Cachola and Dredze, prepared as their paper describes."""

from fairshot_core.errors import ConfigError, unknown
from fairshot_evaluator.public_data import bios, hatexplain, moji
from fairshot_evaluator.public_data.benchmark import SPLITS, Benchmark, Row, Splits

__all__ = ["SPLITS", "Benchmark", "Row", "Splits", "find_benchmark"]

_BENCHMARKS = {each.name: each for each in (hatexplain.BENCHMARK, bios.BENCHMARK, moji.BENCHMARK)}


def find_benchmark(name: str) -> Benchmark:
    if name.lower() not in _BENCHMARKS:
        raise ConfigError(unknown("data set", name, _BENCHMARKS))
    return _BENCHMARKS[name.lower()]
