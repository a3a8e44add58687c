"""Keeping faiss to one thread, and at peace with the OpenMP runtimes of torch and CTranslate2.

Their wheels each bundle a runtime. On macOS and Windows the second to start aborts the process
with "OMP: Error #15" unless duplicates are allowed, and on macOS the worker threads of two copies
of libomp then crash in each other's code. A runtime that is held to one thread starts no workers.
See github.com/faiss-wheels/faiss-wheels/issues/73 and github.com/pytorch/pytorch/issues/149201.
"""

import os
import sys
from typing import Any


def allow_several_runtimes() -> None:
    """Call before importing a library that bundles OpenMP."""
    # On a busy machine, a worker that spins takes the core from the one that it waits for.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    if sys.platform in ("darwin", "win32"):
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")


def single_threaded_faiss() -> Any:
    """The faiss module. Call this at each use, since the limit holds only in the calling thread.

    Requests already run side by side, and one thread sums in one order, so k-means repeats exactly.
    """
    allow_several_runtimes()
    import faiss

    faiss.omp_set_num_threads(1)
    return faiss
