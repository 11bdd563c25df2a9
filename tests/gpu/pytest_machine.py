"""A pytest plugin that keeps one machine's tests, and prints results for scripts/check-gpu.

Each result is printed at once, so that it is known even if a later test hangs.
"""


def pytest_addoption(parser):
    parser.addoption("--machine", choices=("gpu", "stand-in"), help="keep only its tests")


def machine_of(test):
    if "machine" in test.fixturenames:
        return test.callspec.params["machine"]
    if test.originalname.endswith("_on_a_gpu"):
        return "gpu"
    return "stand-in" if "on_standin" in test.fixturenames else None


def pytest_collection_modifyitems(config, items):
    items[:] = [test for test in items if machine_of(test) == config.getoption("machine")]


def pytest_report_teststatus(report):
    """No dots, which would come before the first word of a line."""
    is_result = report.when == "call" or not report.passed
    return report.outcome if is_result else "", "", ""


def pytest_runtest_logreport(report):
    name = report.nodeid.rpartition("/")[2]
    if report.skipped:
        reason = getattr(report, "wasxfail", None)
        reason = report.longrepr[2].removeprefix("Skipped: ") if reason is None else reason
        print(f"skipped  {name}: {reason}")
    elif report.failed or report.when == "call":
        print(f"{report.outcome:8} {name}")


def pytest_collectreport(report):
    if not report.passed:
        pytest_runtest_logreport(report)
