"""The HTML report in a real Chromium."""

import importlib.util
import json
import shutil
import sys

import pytest
from recordings import Recording, leaky, stack_at, train
from selenium import webdriver
from selenium.webdriver.common.action_chains import ActionChains
from selenium.webdriver.support.select import Select
from test_loops import evaluate
from test_report import failing_job
from trace_files import MIB, block, gap, lifetimes, segment, snapshot


@pytest.fixture(scope="module")
def browser():
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or pytest.fail("chromium is not installed")
    for flag in (
        "headless",
        "no-sandbox",
        "disable-dev-shm-usage",
        "disable-background-networking",
        "disable-component-update",
        "window-size=1280,2400",
        "host-resolver-rules=MAP * ~NOTFOUND",
    ):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(
        shutil.which("chromedriver") or pytest.fail("chromedriver is not installed")
    )
    with webdriver.Chrome(options, service) as driver:
        yield driver


@pytest.fixture
def show(browser, cli, save, tmp_path):
    """Opens the page of some traces, and returns a function that finds its elements."""

    def open_page(*traces):
        paths = [save(trace, f"rank{rank}") for rank, trace in enumerate(traces)]
        done = cli("report", *paths, "--html", tmp_path / "page.html")
        assert done.returncode in (0, 1), done.stderr
        browser.get((tmp_path / "page.html").as_uri())
        return lambda selector: browser.find_elements("css selector", selector)

    yield open_page
    assert browser.get_log("browser") == []
    assert browser.execute_script("return performance.getEntriesByType('resource').length") == 0


def texts(elements):
    return [element.text for element in elements]


def test_the_verdict_comes_first_and_the_timeline_zooms(show, browser):
    find = show(leaky(Recording(64 * MIB)))
    assert texts(find("section:not([hidden])"))[0].startswith(
        "Leak: train.py:25 in step keeps 1.00 MiB"
    )
    whole = browser.execute_script("return plot.xAxisRange()")
    [plot] = find("#plot")
    ActionChains(browser, duration=0).move_to_element(plot).click_and_hold().move_by_offset(
        200, 0
    ).release().perform()
    low, high = browser.execute_script("return plot.xAxisRange()")
    assert whole[0] < low < high < whole[1]
    ActionChains(browser, duration=0).move_by_offset(-50, 0).perform()
    assert "step" in find("#readout")[0].text
    ActionChains(browser, duration=0).double_click(plot).perform()
    assert browser.execute_script("return plot.xAxisRange()") == whole


def colors_near_the_end(browser, *levels):
    script = """
        const {width, height} = plot.hidden_;
        const pixels = plot.hidden_ctx_.getImageData(0, 0, width, height).data;
        return arguments[0].map((level) => {
            const [x, y] = plot.toDomCoords(plot.xAxisRange()[1] - 4.5, level).map(Math.round);
            return [...pixels.slice(4 * (y * width + x), 4 * (y * width + x) + 3)];
        })"""
    return browser.execute_script(script, levels)


def test_the_timeline_stacks_by_site(show, browser):
    find = show(train(Recording(64 * MIB), 4))
    choice = Select(find("#stacking")[0])
    choice.select_by_visible_text("by site")
    assert texts(find("#legend .key"))[:2] == [
        "train.py:30 in step 16.00 MiB",
        "train.py:10 in step 8.00 MiB",
    ]
    colors = colors_near_the_end(browser, 3 * MIB, 13 * MIB, 19 * MIB)
    assert colors[0] == colors[1] != colors[2]
    choice.select_by_visible_text("as one total")
    assert find("#legend .key") == []


def test_wrappers_are_folded_in_the_flame_graph(show):
    library = "/env/site-packages/transformers/"
    trace = Recording()
    calls = [("model.py", "forward"), ("generic.py", "wrapper"), ("layers.py", "__call__")]
    trace.alloc(MIB, (*((library + file, 1, name) for file, name in calls), ("/a.py", 1, "main")))
    find = show(trace)
    assert [text.split()[2] for text in texts(find(".frame"))[1:]] == ["main", "forward"]
    find("#everything")[0].click()
    assert len(find(".frame")) == 5


def test_tables_sort_and_the_flame_graph_zooms(show):
    find = show(train(Recording(), 4))
    sizes = ["16.00 MiB", "8.00 MiB", "4.00 MiB", "256.00 KiB", "4 B"]
    for expected in (sizes, sizes[::-1]):
        find("#tables table:last-of-type th")[1].click()
        assert texts(find("#tables table:last-of-type td:nth-child(2)")) == expected
    root, _, state, weights, *_ = find(".frame")
    assert weights.size["width"] == pytest.approx(state.size["width"] / 2, abs=2)
    width = root.size["width"]
    weights.click()
    assert (find(".frame")[-1].text, find(".frame")[-1].size["width"]) == (
        "train.py:10 in step · 8.00 MiB",
        width,
    )
    find("#everything")[0].click()
    assert any("linear.py:125" in text for text in texts(find(".frame")))


def test_the_address_map_shows_the_holes_at_a_failure(show, browser):
    find = show(failing_job(32 * MIB))
    assert "32.00 MiB is free, and the largest free piece is 16.00 MiB" in find("#map")[0].text
    [canvas] = find("#map canvas")
    for y, words in ((-70, "16.00 MiB free"), (-20, "train.py:2 in step")):
        ActionChains(browser, duration=0).move_to_element_with_offset(canvas, 0, y).perform()
        assert words in find("#tip")[0].text
    pixels = browser.execute_script(
        "return [...arguments[0].getContext('2d').getImageData(99, 0, 1, 80).data]", canvas
    )
    hole, live = (pixels[4 * y : 4 * y + 4] for y in (20, 70))
    assert min(hole) > 200 > min(live)


def test_a_leak_outside_the_steps_is_not_given_per_step(show):
    trace = train(Recording(), 19)
    evaluate(trace)
    table = show(trace)("#leaks")[0].text
    assert "Per iteration" in table and "Per step" not in table
    assert "job.py:70 in main" in table


def test_names_stay_text(show):
    name = "<!--<script></script><b id=made>&amp;\u2028'\""
    trace = Recording()
    find = show(
        train(trace, 4, lambda step: trace.alloc(9 * MIB, stack_at(1, function=name), tag=name))
    )
    assert find("#made") == []
    for part in ("#verdict", "#leaks", "#frames", "#map", "#tables"):
        assert name in find(part)[0].get_attribute("textContent")


def test_ranks_get_a_table_and_the_odd_one_its_charts(show):
    find = show(train(Recording(), 4), leaky(Recording(), 4), train(Recording(), 4))
    assert "rank1" in find("tr.odd")[0].text
    assert find("h1")[0].text.endswith("rank1")


@pytest.mark.parametrize(
    ("trace", "hidden"),
    [
        (lifetimes((0, 2, 100), (1, 3, 5)), {"split", "map"}),
        (json.dumps(snapshot([segment(0, [block(512), gap(512)])])), {"timeline"}),
        (json.dumps(snapshot([segment(0, [gap(512)])])), {"flame", "map", "tables", "timeline"}),
    ],
    ids=["lifetimes", "state", "nothing live"],
)
def test_what_a_file_lacks_is_left_out(show, trace, hidden):
    find = show(trace)
    assert {part.get_attribute("id") for part in find("section[hidden]")} == {
        "ranks",
        "leaks",
    } | hidden


def test_the_page_is_bounded_whatever_the_trace(show, tmp_path):
    trace = Recording()
    for line in range(5000):
        trace.alloc(512 + line, stack_at(line + 1, f"/{'<' * 900}{line}.py", "<" * 900))
        trace.flush()
    assert len(show(trace)("#tables tr")) < 20
    assert (tmp_path / "page.html").stat().st_size < 10 * MIB


@pytest.fixture
def answers(program, monkeypatch):
    """That module alone, since Python cannot load a library that was built with sanitizers."""
    path = program.parents[1] / "python" / "tallyheap" / "answers.py"
    spec = importlib.util.spec_from_file_location("answers", path)
    monkeypatch.setitem(sys.modules, "answers", module := importlib.util.module_from_spec(spec))
    spec.loader.exec_module(module)
    return module


def test_in_a_notebook_the_page_works_and_keeps_to_its_frame(browser, answers, cli, save, tmp_path):
    name = "</iframe></pre>\"'><img src=x onerror=alert(1)>&amp;"
    trace = Recording(64 * MIB)
    train(trace, 10, lambda step: trace.alloc(MIB, stack_at(25, function=name)))
    document = json.loads(cli("leaks", save(trace), "--rendered").stdout)
    shown = answers._build(answers.Leaks, document)._repr_html_()
    (tmp_path / "notebook.html").write_text(f"<meta charset=utf-8><body>{shown}{shown}")
    browser.get((tmp_path / "notebook.html").as_uri())
    inside = browser.find_elements("css selector", "body *")
    assert [element.tag_name for element in inside] == ["pre", "iframe"] * 2
    assert name in inside[0].text
    assert browser.execute_script("return [typeof drawPage, document.styleSheets.length]") == [
        "undefined",
        0,
    ]
    browser.switch_to.frame(inside[3])
    try:
        assert name in browser.find_element("id", "verdict").text
        assert browser.find_elements("css selector", "#plot canvas")
        reach = "try { return parent.document.title } catch (error) { return error.name }"
        assert browser.execute_script(reach) == "SecurityError"
    finally:
        browser.switch_to.default_content()
    assert browser.get_log("browser") == []
