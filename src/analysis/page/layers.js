const LAYER_COLORS =
    [ "#2563c9", "#8b5cc7", "#1c9c8c", "#e08a1e", "#d9c23a", "#d0608f", "#6aa84f", "#7fb2e5" ];
const REST_COLOR = "#a9b3c0";

// The layers from the bottom up, each with its `bytes` and its `top` at every point.
function stackLayers(stored, points, restName) {
    const tops = points.map(() => 0);
    const stack = (name, color, bytes) =>
        ({name, color, bytes, top : bytes.map((each, i) => (tops[i] += each))});
    const layers = stored.map(({name, changes}, index) => {
        const bytes = points.map(() => 0);
        for (let i = 0; i < changes.length; i += 2)
            bytes.fill(changes[i + 1], changes[i], changes[i + 2]);
        return stack(name, LAYER_COLORS[index], bytes);
    });
    layers.push(stack(restName, REST_COLOR, points.map((point, i) => point.highest - tops[i])));
    return layers.filter((layer) => layer.bytes.some((bytes) => bytes));
}

// Each layer is filled down to zero, the highest first, so that no seam shows between two.
function fillLayers(context, area, graph, points, layers) {
    const xs = points.map((point) => graph.toDomXCoord(point.position));
    for (const layer of [...layers].reverse()) {
        let y = graph.toDomYCoord(0);
        context.beginPath();
        context.moveTo(xs[0], y);
        xs.forEach((x, i) => {
            context.lineTo(x, y);
            context.lineTo(x, (y = graph.toDomYCoord(layer.top[i])));
        });
        context.lineTo(xs.at(-1), area.y + area.h);
        context.fillStyle = layer.color;
        context.fill();
    }
}

// Offers the stackings that the trace has, and calls `onChoice` with the layers of each choice.
function offerStackings(report, charts, points, onChoice) {
    const choices = [
        [
            report.peak.kinds_inferred ? "by kind (inferred)" : "by kind", charts.layers.kind,
            "other"
        ],
        [ "by site", charts.layers.site, "all other sites" ],
    ].filter(([, stored ]) => stored.length);
    const select = byId("stacking");
    select.append(
        ...[...choices, [ "as one total" ]].map(([ name ]) => element("option", {}, name)));
    select.hidden = !choices.length;
    select.onchange = () => {
        const [, stored, restName] = choices[select.selectedIndex] ?? [];
        onChoice(stored ? stackLayers(stored, points, restName) : []);
    };
    select.onchange();
}
