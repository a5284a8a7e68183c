"""OpenMP settings that keep torch fast on a machine whose cores other programs also use.

torch's threads synchronise after every operation. By default a waiting thread spins for milliseconds, often on the core
that another one needs, and a training step then takes 25 times as long. A short spin and one core for each thread
prevent that, and change no result. OpenMP reads both settings only once, when torch is imported.
"""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

_SPIN_VARIABLES = {"GOMP_SPINCOUNT": "15000", "KMP_BLOCKTIME": "1"}  # GNU's runtime, and LLVM's or Intel's.
_BINDING_VARIABLES = {"OMP_PROC_BIND": "spread", "OMP_PLACES": "cores"}
_AFFINITY_VARIABLE_NAMES = (*_BINDING_VARIABLES, "GOMP_CPU_AFFINITY", "KMP_AFFINITY")
_THREAD_COUNT_VARIABLE_NAMES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS")

_main_thread_cpus: set[int] = set()
"""The CPUs to which OpenMP bound the thread that imported torch. It is empty if threads are not bound."""


def load_torch() -> None:
    """Import torch with a short spin and bound threads, unless it is already imported.

    Variables that the user has set take precedence, and `os.environ` is restored afterwards.
    """
    if "torch" in sys.modules:
        return
    cpus = os.sched_getaffinity(0) if sys.platform == "linux" else set()
    should_bind = _should_bind_threads(len(cpus))
    variables = {}
    if "OMP_WAIT_POLICY" not in os.environ:
        variables.update(_SPIN_VARIABLES)
    if should_bind:
        variables.update(_BINDING_VARIABLES)
    added_variables = {name: value for name, value in variables.items() if name not in os.environ}
    import_module("numpy")  # Threads that NumPy started after torch's import would inherit the binding.
    os.environ.update(added_variables)
    try:
        import_module("torch")
    finally:
        for name in added_variables:
            del os.environ[name]
        if should_bind:  # OpenMP has bound this thread too, which only helps while it runs torch operations.
            _main_thread_cpus.update(os.sched_getaffinity(0))
            os.sched_setaffinity(0, cpus)


def _should_bind_threads(cpu_count: int) -> bool:
    """Return whether torch will use all `cpu_count` CPUs, and the user has set no affinity."""
    if not cpu_count or any(name in os.environ for name in _AFFINITY_VARIABLE_NAMES):
        return False
    # Several processes with few threads each would all be bound to the same cores.
    return all(os.environ.get(name, str(cpu_count)) == str(cpu_count) for name in _THREAD_COUNT_VARIABLE_NAMES)


@contextmanager
def pin_current_thread() -> Iterator[None]:
    """Keep the calling thread off the cores of torch's worker threads, if `load_torch` has bound those."""
    if not _main_thread_cpus:
        yield
        return
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, _main_thread_cpus & cpus or cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, cpus)
