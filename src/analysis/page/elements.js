"use strict";

const byId = (id) => document.getElementById(id);
const themeColor = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

// Children that are strings become text nodes. Nothing from a trace is ever parsed as HTML.
function element(tag, properties, ...children) {
    const made = Object.assign(document.createElement(tag), properties);
    made.append(...children);
    return made;
}

const note = (...children) => element("p", {className : "note"}, ...children);

function key(color, text) {
    const swatch = element("i");
    swatch.style.background = color;
    return element("span", {className : "key"}, swatch, text);
}

function size(bytes) {
    if (bytes === null)
        return "–";
    const units = [ "B", "KiB", "MiB", "GiB", "TiB", "PiB" ];
    let unit = 0;
    for (; Math.abs(bytes) >= 1024 && unit < units.length - 1; unit++)
        bytes /= 1024;
    return `${unit ? bytes.toFixed(2) : Math.round(bytes)} ${units[unit]}`;
}

const count = (number) => number.toLocaleString("en");
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (part, whole) => `${(whole ? (100 * part) / whole : 0).toFixed(1)}%`;

// `describe` gives the text for a mouse event over `target`, or nothing.
function explainOnHover(target, describe) {
    const tip = byId("tip");
    target.onmouseleave = () => (tip.hidden = true);
    target.onmousemove = (event) => {
        tip.textContent = describe(event) ?? "";
        tip.hidden = !tip.textContent;
        tip.style.left =
            `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 24))}px`;
        tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight)}px`;
    };
}
