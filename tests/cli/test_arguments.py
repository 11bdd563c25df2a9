"""How every command reads its command line."""

import pytest
from trace_files import lifetimes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--js"], "unknown option '--js'"),
        (["--h"], "unknown option '--h'"),
        (["--he"], "unknown option '--he'"),
        (["-x"], "unknown option '-x'"),
        (["-hx"], "unknown option '-hx'"),
        (["--json=1"], "--json takes no value"),
        (["--top"], "--top needs a value: N"),
        (["--top", "--json"], "--top takes a whole number, not '--json'"),
        (["--top=0"], "--top must be at least 1"),
    ],
)
def test_a_mistake_is_named(cli, arguments, message):
    done = cli("report", "file", *arguments)
    assert done.returncode == 2 and message in done.stderr


def test_flags_and_operands_mix_whatever_the_environment(cli, save, tmp_path, monkeypatch):
    monkeypatch.setenv("POSIXLY_CORRECT", "1")
    save(lifetimes((0, 1, 100)), "a")
    save(lifetimes((0, 1, 300)), "--b")
    done = cli("diff", "--top=3", "a", "--json", "--", "--b", cwd=tmp_path)
    assert '"change_bytes": 200' in done.stdout
