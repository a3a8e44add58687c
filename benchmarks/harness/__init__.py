"""What the benchmarks that start servers share. Redis and PostgreSQL are the tests' own."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2] / "tests"))

from support import services

__all__ = ["services"]
