"""A master that prints the commonest words of its input files, with a task for each file.

creel run --input mapper.wasm --input a.txt --input b.txt master.wasm

The `pool` interface asks for the containers, reuses them, and reruns what is lost or fails.
"""

import heapq
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from wit_world import exports
from wit_world.imports import containers, contents, journal, master, pool, types

MAPPER = "mapper.wasm"
TOP = 10
READ_BYTES = 4 << 20
NOTHING = types.Invocation(args=[], env=[], inputs=[], outputs=[], stdin=None, feed=None)


class JobError(Exception):
    """Ends the application, with this message."""


def map_inputs(registration: master.Registration) -> Iterator[journal.TaskResult]:
    """Yields the mapper's result for each input, starting with those of earlier attempts."""
    step = registration.job.steps[0]
    inputs = step.template.invocation.inputs
    files = {it.path: it.source.value for it in inputs if isinstance(it.source, types.Source_File)}
    if MAPPER not in files:
        raise JobError(f"{MAPPER} is not an input\nhelp: add {MAPPER} to the `input` option")
    program = types.Program(MAPPER, files.pop(MAPPER), step.template.program.visibility)
    tasks = {
        number: types.Task(types.TaskName(number, number + 1, path), replace(NOTHING, stdin=text))
        for number, (path, text) in enumerate(files.items())
    }
    for batch in range(registration.journal_batches):
        for entry in journal.read(batch):
            if isinstance(entry, journal.Entry_Task):
                del tasks[entry.value.name.id]
                yield entry.value

    plan = pool.Plan(
        template=replace(step.template, program=program, invocation=NOTHING),
        need=containers.Need(step.resources, priority=0, locality=None),
        retries=step.retries,
        max_fails=None,
        max_running=None,
        reuse=True,
        speculate=False,
        merge_outputs=[],
    )
    mappers = pool.open(plan)
    pool.push(mappers, list(tasks.values()), near=[])
    while unfinished := pool.status(mappers).unfinished:
        update = pool.poll(timeout=None)
        if update.faults:
            raise JobError(update.faults[0].error.message)
        for event in update.events:
            if isinstance(event, master.Event_Call):
                master.answer(event.value.id, b"%d files to go" % unfinished)
        journal.append([journal.Entry_Task(result) for result in update.results])
        yield from update.results


def read_all(content: types.Content) -> bytes:
    if isinstance(content, types.Content_Inline):
        return content.value
    offsets = range(0, content.value.size, READ_BYTES)
    return b"".join(contents.read(content, offset, READ_BYTES) for offset in offsets)


class Run(exports.Run):
    def run(self) -> None:
        words = Counter[bytes]()
        try:
            for result in map_inputs(master.register()):
                if failure := result.outcome.failure:
                    raise JobError(f"{result.name.item}: {failure.message}")
                for word, count in map(bytes.split, read_all(result.outcome.stdout).splitlines()):
                    words[word] += int(count)
        except JobError as error:
            return master.finish(1, str(error))
        # `most_common` would import heapq as it runs, but only modules that the build saw exist.
        top = heapq.nlargest(TOP, words.items(), key=lambda pair: pair[1])
        sys.stdout.buffer.writelines(b"%b\t%d\n" % pair for pair in top)
        sys.stdout.flush()
        master.finish(0, f"counted {words.total()} words")
