"""Each layer includes only itself and the layers before it, and so does each folder of the pool."""

import re

POOL_FOLDERS = ["core", "order", "account", "memory", "cache", "reclaim", "policy", "serve", "api"]
LAYERS = [
    "include/tallyheap",
    "src/base",
    "src/place",
    "src/ledger",
    "src/backend",
    "src/observe",
    "src/ipc",
    "src/pool/pool.h",
    *(f"src/pool/{folder}" for folder in POOL_FOLDERS),
    "src/wrap",
    "src/device",
    "src/analysis",
    "src/check",
    "src/dry_run",
    "src/cli",
    "python",
]
INCLUDE = re.compile(r'^\s*#\s*include\s*[<"]([^>"]+)[>"]', re.MULTILINE)


def layer_of(path, root):
    ranks = [rank for rank, layer in enumerate(LAYERS) if path.is_relative_to(root / layer)]
    assert ranks, f"{path} belongs to no layer"
    return ranks[0]


def own_includes(root):
    """Yields each source file with each of the project's headers that it includes."""
    for top in ("include", "src", "python"):
        for source in sorted((root / top).rglob("*")):
            if source.suffix not in (".c", ".h", ".cpp"):
                continue
            for name in INCLUDE.findall(source.read_text()):
                places = (
                    folder / name for folder in (source.parent, root / "src", root / "include")
                )
                if header := next((place for place in places if place.is_file()), None):
                    yield source, header.resolve()


def includes_out_of_order(root):
    return [
        f"{source.relative_to(root)} includes {header.relative_to(root)}"
        for source, header in own_includes(root)
        if layer_of(header, root) > layer_of(source, root)
    ]


def test_no_layer_includes_a_later_one(root):
    assert list(own_includes(root))
    assert includes_out_of_order(root) == []


def test_an_include_out_of_order_is_found_however_it_is_spelled(tmp_path):
    files = {
        "src/base/lock.h": "",
        "src/pool/pool.h": '#include "base/lock.h"\n#include <stdio.h>',
        "src/base/one.c": '#include "pool/pool.h"',
        "src/base/two.c": '# include "../pool/pool.h"',
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert includes_out_of_order(tmp_path.resolve()) == [
        "src/base/one.c includes src/pool/pool.h",
        "src/base/two.c includes src/pool/pool.h",
    ]


def test_other_layers_see_one_header_of_the_pool(root):
    pool = root / "src/pool"
    seen = {
        header.relative_to(pool).as_posix()
        for source, header in own_includes(root)
        if header.is_relative_to(pool) and not source.is_relative_to(pool)
    }
    assert seen == {"pool.h"}


def foreign_writes(folder, text):
    """The structs of other folders that a source assigns to, or whose containers it changes."""
    field = rf"pool->({'|'.join(POOL_FOLDERS)})\."
    changers = r"th_list_(?:append|remove)|th_lookup_(?:insert|remove)|th_books_(?:rise|fall|move)"
    writes = (
        rf"{field}[\w.\[\]]+\s*(?:[-+|&]?=(?!=)|\+\+|--)",
        rf"(?:\+\+|--){field}",
        rf"(?:{changers})\(\s*&{field}",
    )
    return {owner for write in writes for owner in re.findall(write, text)} - {folder}


def test_each_folder_of_the_pool_alone_writes_its_struct(root):
    sources = sorted((root / "src/pool").glob("*/*.[ch]"))
    assert sources
    found = {path.name: foreign_writes(path.parent.name, path.read_text()) for path in sources}
    assert {name: owners for name, owners in found.items() if owners} == {}


def test_a_foreign_write_is_found():
    assert foreign_writes("cache", "pool->order.clock++; pool->cache.uses = 0;") == {"order"}
    assert foreign_writes("api", "th_list_append(&pool->memory.pins, link)") == {"memory"}
    assert foreign_writes("api", "if (pool->order.clock == 0)") == set()
