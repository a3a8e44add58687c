"""The three data sets of Aguirre, Sasse, Cachola and Dredze, prepared as their paper describes."""

from collections.abc import Mapping
from pathlib import Path

from fairshot_core.errors import ConfigError, InputError, unknown
from fairshot_core.outputs import back_up_if_rows_lost
from fairshot_core.tables import check_writable, write_table
from fairshot_evaluator.datasets.benchmarks import BIOS, HATEXPLAIN, MOJI
from fairshot_evaluator.datasets.sources import SPLITS, Benchmark, BenchmarkRow, Splits

__all__ = ["Benchmark", "Splits", "find_benchmark", "output_paths", "write_splits"]

_BENCHMARKS = {benchmark.name: benchmark for benchmark in (HATEXPLAIN, BIOS, MOJI)}


def find_benchmark(name: str) -> Benchmark:
    """Return the data set of this name, in any case."""
    if name.lower() not in _BENCHMARKS:
        raise ConfigError(unknown("data set", name, _BENCHMARKS))
    return _BENCHMARKS[name.lower()]


def output_paths(folder: Path, source: Path | None, *, force: bool) -> dict[str, Path]:
    """Name each split's file in `folder`, and check that it may be written.

    A file that exists is accepted only with `force`, and never if it may be part of `source`.
    """
    paths = {split: folder / f"{split}.csv" for split in SPLITS}
    for path in paths.values():
        check_writable(path)
        if source and path.exists() and path.resolve().is_relative_to(source.resolve()):
            raise InputError(
                f"{path} may be part of the source, so it is never replaced. "
                f"Give --out a folder outside {source}."
            )
    if not force and (existing := [str(path) for path in paths.values() if path.exists()]):
        raise InputError(
            f"This would replace {', '.join(existing)}. "
            "Name another folder with --out, or add --force."
        )
    return paths


def write_splits(splits: Splits, paths: Mapping[str, Path]) -> None:
    """Write each split, and back up any earlier file that has other rows."""
    for split, path in paths.items():
        back_up_if_rows_lost(path, BenchmarkRow._fields, splits[split])
        write_table(path, BenchmarkRow._fields, splits[split])
