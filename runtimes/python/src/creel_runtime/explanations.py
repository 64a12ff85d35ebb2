"""Says why something that works under a native Python has failed in a sandbox."""

import sys

_NO_TLS = "the runner does TLS for `urllib.request` and `requests`, which need no more"
_MISSING = {
    "ssl": _NO_TLS,
    "ctypes": "a sandbox cannot load native code",
    "bz2": "it was built without that compressor; `gzip` and `zlib` are here",
    "lzma": "it was built without that compressor; `gzip` and `zlib` are here",
    "zstd": "it was built without that compressor; `gzip` and `zlib` are here",
    "multiprocessing": "a sandbox cannot start processes; run an array of tasks",
    "tkinter": "a sandbox has no display",
    "turtle": "a sandbox has no display",
}


def explain(error: BaseException) -> None:
    """Adds a note to an error whose cause is the sandbox."""
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        error.add_note(_why_missing(error.name))
    elif isinstance(error, FileNotFoundError):
        error.add_note(
            "A task has only the files that its job's `input` option names. One that was given by "
            "an absolute path has only its last part here."
        )
    elif isinstance(error, RuntimeError) and "start new thread" in str(error):
        error.add_note("A sandbox has one thread. Use `asyncio`, or run an array of tasks.")


def _why_missing(module: str) -> str:
    if module not in sys.stdlib_module_names:
        return (
            f"A task has only the standard library, the modules beside its script, and the "
            f"packages that its job names.\nhelp: add the package that has `{module}` to the "
            f"job's `with` option, an executor's `packages`, or the script's inline metadata"
        )
    reason = _MISSING.get(module.lstrip("_"), "it needs a part of Unix that WASI lacks")
    return f"This Python has no `{module.lstrip('_')}`: {reason}."
