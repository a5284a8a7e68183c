"""The OpenMP settings with which `muntin.utils.openmp` loads torch."""

import os
import subprocess
import sys

import pytest

PRINT_THREAD_COUNTS = """
import os, muntin
initial_cpus, initial_variables = os.sched_getaffinity(0), set(os.environ)
from muntin.utils.openmp import pin_current_thread
muntin.train
import torch
assert os.sched_getaffinity(0) == initial_cpus
assert not [name for name in set(os.environ) - initial_variables if "MP_" in name]
torch.ones(10**7).sum()
with pin_current_thread():
    affinities = {frozenset(os.sched_getaffinity(int(thread_id))) for thread_id in os.listdir("/proc/self/task")}
assert os.sched_getaffinity(0) == initial_cpus
print(torch.get_num_threads(), len(affinities - {frozenset(initial_cpus)}))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="threads are bound only on Linux")
@pytest.mark.parametrize("variables", [{}, pytest.param({"OMP_NUM_THREADS": "1"}, marks=pytest.mark.slow)])
def test_each_thread_is_bound_to_a_core_unless_the_thread_count_is_lowered(variables):
    prefixes = ("OMP_", "GOMP_", "MKL_", "KMP_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(prefixes)}
    environment |= variables | {"OMP_DISPLAY_ENV": "verbose"}
    process = subprocess.run(
        [sys.executable, "-c", PRINT_THREAD_COUNTS], env=environment, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    thread_count, bound_thread_count = map(int, process.stdout.split())
    assert bound_thread_count == (thread_count if thread_count > 1 else 0)
    assert "GOMP_SPINCOUNT = '15000'" in process.stderr
