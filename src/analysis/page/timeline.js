const COMMITTED_COLOR = "#6b7685";
let plot;

function readPoints(numbers) {
    const points = [];
    for (let i = 0; i < numbers.length; i += 6) {
        const [position, microseconds, stepsDone, lowest, highest, committed] =
            numbers.slice(i, i + 6);
        points.push({position, microseconds, stepsDone, lowest, highest, committed});
    }
    return points;
}

// Every other step is shaded, and named where there is room.
function shadeSteps(context, area, graph, points, steps) {
    const starts = points.filter((point, i) => !i || point.stepsDone !== points[i - 1].stepsDone);
    context.font = "11px system-ui, sans-serif";
    starts.forEach((start, i) => {
        const left = Math.max(area.x, graph.toDomXCoord(start.position));
        const right =
            Math.min(area.x + area.w, graph.toDomXCoord((starts[i + 1] ?? points.at(-1)).position));
        context.fillStyle = themeColor("ground");
        if (i % 2 && right - left >= 3)
            context.fillRect(left, area.y, right - left, area.h);
        context.fillStyle = themeColor("faint");
        const label = `${right - left > 64 ? "step " : ""}${start.stepsDone + 1}`;
        const fits = right - left > context.measureText(label).width + 8;
        if (fits && start.stepsDone < steps)
            context.fillText(label, left + 4, area.y + 11);
    });
}

function markEvent(context, area, graph, position, label, row) {
    const x = graph.toDomXCoord(position);
    context.font = "11px system-ui, sans-serif";
    context.fillStyle = themeColor("bad");
    context.fillRect(x - 0.5, area.y + 15, 1, area.h - 15);
    const width = context.measureText(label).width;
    context.fillText(label, x + width + 8 > area.x + area.w ? x - width - 4 : x + 4,
                     area.y + 13 + 12 * row);
}

function sizeTicks(low, high) {
    const step = Math.max(1, 2 ** Math.ceil(Math.log2((high - low) / 6)));
    const ticks = [];
    for (let v = Math.ceil(low / step) * step; v <= high; v += step)
        ticks.push({v, label : size(v).replace(".00", "")});
    return ticks;
}

// For a build that did not find the plotting library.
function drawStillTimeline(points, hasCommitted, top) {
    const made = (tag, attributes) => {
        const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
        for (const name in attributes)
            shape.setAttribute(name, attributes[name]);
        return shape;
    };
    const line = (field, stroke) => made("polyline", {
        points : points.map((point, i) => `${i},${1 - point[field] / top}`).join(" "),
        stroke,
        fill : "none",
        "vector-effect" : "non-scaling-stroke"
    });
    const picture = made("svg", {viewBox : `0 0 ${points.length} 1`, preserveAspectRatio : "none"});
    picture.append(line("highest", themeColor("live")),
                   hasCommitted ? line("committed", COMMITTED_COLOR) : "");
    byId("plot").append(picture);
    byId("timeline-note")
        .append(`The top is ${
            size(top)}. This timeline does not zoom: tallyheap was built without dygraphs.`);
}

function drawTimeline(report, charts) {
    const points = readPoints(charts.timeline);
    if (points.length < 2 || !report.events) {
        byId("timeline").hidden = true;
        return;
    }
    const hasCommitted = report.peak_committed_bytes !== null;
    const top = 1.2 * Math.max(1, report.peak_requested_bytes, report.peak_committed_bytes);
    const readOut = (live, committed, place) => byId("readout").replaceChildren(
        element("span", {className : "key"}, place),
        key(themeColor("live"), `live ${size(live)}`),
        hasCommitted ? key(COMMITTED_COLOR, `committed ${size(committed)}`) : "",
    );
    const readOutPeaks = () =>
        readOut(report.peak_requested_bytes, report.peak_committed_bytes, "Peaks:");
    readOutPeaks();
    if (!globalThis.Dygraph)
        return drawStillTimeline(points, hasCommitted, top);

    let layers = [];
    const peakRow = Math.max(0, points.findLastIndex((point) => point.position <= charts.peak_at));
    const showLegend = (row) => byId("legend").replaceChildren(
        layers.length && row === peakRow ? "At the peak: " : "",
        ...layers.map((layer) => key(layer.color, `${layer.name} ${size(layer.bytes[row])}`)));
    const isMerged = points.some((point) => point.lowest !== point.highest);
    const rows = points.map((point) => [point.position, hasCommitted ? point.committed : null,
                                        point.highest, isMerged ? point.lowest : null]);
    plot = new Dygraph(byId("plot"), rows, {
        labels : [ "event", "committed", "live", "lowest" ],
        series : {
            committed : {color : COMMITTED_COLOR, strokeWidth : 1.5},
            live : {color : themeColor("live"), fillGraph : true},
            lowest : {color : themeColor("rounding")},
        },
        stepPlot : true,
        fillAlpha : 0.18,
        legend : "never",
        valueRange : [ 0, top ],
        gridLineColor : themeColor("line"),
        axisLineColor : themeColor("cached"),
        axes : {
            x : {drawGrid : false, axisLabelFormatter : count, pixelsPerLabel : 90},
            y : {ticker : sizeTicks, axisLabelWidth : 64}
        },
        underlayCallback(context, area, graph) {
            if (report.steps)
                shadeSteps(context, area, graph, points, report.steps);
            fillLayers(context, area, graph, points, layers);
            markEvent(context, area, graph, charts.peak_at, "peak", 1);
            if (charts.oom_at)
                markEvent(context, area, graph, charts.oom_at, "out of memory", 2);
        },
        highlightCallback(event, x, highlighted, row) {
            const point = points[row];
            const step = report.steps ? `, step ${point.stepsDone + 1}` : "";
            const time = point.microseconds ? `, ${(point.microseconds / 1e6).toFixed(4)} s` : "";
            readOut(point.highest, point.committed,
                    `Event ${count(point.position)}${step}${time}:`);
            showLegend(row);
        },
        unhighlightCallback() {
            readOutPeaks();
            showLegend(peakRow);
        },
    });
    offerStackings(report, charts, points, (chosen) => {
        layers = chosen;
        showLegend(peakRow);
        const isPlain = !layers.length;
        plot.updateOptions({series : {live : {fillGraph : isPlain, strokeWidth : +isPlain}}}, true);
        plot.setVisibility(2, isPlain);
    });
    const merging = isMerged ? ` Each point is the highest of ${
                                   points[1].position -
                                   points[0].position} events, and the pale line their lowest.`
                             : "";
    byId("timeline-note")
        .append(
            `The axis counts events. Drag to zoom, shift-drag to pan, and double-click to zoom out.${
                merging}`);
}
