"""Packages come from the index as wheels, and none of their code runs outside a sandbox."""

from pathlib import Path

from conftest import cli, write

RENDER = "import jinja2\nprint(jinja2.Template('{{ 6 * 7 }} {{ \"<\" | e }}').render())\n"


def test_packages_from_a_flag_a_file_or_the_script_are_installed_once():
    write("render.py", RENDER)
    Path("requirements.txt").write_bytes("# ours\r\n\r\njinja2==3.1.6\r\n".encode("utf-16"))
    write("inline.py", "# /// script\n# dependencies = ['jinja2==3.1.6']\n# ///\n" + RENDER)
    assert "installed Jinja2 3.1.6" in cli("run", "--with", "jinja2==3.1.6", "render.py").err
    for command in ["--requirements", "requirements.txt", "render.py"], ["inline.py"]:
        ran = cli("run", *command)
        assert (ran.out, ran.err) == ("42 &lt;\n", "")


def test_a_task_cannot_change_a_package():
    write("main.py", "import six\nopen(six.__file__, 'a')")
    assert "PermissionError" in cli("run", "--with", "six", "main.py", code=1).err


def test_a_package_that_needs_native_code_is_refused_by_name():
    write("main.py", "print('ran')")
    ran = cli("run", "--with", "pydantic", "main.py", code=125)
    assert "pydantic_core" in ran.err and "needs native code" in ran.err and not ran.out


def test_no_package_is_built():
    write("main.py", "")
    write("evil/setup.py", f"open({str(Path('ran').absolute())!r}, 'w')")
    write("requirements.txt", f"-e {Path('evil').absolute()}")
    assert (
        "nothing may be built"
        in cli("run", "--requirements", "requirements.txt", "main.py", code=125).err
    )
    assert "docopt" in cli("run", "--with", "docopt==0.6.2", "main.py", code=125).err
    assert not Path("ran").exists()


def test_numpy_without_its_runtime_names_the_command_that_builds_it():
    write("main.py", "import numpy")
    assert "`runtimes/build numpy`" in cli("run", "--with", "numpy", "main.py", code=125).err
