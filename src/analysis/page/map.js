const SITE_COLORS = [ "#2563c9", "#1a9c8b", "#8b5cc7", "#c9558d", "#5c9e31", "#35a3d9" ];
const OTHER_SITES_COLOR = "#53627a";
const MAP_ROWS = 12;
const MAP_ROW_HEIGHT = 16;

// The ranges are laid end to end, and wrap like text. Each piece is a block or a gap.
function layOut(ranges) {
    const pieces = [];
    let start = 0;
    for (const range of ranges) {
        let next = 0;
        const gapUntil = (offset) =>
            offset > next && pieces.push({range, start : start + next, size : offset - next});
        for (let i = 0; i < range.runs.length; i += 5) {
            const [offset, bytes, blocks, site, isPending] = range.runs.slice(i, i + 5);
            gapUntil(offset);
            pieces.push({range, start : start + offset, size : bytes, blocks, site, isPending});
            next = offset + bytes;
        }
        gapUntil(range.size);
        range.start = start;
        start += range.size;
    }
    return {pieces, total : start};
}

function pieceColor(piece) {
    if (!piece.blocks)
        return null;
    return piece.isPending ? themeColor("pending") : (SITE_COLORS[piece.site] ?? OTHER_SITES_COLOR);
}

function paintMap(canvas, ranges, pieces, total) {
    const width = canvas.clientWidth;
    canvas.width = width * devicePixelRatio;
    canvas.height = MAP_ROWS * MAP_ROW_HEIGHT * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    const scale = (width * MAP_ROWS) / total;
    const paint = (from, length, color) => {
        context.fillStyle = color;
        for (let row = Math.floor(from / width); row * width < from + length; row++)
            context.fillRect(from - row * width, row * MAP_ROW_HEIGHT, length, MAP_ROW_HEIGHT - 3);
    };
    paint(0, width * MAP_ROWS, themeColor("line"));
    for (const piece of pieces) {
        const length = piece.size * scale;
        if (piece.blocks)
            paint(piece.start * scale, length > 4 ? length - 0.6 : length, pieceColor(piece));
    }
    for (const range of ranges)
        if (range.size * scale > 4)
            paint(range.start * scale, 1, themeColor("ink"));
}

function describePiece(piece, sites) {
    const place = `in the range of ${size(piece.range.size)} at ${piece.range.address}`;
    if (!piece.blocks)
        return `${size(piece.size)} free\n${place}`;
    const site =
        `${piece.blocks > 1 ? "the first from " : ""}${sites[piece.site]?.site ?? "a small site"}`;
    return `${size(piece.size)} in ${plural(piece.blocks, "block")}${
        piece.isPending ? ", pending" : ""}\n${site}\n${place}`;
}

function drawMap(map, moment, when) {
    const {ranges} = map;
    byId("map").hidden = !ranges.length;
    if (!ranges.length)
        return;
    const {pieces, total} = layOut(ranges);
    const free = ranges.reduce((sum, range) => sum + range.free, 0);
    const largest = ranges.reduce((most, range) => Math.max(most, range.gap), 0);
    const canvas = element("canvas");
    const named =
        moment.sites.slice(0, SITE_COLORS.length).map((site, i) => key(SITE_COLORS[i], site.site));
    const twice = moment.split && !map.left_out && total > moment.split.committed_bytes
                      ? ` Some memory has two addresses, so only ${
                            size(moment.split.cached_bytes)} is really cached.`
                      : "";
    byId("map").append(
        element("h2", {}, `Address map at ${when}`),
        element("p", {},
                `Of ${size(total)} in ${plural(ranges.length, "range")}, ${
                    size(free)} is free, and the largest free piece is ${size(largest)}.${twice}`),
        canvas,
        note(...named, key(OTHER_SITES_COLOR, "other sites"), key(themeColor("pending"), "pending"),
             key(themeColor("line"), "free")),
        note("A dark line starts each range, and no block can cross one.",
             map.left_out ? ` ${plural(map.left_out, "range")} at higher addresses are left out.`
                          : ""),
    );
    const paint = () => paintMap(canvas, ranges, pieces, total);
    paint();
    addEventListener("resize", paint);
    explainOnHover(canvas, (event) => {
        const row = Math.floor((event.offsetY / canvas.clientHeight) * MAP_ROWS);
        const at = ((row + event.offsetX / canvas.clientWidth) / MAP_ROWS) * total;
        const piece = pieces.findLast((candidate) => candidate.start <= at);
        return piece && describePiece(piece, moment.sites);
    });
}
