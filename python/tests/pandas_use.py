"""pandas in scripts and in an executor's calls. `tests/suites/numpy` runs this."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from conftest import cli, write

import creel
from creel import _values


def test_everyday_work_gives_the_native_results():
    script = Path(__file__).with_name("pandas_script.py")
    native = subprocess.check_output([sys.executable, script], text=True)
    ran = cli("run", "--with", "pandas", script, timeout=600)
    assert ran.out == native and "Warning" not in ran.err


def test_pure_python_packages_work_beside_it():
    source = """
        import pandas as pd
        pd.DataFrame({"town": ["Nîmes"], "size": [2**40]}).to_excel("towns.xlsx", index=False)
        print(pd.read_excel("towns.xlsx").style.to_string(), end="")
    """
    write("main.py", source)
    packages = ["--with", "pandas", "--with", "openpyxl==3.1.5", "--with", "jinja2==3.1.6"]
    ran = cli("run", *packages, "main.py", timeout=600)
    assert ran.out == " town size\n0 Nîmes 1099511627776\n"


def test_a_package_that_depends_on_pandas_gets_it_and_the_versions_beside_it():
    write("main.py", "import vega_datasets, pandas\nprint(pandas.Series([1, 2]).sum())")
    assert cli("run", "--with", "vega-datasets==0.9.0", "main.py", timeout=600).out == "3\n"
    refused = cli(
        "run", "--with", "vega-datasets==0.9.0", "--with", "six==1.16.0", "main.py", code=125
    )
    assert "six==1.17.0 is built into" in refused.err


def sample():
    days = pd.date_range("2024-03-30", periods=3, tz="Europe/Paris")
    return pd.DataFrame(
        {
            "text": ["é", None, "é"],
            "whole": [1, 2**40, 3],
            "nullable": pd.array([2**62 + 1, None, 3]),
            "flag": [True, False, True],
            "zoned": days,
            "day": pd.to_datetime(["2024-01-02", None, "1890-03-04"]),
            "span": days - days[0],
            "month": pd.period_range("2024-01", periods=3, freq="M"),
            "bin": pd.cut([0.5, 1.5, 9], [0, 1, 2]),
            "mixed": [(1, 2), pd.NA, days[0]],
            "objects": pd.Series(["a", "b", "c"], dtype=object),
        }
    )


def test_frames_pass_to_and_from_calls():
    frame = sample()
    frames = [frame, frame[:0], frame[[]], frame.set_index(["text", "zoned"]), frame[["day"] * 2]]
    frames.append(frame.pivot_table("whole", "month", ["text", "flag"], "sum").reset_index())
    scalars = [frame[it][0] for it in ("zoned", "span", "month", "bin")] + [pd.NaT, pd.NA]
    with creel.Executor(packages=["pandas"]) as pool:
        for sent, back in zip(frames, pool.map(lambda it: it, frames), strict=True):
            pd.testing.assert_frame_equal(back, sent)
        assert repr(pool.submit(list, scalars).result()) == repr(scalars)
        sums = pool.submit(lambda it: it.groupby("bin")["whole"].sum(), frame).result()
        pd.testing.assert_series_equal(sums, frame.groupby("bin")["whole"].sum())
        with pytest.raises(TypeError, match="`DataFrameGroupBy` cannot be returned"):
            pool.submit(lambda it: it.groupby("text"), frame).result()


HUGE = {"range": [0, 30_000_000, 1]}
TIME = {"array": ["<M8[s]", {"tuple": [1]}, False, "QQAAAAAAAAA="]}


@pytest.mark.parametrize(
    "parts",
    [
        ["zoned", TIME, "dateutil/Europe/Paris"],
        ["series", None, {"pandas": ["range", None, HUGE]}, HUGE],
        ["levels", [None], {"pandas": ["range", None, HUGE]}],
        ["nullable", [HUGE], "str"],
        ["nullable", ["a"], "U30000000"],
    ],
)
def test_a_hostile_frame_is_refused(parts):
    with pytest.raises(creel.TaskError, match="is malformed"):
        _values.decode_reply(json.dumps([[{"pandas": parts}], None]).encode(), 1, {})
