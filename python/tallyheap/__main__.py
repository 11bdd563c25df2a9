"""Starts the `tallyheap` program that came with the package."""

import os
import signal
import sys

from tallyheap._library import PACKAGE


def main() -> None:
    # Python ignores these two, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    if sys.argv[1:2] == ["doctor"]:
        # This environment's frameworks are the ones in question, even where it is not activated.
        sys.argv[2:2] = ["--python", sys.executable]
    os.execv(PACKAGE / "bin" / "tallyheap", ["tallyheap", *sys.argv[1:]])


if __name__ == "__main__":
    main()
