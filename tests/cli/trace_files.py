"""Builders of small traces."""

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
BASE = 0x7F0000000000
FRAMES = [{"filename": "train.py", "line": 7, "name": "step"}]


def entry(action, offset, size, stream=0):
    return {
        "action": action,
        "addr": BASE + offset,
        "size": size,
        "stream": stream,
        "frames": FRAMES,
    }


def block(size, requested=None, state="active_allocated"):
    return {"size": size, "requested_size": requested or size, "state": state, "frames": FRAMES}


def gap(size):
    return block(size, state="inactive")


def segment(offset, blocks, device=0):
    address, placed = BASE + offset, []
    for item in blocks:
        placed.append({**item, "address": address})
        address += item["size"]
    return {
        "device": device,
        "address": BASE + offset,
        "total_size": address - BASE - offset,
        "stream": 0,
        "segment_pool_id": (0, 0),
        "is_expandable": False,
        "blocks": placed,
    }


def snapshot(segments, *histories):
    return {"segments": segments, "device_traces": list(histories)}


def mid_run_snapshot():
    """Two blocks predate the history, and one of them is freed in it. Its peak is MID_RUN_PEAK."""
    stream = 0x55D0C0FFEE00
    return snapshot(
        [segment(0, [block(4 * MIB, 4 * MIB - 5), gap(2 * MIB)])],
        [
            entry("segment_alloc", GIB, 20 * MIB, stream),
            entry("alloc", GIB, 9 * MIB + 1, stream),
            entry("free_requested", 4 * MIB, 2 * MIB),
            entry("alloc", GIB + 10 * MIB, 300, stream),
            entry("free_completed", 4 * MIB, 2 * MIB),
            {"action": "oom", "size": GIB, "device_free": 0},
            {"action": "some_later_action"},
            entry("free_completed", GIB, 9 * MIB + 1, stream),
            entry("free_completed", GIB + 10 * MIB, 300, stream),
            entry("segment_free", GIB, 20 * MIB, stream),
        ],
    )


MID_RUN_PEAK = (4 * MIB - 5) + 2 * MIB + (9 * MIB + 1) + 300


def lifetimes(*buffers):
    """CSV text from (lower, upper, size) triples."""
    rows = (
        f"{index},{lower},{upper},{size}\n" for index, (lower, upper, size) in enumerate(buffers)
    )
    return "id,lower,upper,size\n" + "".join(rows)
