"""CPython's own tests pass in a sandbox.

They are from a later 3.14 than the runtime's, so some test fixes that it lacks. Those are told from
the sandbox's faults by running them under a native Python of the runtime's own version.
"""

import json
import os
import shutil
import subprocess

from conftest import cli, write

MODULES = """
    json csv re decimal pathlib dataclasses collections itertools statistics fractions datetime
    struct textwrap heapq zlib
""".split()  # noqa: SIM905
# These hang or crash the native Python too.
LEFT_OUT = [
    "_reentrant_",
    "test_sniff_",
    "test_has_header_regex",
    "half_initialized",
    "test_current_indent_level",
]

RUNNER = """
    import json, sys, unittest
    def cases(suite):
        for test in suite:
            yield from cases(test) if isinstance(test, unittest.TestSuite) else [test]
    name, *only = sys.argv[1].split()
    found = cases(unittest.defaultTestLoader.loadTestsFromName(f"test.test_{name}"))
    wanted = [it for it in found if not any(part in it.id() for part in sys.argv[2:])]
    wanted = [it for it in wanted if not only or it.id() in only]
    result = unittest.TextTestRunner(buffer=True).run(unittest.TestSuite(wanted))
    failed = {it.id().split()[0] for it, _ in result.failures + result.errors}
    print(json.dumps([name, result.testsRun - len(result.skipped) - len(failed), sorted(failed)]))
"""


def test_cpythons_own_tests():
    shutil.copytree(os.environ["CREEL_CPYTHON_TESTS"], "test", ignore_dangling_symlinks=True)
    write("runner.py", RUNNER)
    write("modules", "\n".join(MODULES))
    ran = cli("run", "--each-line", "modules", "--input", "test", "runner.py", "{}", *LEFT_OUT)
    results = [json.loads(line) for line in ran.out.splitlines()]
    assert [name for name, passed, _ in results if passed > 20] == MODULES

    print(sum(passed for _, passed, _ in results), "passed")
    failures = [f"{name} {test}" for name, _, failed in results for test in failed]
    assert list(filter(passes_natively, failures)) == []


def passes_natively(test):
    command = [os.environ["CREEL_NATIVE_PYTHON"], "runner.py", test]
    ran = subprocess.run(command, capture_output=True, check=False)
    return ran.returncode == 0 and not json.loads(ran.stdout)[2]
