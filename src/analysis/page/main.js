function splitBar(title, split, widest) {
    const kinds = [ "live", "rounding", "pending", "cached" ];
    const parts = kinds.map((kind) => {
        const part = element("div");
        Object.assign(
            part.style,
            {background : themeColor(kind), width : percent(split[`${kind}_bytes`], widest)});
        return part;
    });
    return element(
        "div",
        {className : "split"},
        `${title}: ${size(split.committed_bytes)}`,
        element("div", {className : "parts"}, ...parts),
        note(...kinds.map((kind) =>
                              key(themeColor(kind), `${kind} ${size(split[`${kind}_bytes`])}`))),
    );
}

function drawSplits(report) {
    const fullest = report.split_at_peak_committed;
    byId("split").hidden = !fullest;
    if (!fullest)
        return;
    const add = (title, split) =>
        byId("split").append(splitBar(title, split, fullest.committed_bytes));
    if (report.oom)
        add("At the failure", report.oom.split);
    add("At the peak", report.peak.split);
    if (fullest.committed_bytes !== report.peak.split.committed_bytes)
        add("At its highest", fullest);
}

function drawVerdict(report) {
    const steps =
        report.steps ? `, ${plural(report.steps, report.steps_inferred ? "inferred step" : "step")}`
                     : "";
    document.title = byId("title").textContent = report.file;
    byId("subtitle").textContent =
        `${report.description}, ${plural(report.events, "event")}${steps}`;
    byId("verdict").className = report.oom || report.leaks.length ? "bad" : "";
    byId("verdict").append(
        ...report.summary.map((line) => element("p", {}, line)),
        ...report.warnings.map((warning) => note(`Warning: ${warning}.`)),
    );
}

function drawPage({report, ranks, charts}) {
    if (ranks)
        addRanks(byId("ranks"), ranks, report.file);
    drawVerdict(report);
    drawSplits(report);
    addGrowth(byId("leaks"), report);
    drawFlame(charts.flame, report.peak_requested_bytes);
    if (report.oom)
        addHolders(byId("tables"), "Live at the failure", report.oom);
    addHolders(byId("tables"), "Live at the peak", report.peak);
    drawMap(charts.map, report.oom ?? report.peak, report.oom ? "the failure" : "the peak");
    drawTimeline(report, charts);
}

drawPage(JSON.parse(byId("data").textContent));
