const FIRST_ROWS = 12;

// A column has a `title`, the `field` that it sorts by, and perhaps `show` and `isText`.
function sortableTable(columns, rows, isOdd = () => false) {
    const body = element("tbody");
    const more = element("button", {className : "more"}, `Show all ${count(rows.length)}`);
    const align = (column) => ({className : column.isText ? "" : "number"});
    const cell = (column, row) =>
        element("td", align(column),
                column.show ? column.show(row[column.field], row) : String(row[column.field]));
    const line = (row) => element("tr", {className : isOdd(row) ? "odd" : ""},
                                  ...columns.map((column) => cell(column, row)));
    const fill = () =>
        body.replaceChildren(...(more.hidden ? rows : rows.slice(0, FIRST_ROWS)).map(line));

    const heads = columns.map((column) => {
        const head = element("th", align(column), element("button", {}, column.title));
        head.onclick = () => {
            const first = column.isText ? "ascending" : "descending";
            const second = column.isText ? "descending" : "ascending";
            const order = head.ariaSort === first ? second : first;
            for (const other of heads)
                other.ariaSort = other === head ? order : null;
            const compare = column.isText
                                ? (a, b) => (a ?? "").localeCompare(b ?? "", "en", {numeric : true})
                                : (a, b) => a - b;
            const sign = order === "ascending" ? 1 : -1;
            rows = [...rows ].sort((a, b) => sign * compare(a[column.field], b[column.field]));
            fill();
        };
        return head;
    });
    more.hidden = rows.length <= FIRST_ROWS || rows.some(isOdd);
    more.onclick = () => {
        more.hidden = true;
        fill();
    };
    fill();
    return [ element("table", {}, element("thead", {}, element("tr", {}, ...heads)), body), more ];
}

function siteCell(label, row) {
    if (!row.frames?.length)
        return label;
    const parts = (row.parts ?? []).map((part) => note(`${size(part.bytes)} within ${part.site}`));
    const frames = row.frames.map((frame, depth) => note(`${depth ? "from" : "at"} ${frame.file}${
                                      frame.line ? `:${frame.line}` : ""} in ${frame.function}`));
    const source = row.source ? [ note(element("code", {}, row.source)) ] : [];
    return element("details", {}, element("summary", {}, label), ...source, ...parts, ...frames);
}

const SITE = {
    title : "Site",
    field : "site",
    show : siteCell,
    isText : true
};
const TAG = {
    title : "Tag",
    field : "tag",
    show : (tag) => tag ?? "(none)",
    isText : true
};
const sizeColumn = (title, field) => ({title, field, show : size});

function addTable(section, title, columns, rows) {
    if (!rows.length)
        return;
    section.hidden = false;
    section.append(element("h2", {}, title), ...sortableTable(columns, rows));
}

function addHolders(section, title, moment) {
    const amounts = [
        sizeColumn("Requested", "bytes"),
        {
            title : "Share",
            field : "bytes",
            show : (bytes) => percent(bytes, moment.requested_bytes)
        },
        {title : "Blocks", field : "blocks", show : count},
    ];
    const named = (title, field) => ({title, field, isText : true});
    const inferred = moment.kinds_inferred ? " (inferred)" : "";
    if (moment.kinds.some((row) => row.kind !== "other" && row.bytes))
        addTable(section, `${title}, by kind${inferred}`, [ named("Kind", "kind"), ...amounts ],
                 moment.kinds.filter((row) => row.bytes));
    addTable(section, `${title}, by module${inferred}`, [ named("Module", "module"), ...amounts ],
             moment.modules);
    addTable(section, `${title}, by site`, [ SITE, ...amounts ], moment.sites);
    addTable(section, `${title}, by tag`, [ TAG, ...amounts ], moment.tags);
}

// A row that has a `loop` grows with that loop's iterations, and not with the steps.
function rateColumns(rows) {
    const hasLoops = rows.some((row) => row.loop);
    const turn = hasLoops ? "iteration" : "step";
    const loop = {title : "Loop", field : "loop", show : (at) => at ?? "the steps", isText : true};
    return [
        ...(hasLoops ? [ loop ] : []),
        sizeColumn(`Per ${turn}`, "bytes_per_step"),
        {
            title : `Blocks per ${turn}`,
            field : "blocks_per_step",
            show : (rate) => count(+rate.toPrecision(3))
        },
        sizeColumn(`Live after the last ${turn}`, "live_bytes"),
    ];
}

function addGrowth(section, report) {
    const ending = {
        title : "Then",
        field : "until_step",
        show : (step, row) =>
            `${row.pattern === "levelled" ? "levels off at" : "released after"} step ${step}`,
    };
    const holder = {
        title : "Held by",
        field : "site",
        show : (site, row) => (row.held_by ?? []).map((each) => each.description).join("; "),
        isText : true
    };
    const holders = report.leaks.some((row) => row.held_by?.length) ? [ holder ] : [];
    addTable(section, "Leaks", [ SITE, ...holders, ...rateColumns(report.leaks) ], report.leaks);
    addTable(section, "Growth that the trace cannot judge",
             [ SITE, ...rateColumns(report.undecided) ], report.undecided);
    addTable(section, "Not leaks: growth that ends",
             [ SITE, ...rateColumns(report.bounded), ending ], report.bounded);
}

function addRanks(section, ranks, shownFile) {
    const odd = ranks.odd_one;
    const columns = [
        {title : "File", field : "file", isText : true},
        {title : "Rank", field : "rank", show : (rank) => String(rank ?? "–")},
        sizeColumn("Peak requested", "peak_requested_bytes"),
        sizeColumn("Peak committed", "peak_committed_bytes"),
        {title : "Steps", field : "steps"},
        {title : "Out of memory", field : "failures"},
        {title : "Leaks", field : "leak_verdict", isText : true},
    ];
    section.hidden = false;
    section.append(
        ...ranks.summary.map((line) => element("p", {}, line)),
        ...sortableTable(columns, ranks.files, (row) => row === ranks.files[odd?.index]),
    );
    if (odd) {
        const change = [
            sizeColumn("Typical", "a_bytes"), sizeColumn("Odd one", "b_bytes"),
            sizeColumn("Change", "change_bytes")
        ];
        addTable(section, `Its peak against that of ${odd.compared_with}`, [ SITE, ...change ],
                 odd.sites);
    }
    section.append(note(`The rest of this page is about ${shownFile}.`));
}
