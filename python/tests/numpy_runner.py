"""Runs one file of NumPy's own tests, in a sandbox, and prints a tally as JSON."""

import collections
import importlib
import json
import sys
from unittest.mock import MagicMock

import numpy.testing
import pytest


class Absent:
    """Lets a file import a module that WASI lacks, and skips each test that then uses it."""

    is_collecting = True

    def __init__(self, name):
        self.__name__ = name

    def __getattr__(self, attribute):
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        if not Absent.is_collecting:
            pytest.skip(f"WASI lacks {self.__name__}")
        return MagicMock(dtype=numpy.dtype("i4"))


class Tally:
    def __init__(self):
        self.counts, self.failures = collections.Counter(), {}

    def pytest_collection_modifyitems(self, items):
        Absent.is_collecting = False
        for item in items:
            if "capfd" in item.fixturenames:
                item.add_marker(pytest.mark.skip("WASI lacks dup"))

    def pytest_runtest_logstart(self, nodeid):
        # If a test traps, this is the last line.
        print(nodeid, file=sys.__stderr__)

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else ""
            lack = reason.removeprefix("Skipped: ") if "WASI lacks" in reason else None
            self.counts[lack or report.outcome] += 1
        self.pytest_collectreport(report)

    def pytest_collectreport(self, report):
        if report.failed:
            self.failures[report.nodeid.partition("tests/")[2]] = report.longreprtext[-400:]


for package in "_core", "fft", "linalg", "random":
    importlib.import_module(f"numpy.{package}").__path__.append(f"/upstream/numpy/{package}")
sys.modules.update({name: Absent(name) for name in ("ctypes", "mmap")})
options = ["--capture=sys", "--import-mode=importlib", "--basetemp=/tmp/pytest", "-m", "not slow"]
options += [f"-pno:{plugin}" for plugin in ("cacheprovider", "faulthandler", "terminal")]
options += ["-pnumpy.conftest", "-oaddopts=", "-olog_file=/tmp/log", "-cupstream/pytest.ini"]
tally = Tally()
pytest.main([*options, sys.argv[1]], [tally])
print(json.dumps([tally.counts, tally.failures]))
