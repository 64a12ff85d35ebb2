"""NumPy's own tests pass in a sandbox. `tests/suites/numpy` runs this."""

import collections
import json
import os
import shutil
from pathlib import Path

from conftest import cli

# NumPy skips many tests on WebAssembly itself, and the runner skips those that use `ctypes`, `mmap`
# or `dup`. These fail.
KNOWN_FAILURES = {
    # They need `ctypes` or `dup` in another way.
    "test_deprecations.py::TestCtypesGetter::test_not_deprecated",
    "test_multiarray.py::TestIO::test_fromfile_bad_dup",
    # They need the processor's floating-point flags.
    "test_umath.py::TestSpecialFloats::test_exp2",
    "test_umath.py::TestSpecialFloats::test_exp_exceptions",
    # They take the default integer to be as wide as an index or a C `long`, and
    # `runtimes/numpy/int64.patch` makes it wider.
    "test_array_api_info.py::test_default_dtypes",
    "test_linalg.py::test_empty_matrix_rank",
    "test_numeric.py::TestNonzero::test_count_nonzero_axis_all_dtypes",
    "test_randomstate.py::test_integer_dtype",
    "test_randomstate.py::test_integer_repeat",
    "test_stringdtype.py::test_arrfuncs_zeros",
    "test_deprecations.py::TestAppendScalarPromotion::test_unchanged_scalar_promotion",
    "test_randomstate_regression.py::TestRegression::test_choice_return_dtype",
    "test_ufunc.py::TestUfunc::test_axis_argument",
    "test_ufunc.py::TestUfunc::test_cumsum_scalar_out_shape_mismatch",
    "test_ufunc.py::TestUfunc::test_operand_flags",
}


def test_numpys_own_tests():
    source = Path(os.environ["CREEL_NUMPY_SOURCE"])
    for package in "_core", "fft", "linalg", "random":
        shutil.copytree(source / f"numpy/{package}/tests", f"upstream/numpy/{package}/tests")
    shutil.copy(source / "pytest.ini", "upstream")
    # Later releases of Hypothesis need native code.
    packages = ["--with", "numpy", "--with", "pytest==9.2.0", "--with", "hypothesis==6.140.0"]
    files = ["--input", "upstream", "--each-file", "upstream/numpy/*/tests/test_*.py"]
    runner = Path(__file__).with_name("numpy_runner.py")
    ran = cli("run", *packages, *files, "--memory", "3GiB", runner, "{}", timeout=3600)

    counts, failures = collections.Counter(), {}
    for line in ran.out.splitlines():
        if line.startswith("[{"):
            more_counts, more_failures = json.loads(line)
            counts.update(more_counts)
            failures.update({name.partition("[")[0]: why for name, why in more_failures.items()})
    print(dict(counts))
    print(*(f"{name}: {failures[name]}" for name in failures.keys() - KNOWN_FAILURES), sep="\n")
    assert failures.keys() == KNOWN_FAILURES
    assert counts["passed"] > 37_000
