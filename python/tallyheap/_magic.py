"""What `%load_ext tallyheap` calls."""

from typing import Any


def load_ipython_extension(shell: Any) -> None:
    from tallyheap._cell import CellMagic

    shell.register_magic_function(CellMagic(shell).run, "cell", "tallyheap")
