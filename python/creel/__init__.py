"""Run functions, scripts and WebAssembly programs in Creel's sandboxes.

    with creel.Executor() as pool:
        squares = list(pool.map(square, range(10_000)))

Work goes to your profile's cluster, or else to one that lives as long as the work does. Keywords are
the options of `creel run`. In a sandbox, `creel.master` is for writing masters.
"""

from ._errors import Error, RemoteTraceback, TaskError
from ._executor import Executor
from ._jobs import Job, Result, run, submit

__all__ = ["Error", "Executor", "Job", "RemoteTraceback", "Result", "TaskError", "run", "submit"]
