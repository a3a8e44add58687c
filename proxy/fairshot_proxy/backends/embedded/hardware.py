"""Whether the embedded model has a GPU to try, and how it shares out the CPUs."""

from fairshot_core.pretrained import usable_cpus


def has_cuda() -> bool:
    import ctranslate2

    return bool(ctranslate2.get_cuda_device_count())


def share_out_cpus() -> tuple[int, int]:
    """How many batches run at once, and on how many threads each.

    Batches side by side scale better than threads within one, which wait for each other.
    """
    cpus = usable_cpus()
    threads_each = max(1, min(4, cpus // 2))
    return cpus // threads_each, threads_each
