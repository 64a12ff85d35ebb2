"""NumPy in scripts and in an executor's calls. `tests/suites/numpy` runs this."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import cli, write

import creel
from creel import _values

SUM = "import numpy as np\nprint(np.arange(100_000).sum())\n"
SEEDED = """
    import json
    import numpy as np
    draws = {}
    for name in "PCG64", "MT19937", "Philox", "SFC64":
        rng = np.random.Generator(getattr(np.random, name)(7))
        draws[name] = [
            rng.random(1000), rng.integers(0, 1 << 40, 1000), rng.normal(size=1000),
            rng.exponential(size=1000), rng.poisson(40, 1000), rng.binomial(100, 0.3, 1000),
            rng.permutation(1000), rng.choice(50, 1000), rng.gamma(2.5, size=1000),
            rng.choice(10**10, 3, replace=False),
        ]
    np.random.seed(7)
    draws["legacy"] = [
        np.random.rand(1000), np.random.randn(1000), np.random.randint(0, 1 << 40, 1000),
        np.random.randint(0, 100_000, 1000) ** 2, np.random.permutation(1000),
        np.random.poisson(1e5, 1000) ** 2, np.random.binomial(10**6, 0.3, 1000) ** 2,
        np.random.choice(2, 1000, p=[0.4, 0.6]), np.random.multinomial(9, [0.5, 0.5], 100),
    ]
    print(json.dumps({name: [[str(it.dtype), it.tolist()] for it in draws[name]] for name in draws}))
"""


def test_numpy_comes_from_a_flag_a_file_or_the_script(anywhere):
    write("sum.py", SUM)
    write("requirements.txt", "NumPy >= 1.26\n")
    write("inline.py", "# /// script\n# dependencies = ['numpy']\n# ///\n" + SUM)
    flag, file = ["--with", "numpy", "sum.py"], ["--requirements", "requirements.txt", "sum.py"]
    for command in flag, file, ["inline.py"]:
        ran = cli("run", *command)
        assert ran.out == "4999950000\n" and "installing" not in ran.err
    assert "only numpy 2." in cli("run", "--with", "numpy<2", "sum.py", code=125).err
    assert "`with` option" in cli("run", "sum.py", code=1).err


def test_a_package_that_depends_on_numpy_gets_it():
    write("main.py", "import numpy_financial\nprint(numpy_financial.npv(0, [1, 2]))")
    for _ in range(2):
        assert cli("run", "--with", "numpy-financial==1.0.0", "main.py").out == "3.0\n"


def test_seeded_results_equal_the_native_ones():
    write("seeded.py", SEEDED)
    native = json.loads(subprocess.check_output([sys.executable, "seeded.py"]))
    assert json.loads(cli("run", "--with", "numpy", "seeded.py").out) == native


def test_integers_and_counts_do_not_wrap_at_32_bits():
    write(
        "main.py",
        """
        import numpy as np
        x = np.zeros(70_000, int)
        counts = np.bincount(x), np.histogram(x, 1)[0], np.unique(x, return_counts=True)[1]
        print(*[it[0] ** 2 for it in counts], np.count_nonzero(x + 1) ** 2, (x == 0).sum() ** 2)
        np.square(np.argmax(x))
        print(np.square(70_000), np.power(70_000, 2), np.left_shift(19_140_625, 8))
        print(np.repeat([7], np.array([2])))
        np.repeat([7], np.array([2**32 + 2]))
        """,
    )
    ran = cli("run", "--with", "numpy", "main.py", code=1)
    assert ran.out.split() == ["4900000000"] * 8 + ["[7", "7]"] and "OverflowError" in ran.err


def test_tasks_that_set_no_seed_draw_different_numbers():
    write(
        "draw.py", "import numpy as np\nprint(np.random.rand(), np.random.default_rng().random())"
    )
    assert len(set(cli("run", "--with", "numpy", "--array", "1-5", "draw.py").out.split())) == 10


def test_large_arrays_are_loaded_and_saved():
    np.save("in.npy", array := np.arange(1_000_000) / 3)
    write("double.py", "import numpy as np\nnp.save('out.npy', 2 * np.load('in.npy'))")
    cli("run", "--with", "numpy", "--input", "in.npy", "--output", "out.npy", "double.py")
    assert np.array_equal(np.load(Path("out.npy")), 2 * array)


def test_arrays_pass_to_and_from_calls():
    values = [
        np.arange(24.0).reshape(2, 3, 4).T,
        np.array(["é", "xyz"]),
        np.zeros((0, 3), ">i2"),
        np.array(5),
        np.array([(1, [2.5, 3.5])], [("id", "i8"), ("at", "f4", 2)]),
        np.array([(1, 2.5)], [("x", "i8"), ("y", "f8")]),
        np.array(["2020-01-01"], "M8[D]"),
        np.float32(1.5),
        np.bool_(True),
    ]
    with creel.Executor(packages=["numpy"]) as pool:
        for sent, back in zip(values, pool.map(lambda it: it, values), strict=True):
            assert (type(back), back.dtype, back.shape) == (type(sent), sent.dtype, sent.shape)
            assert np.array_equal(back, sent)
        assert pool.submit(lambda it: it[["y", "x"]], values[5]).result().tolist() == [(2.5, 1)]
        solved = pool.submit(np.linalg.solve, np.eye(2) * 2, np.ones(2)).result()
        solved += 1
        assert solved.tolist() == [1.5, 1.5]
        assert pool.submit(lambda it: f"{it} {it.mean()}", np.ones(2)).result() == "[1. 1.] 1.0"
        with pytest.raises(ValueError, match="axis 3 is out of bounds"):
            pool.submit(np.sum, np.ones(2), 3).result()
        for refused in lambda: np.array([{}]), lambda: np.ma.masked_less([1, 2], 2):
            with pytest.raises(TypeError, match="cannot be returned"):
                pool.submit(refused).result()
        with pytest.raises(TypeError, match="longdouble"):
            pool.submit(len, np.ones(2, np.longdouble))


@pytest.mark.parametrize(
    ("description", "shape"),
    [
        ("|O", {"tuple": [1]}),
        ([{"tuple": ["at", "|O"]}], {"tuple": [1]}),
        # NumPy would divide by this zero, and the process would die.
        ("<M8[s/0]", {"tuple": [1]}),
        ([{"tuple": ["a", "<f8"]}, {"tuple": ["b", [], {"tuple": [9999, 9999]}]}], {"tuple": [1]}),
        ("<f8", {"range": [0, 30_000_000, 1]}),
        ("<f8", {"tuple": [1 << 40, 0]}),
    ],
)
def test_a_hostile_array_is_refused(description, shape):
    array = {"array": [description, shape, False, "QUFBQUFBQUE="]}
    with pytest.raises(creel.TaskError, match="an array's"):
        _values.decode_reply(json.dumps([[array], None]).encode(), 1, {})
