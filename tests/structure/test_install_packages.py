"""scripts/install-packages, run against stand-ins for the system's package tools."""

import os
import subprocess

import pytest


@pytest.fixture
def install(root, tmp_path):
    """Returns the finished script, and the apt-get commands that it ran."""
    log = tmp_path / "apt.log"
    log.touch()

    def run(*groups, user, sudo=False, missing="cmake|valgrind"):
        tools = {
            "id": f"echo {user}",
            "sudo": 'shift; exec "$@"' if sudo else "exit 1",
            "apt-get": f'echo "$@" >> "{log}"',
            "dpkg-query": f"case $4 in {missing}) exit 1;; esac; echo install ok installed",
        }
        for name, body in tools.items():
            (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
            (tmp_path / name).chmod(0o755)
        finished = subprocess.run(
            [root / "scripts" / "install-packages", *groups],
            env={"PATH": f"{tmp_path}:{os.defpath}"},
            capture_output=True,
            text=True,
            check=False,
        )
        return finished, log.read_text().splitlines()

    return run


@pytest.mark.parametrize(("user", "sudo"), [(0, False), (1000, True)], ids=["root", "sudo"])
def test_only_the_missing_packages_of_the_groups_are_installed(install, user, sudo):
    finished, commands = install("build", "lint", user=user, sudo=sudo)
    assert finished.returncode == 0
    assert commands == ["update -qq", "install -y --no-install-recommends cmake -qq"]


def test_a_user_who_may_not_install_is_given_the_command(install):
    finished, commands = install("build", "bench", user=1000)
    assert (finished.returncode, commands) == (1, [])
    assert "sudo apt-get install -y --no-install-recommends cmake valgrind\n" in finished.stderr


def test_nothing_happens_when_nothing_is_missing(install):
    finished, commands = install("build", user=1000, missing="nothing")
    assert (finished.returncode, finished.stderr, commands) == (0, "", [])
