import sys
import textwrap

import pytest
import standin
from machines import HAS_GPU, Machine


@pytest.fixture(scope="session")
def on_standin():
    return Machine(standin.environment())


@pytest.fixture(scope="session", params=["stand-in", "gpu"] if HAS_GPU else ["stand-in"])
def machine(request):
    return Machine({}) if request.param == "gpu" else request.getfixturevalue("on_standin")


@pytest.fixture
def cuda_python(on_standin, tmp_path):
    """Runs a script on the stand-in, with the common imports. Its assertions are the test's."""

    def run(code, **variables):
        script = tmp_path / "script.py"
        imports = (
            "import tallyheap, torch\nfrom pytest import raises\nfrom scenarios.rig import *\n"
        )
        script.write_text(imports + textwrap.dedent(code))
        path = f"{standin.build_folder() / 'python'}:{standin.HERE}"
        return on_standin.run(sys.executable, script, PYTHONPATH=path, **variables)

    return run
