"""The entry point of the `livestock` process, with settings that shorten its startup and exit."""

import atexit
import gc
import logging
import os
import sys
from contextlib import suppress
from typing import NoReturn

from livestock_vision.cli.main import main

# With the default threshold, repeated collections during the import of PyTorch take a seventh of the startup time.
_COLLECTION_THRESHOLD = 50_000


def run_process() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its code.

    The process exits after its threads and the libraries' exit handlers have finished, but without destroying every
    imported module, which takes over a second with PyTorch. `gc.freeze` would also skip that, but makes the nanobind
    extensions that PyTorch loads report leaks.
    """
    exit_code: int | None = None

    def skip_module_teardown() -> None:
        if exit_code is None:  # an exception ended the command
            return
        logging.shutdown()
        for stream in (sys.stdout, sys.stderr):
            with suppress(OSError, ValueError, AttributeError):  # closed or absent
                stream.flush()
        os._exit(exit_code)

    # Exit handlers run in reverse order, so this one follows those of the libraries that the command imports.
    atexit.register(skip_module_teardown)
    gc.set_threshold(_COLLECTION_THRESHOLD)
    exit_code = main(sys.argv[1:])
    sys.exit(exit_code)
