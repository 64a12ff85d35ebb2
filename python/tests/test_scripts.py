"""Scripts run wherever a program does."""

import json
import shutil
from pathlib import Path

from conftest import EXAMPLES, address, cli, status, write


def test_a_script_gets_its_arguments_its_modules_and_nothing_else(anywhere):
    write(
        "src/main.py",
        "import argparse, glob, sys, helper\nprint(sys.argv, helper.ANSWER)\n"
        "print(sorted(glob.glob('**/*.*', recursive=True)))\nsys.exit(3)",
    )
    write("src/helper.py", "from tools.deep import ANSWER  # import private")
    write("src/tools/__init__.py", "")
    write("src/tools/deep.py", "ANSWER = 42")
    write("src/private.py", "")
    arguments, files = cli("run", "src/main.py", "--flag", "é", code=3).out.splitlines()
    assert arguments == "['src/main.py', '--flag', 'é'] 42"
    assert "private" not in files and "src/tools/deep.py" in files


def test_an_array_and_a_workflow(anywhere):
    write("square.py", "import sys\nprint(int(sys.argv[1]) ** 2)")
    assert cli("run", "--array", "1-4", "square.py").out == "1\n4\n9\n16\n"
    write("make.py", "f = open('made.txt', 'w')\nf.write('never closed')")
    write("show.py", "print(open('made.txt').read())")
    write(
        "job.toml",
        """
        [steps.make]
        program = "make.py"
        output = "made.txt"
        [steps.show]
        program = "show.py"
        after = ["make"]
    """,
    )
    for _ in range(2):
        assert cli("run", "job.toml").out == "never closed\n"


def test_a_mapreduce_with_a_combiner(anywhere):
    shutil.copy(EXAMPLES / "mapper.py", ".")
    write(
        "add.py",
        r"""
        import itertools, sys
        for key, lines in itertools.groupby(sys.stdin, lambda line: line.split("\t")[0]):
            print(key, sum(int(line.split("\t")[1]) for line in lines), sep="\t")
    """,
    )
    write("text", "to be or not to be\n" * 1000)
    programs = ["--mapper", "mapper.py", "--combiner", "add.py", "--reducer", "add.py"]
    cli("mapreduce", *programs, "--input", "text", "--output", "counts")
    assert Path("counts/part-00000").read_text() == "be\t2000\nnot\t1000\nor\t1000\nto\t2000\n"


def test_the_example_master(anywhere):
    shutil.copytree(EXAMPLES, ".", dirs_exist_ok=True)
    write("books/a.txt", "to be or not to be to")
    write("books/b.txt", "".join(f"be {word} " for word in range(10_000)))
    command = ["run", "--master", "--input", "mapper.py", "--input", "books", "master.py", "books"]
    assert cli(*command).out.startswith("be\t10002\nto\t3\n")
    assert (
        "mapper.py" in cli("run", "--master", "--input", "books", "master.py", "books", code=1).err
    )


def test_a_restarted_master_runs_only_what_has_no_result(cluster, gate):
    write("task.py", "import random\nprint(random.getrandbits(64))")
    write(
        "plan.py",
        f"""
        import socket
        from creel import master
        from wit_world.imports import journal
        with master.Pool("task.py") as pool:
            for number in range(5):
                pool.submit(str(number))
            drawn = sorted(int(result.stdout) for result in pool.results())
        journal.flush()
        with socket.create_connection({gate.getsockname()}) as gate:
            gate.sendall(str(drawn).encode() + b"\\n")
            gate.recv(1)
    """,
    )
    options = ["--master", "--input", "task.py", "--allow-net", address(gate)]
    app = cli("submit", *options, "plan.py").out.strip()
    with gate.accept()[0] as first:
        drawn = first.makefile().readline()
        cluster.kill_runner()
        with gate.accept()[0] as second, second.makefile() as lines:
            assert lines.readline() == drawn and len(set(json.loads(drawn))) == 5
    cli("wait", app)
    assert status(app)["tasks"]["succeeded"] == 5


def test_a_script_that_is_an_item_brings_modules_only_from_a_folder_of_its_own(anywhere):
    for folder in "shared", "own/bo":
        write(f"{folder}/main.py", "import answers\nprint(answers.FIRST)")
        write(f"{folder}/answers.py", "FIRST = 42")
    assert cli("run", "--each-file", "own/*/main.py", "{}").out == "42\n"
    assert "42" not in cli("run", "--each-file", "shared/m*.py", "{}", code=1).out
