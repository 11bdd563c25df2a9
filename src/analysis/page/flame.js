const FRAME_HEIGHT = 20;
const OWNERS = [ "framework", "library", "own" ];
const THINNEST_FRAME = 0.003;

// Functions that only pass a call on, as decorators and hooks do.
const WRAPPER = / in _*(\w*wrap\w*|decorat\w*|inner|__call__|call_impl|new_forward|new_func)$/;

// The innermost frame of a program or library stays even if it looks like a wrapper.
function foldFrames(flame, frames) {
    const telling = frames.filter((frame) => flame.frames[frame][1]);
    const isWrapper = (frame) => WRAPPER.test(flame.frames[frame][0]);
    return telling.length
               ? telling.filter((frame, i) => i === telling.length - 1 || !isWrapper(frame))
               : frames.slice(-1);
}

function buildTree(flame, total, showsAll) {
    const root = {label : "everything live at the peak", bytes : total, children : new Map()};
    for (const [bytes, ...frames] of flame.stacks) {
        let node = root;
        for (const frame of showsAll ? frames : foldFrames(flame, frames)) {
            const [label, owner] = flame.frames[frame];
            if (!node.children.has(label))
                node.children.set(label,
                                  {label, owner, bytes : 0, parent : node, children : new Map()});
            node = node.children.get(label);
            node.bytes += bytes;
        }
    }
    return root;
}

function drawFrames(focus, total) {
    const boxes = [];
    let rows = 0;
    const place = (node, row, left, width) => {
        const box = element("button", {className : `frame ${OWNERS[node.owner ?? 0]}`},
                            width > 0.02 ? `${node.label} · ${size(node.bytes)}` : "");
        Object.assign(
            box.style,
            {top : `${row * FRAME_HEIGHT}px`, left : `${100 * left}%`, width : `${100 * width}%`});
        box.ariaLabel = node.label;
        box.onclick = () => drawFrames(node, total);
        explainOnHover(
            box,
            () => `${node.label}\n${size(node.bytes)}, ${percent(node.bytes, total)} of the peak`);
        boxes.push(box);
        rows = Math.max(rows, row + 1);
    };
    const placeTree = (node, row, left) => {
        place(node, row, left, node.bytes / focus.bytes);
        for (const child of [...node.children.values()].sort((a, b) => b.bytes - a.bytes)) {
            if (child.bytes / focus.bytes >= THINNEST_FRAME)
                placeTree(child, row + 1, left);
            left += child.bytes / focus.bytes;
        }
    };
    const callers = [];
    for (let node = focus.parent; node; node = node.parent)
        callers.unshift(node);
    callers.forEach((node, row) => place(node, row, 0, 1));
    placeTree(focus, callers.length, 0);
    byId("frames").replaceChildren(...boxes);
    byId("frames").style.height = `${rows * FRAME_HEIGHT}px`;
}

function drawFlame(flame, total) {
    const everything = byId("everything");
    everything.checked = !flame.frames.some(([, owner ]) => owner);
    everything.onchange = () => drawFrames(buildTree(flame, total, everything.checked), total);
    everything.onchange();
    byId("flame").hidden = !total;
}
