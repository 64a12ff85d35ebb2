"""The runtime's entry point. Its arguments are a script's path and that script's own arguments.

The top level of this module runs once, while the runtime is built, and the memory that it leaves is
the snapshot from which every task starts. Only `Run.run` runs in a task.
"""

import gc

from creel_runtime import adaptations, https, library, packages, script
from wit_world import exports
from wit_world.imports import exit as wasi_exit

library.embed(packages.read_recipes())
adaptations.apply()
https.install()
library.preload()
packages.preload()
# A collection in a task would otherwise write to every page of the snapshot.
gc.collect()
gc.freeze()


class Run(exports.Run):
    def run(self) -> None:
        adaptations.refresh()
        packages.refresh()
        if code := script.run():
            wasi_exit.exit_with_code(code)
