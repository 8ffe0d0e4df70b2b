"""The entry point of the `simcut` command."""

import gc
import os
import signal
import sys


def run() -> None:
    # Imports create millions of long-lived objects, which each collection would scan again.
    gc.set_threshold(200_000)
    # An import needs no cleanup, and may convert KeyboardInterrupt to another exception.
    if (handler := signal.getsignal(signal.SIGINT)) is signal.default_int_handler:
        signal.signal(signal.SIGINT, lambda *_: os._exit(130))
    from simcut.cli import main

    try:
        signal.signal(signal.SIGINT, handler)
        main()
    except KeyboardInterrupt:  # Typer handles it only while a command runs
        sys.exit(130)
    finally:
        gc.freeze()  # skips the collection at exit


if __name__ == "__main__":
    run()
