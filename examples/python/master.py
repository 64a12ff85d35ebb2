"""A master that prints the commonest words of its input files, with a container for each file.

creel run --input mapper.wasm --input a.txt --input b.txt master.wasm
"""

import heapq
import sys
from collections import Counter
from dataclasses import dataclass, replace

from wit_world import exports
from wit_world.imports import containers, contents, journal, master, types

MAPPER = "mapper.wasm"
TOP = 10
READ_BYTES = 4 << 20
NOTHING = types.Invocation(args=[], env=[], inputs=[], outputs=[], stdin=None, feed=None)


class JobError(Exception):
    """Ends the application, with this message."""


@dataclass
class Running:
    task: types.Task
    node: str


class WordCount:
    def __init__(self, registration: master.Registration) -> None:
        step = registration.job.steps[0]
        files = {
            file.path: file.source.value
            for file in step.template.invocation.inputs
            if isinstance(file.source, types.Source_File)
        }
        if MAPPER not in files:
            raise JobError(f"{MAPPER} is not among the inputs\nhelp: add `--input {MAPPER}`")
        program = types.Program(MAPPER, files.pop(MAPPER), step.template.program.visibility)
        self.template = replace(step.template, program=program, invocation=NOTHING)
        self.words = Counter[bytes]()
        done = self.replay(registration.journal_batches)
        self.waiting = [
            types.Task(types.TaskName(number, number + 1, path), replace(NOTHING, stdin=text))
            for number, (path, text) in enumerate(files.items())
            if number not in done
        ]
        self.running: dict[int, Running] = {}
        self.starts = Counter[int]()
        self.wanted = len(self.waiting)
        self.request = containers.ask(containers.Need(step.resources, 0, None), self.wanted)

    def replay(self, batches: int) -> set[int]:
        """Counts what earlier attempts finished, and returns those tasks' ids."""
        done = set()
        for entry in (entry for batch in range(batches) for entry in journal.read(batch)):
            if isinstance(entry, journal.Entry_Task):
                self.count(entry.value)
                done.add(entry.value.name.id)
        return done

    def run(self) -> Counter[bytes]:
        while self.waiting or self.running:
            for event in master.events(None):
                match event:
                    case master.Event_Granted(grant):
                        self.start(grant)
                    case master.Event_Outcomes(ran):
                        self.record(self.running.pop(ran.container), ran.tasks[0][1])
                    case master.Event_Ended(ended) if ended.container in self.running:
                        self.ask_again(self.running.pop(ended.container).task)
                    case master.Event_Refused(refusal):
                        raise JobError(refusal.error.message)
                    case master.Event_Call(call):
                        master.answer(call.id, b"%d words so far" % self.words.total())
        return self.words

    def start(self, grant: master.Grant) -> None:
        task = self.waiting.pop()
        commands: list[containers.Command] = [
            containers.Command_Start(self.template),
            containers.Command_Run([task]),
            containers.Command_Close(),
        ]
        containers.send([containers.Order(grant.container, command) for command in commands])
        self.running[grant.container] = Running(task, grant.node)
        self.starts[task.name.id] += 1

    def ask_again(self, lost: types.Task) -> None:
        self.waiting.append(lost)
        self.wanted += 1
        containers.want(self.request, self.wanted)

    def record(self, ran: Running, outcome: types.Outcome) -> None:
        name = ran.task.name
        result = journal.TaskResult(name, self.starts[name.id], ran.node, outcome)
        journal.append([journal.Entry_Task(result)])
        self.count(result)

    def count(self, result: journal.TaskResult) -> None:
        if failure := result.outcome.failure:
            raise JobError(f"{result.name.item}: {failure.message}")
        for line in read_all(result.outcome.stdout).splitlines():
            word, count = line.split(b"\t")
            self.words[word] += int(count)


def read_all(content: types.Content) -> bytes:
    if isinstance(content, types.Content_Inline):
        return content.value
    offsets = range(0, content.value.size, READ_BYTES)
    return b"".join(contents.read(content, offset, READ_BYTES) for offset in offsets)


class Run(exports.Run):
    def run(self) -> None:
        try:
            words = WordCount(master.register()).run()
        except JobError as error:
            master.finish(1, str(error))
        else:
            # Not `most_common`: it imports heapq as it runs, and only what the build saw is there.
            top = heapq.nlargest(TOP, words.items(), key=lambda pair: pair[1])
            sys.stdout.buffer.writelines(b"%b\t%d\n" % pair for pair in top)
            sys.stdout.flush()
            master.finish(0, f"counted {words.total()} words")
