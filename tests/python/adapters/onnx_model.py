"""Tiny models, written straight in protobuf's wire format with the field numbers of onnx.proto."""

import numpy

WIDTH = 256
WEIGHT_BYTES = 4 * WIDTH * WIDTH
_FLOAT, _INT32, _FLOAT16 = 1, 6, 10
_INTEGER_ATTRIBUTE = 2


def _varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def _message(*fields):
    """Each field is its number, and an integer, a text or a message."""
    encoded = b""
    for number, value in fields:
        if isinstance(value, int):
            encoded += _varint(number << 3) + _varint(value)
        else:
            data = value.encode() if isinstance(value, str) else value
            encoded += _varint(number << 3 | 2) + _varint(len(data)) + data
    return encoded


def _node(operator, inputs, output):
    return _message(*((1, name) for name in inputs), (2, output), (4, operator))


def _rows(name):
    shape = _message((1, _message((2, "rows"))), (1, _message((1, WIDTH))))
    return _message((1, name), (2, _message((1, _message((1, _FLOAT), (2, shape))))))


def rows(count, seed=0):
    return numpy.random.default_rng(seed).standard_normal((count, WIDTH), numpy.float32)


def model(**metadata):
    """Attention over the rows of `x`, which needs 4 * rows * rows bytes for its scores."""
    weights = (rows(WIDTH, 1) / WIDTH).tobytes()
    nodes = [
        _node("MatMul", ["x", "weights"], "queries"),
        _node("Transpose", ["x"], "keys"),
        _node("MatMul", ["queries", "keys"], "scores"),
        _node("Softmax", ["scores"], "shares"),
        _node("MatMul", ["shares", "x"], "y"),
    ]
    graph = _message(
        *((1, node) for node in nodes),
        (2, "attention"),
        (5, _message((1, WIDTH), (1, WIDTH), (2, _FLOAT), (8, "weights"), (9, weights))),
        (11, _rows("x")),
        (12, _rows("y")),
    )
    entries = ((14, _message((1, key), (2, value))) for key, value in metadata.items())
    return _message((1, 8), (7, graph), (8, _message((2, 17))), *entries)


def half_attention():
    """A model, and its inputs, whose kernel allocates for each head inside a parallel loop."""
    x, length = rows(256).astype(numpy.float16)[None], numpy.array(256, numpy.int32)
    inputs = {"q": x, "k": x, "v": x, "last": (length - 1)[None], "length": length}
    outputs = ["y", "keys", "values"]

    def typed(name):
        kind = _INT32 if name in ("last", "length") else _FLOAT16
        return _message((1, name), (2, _message((1, _message((1, kind))))))

    heads = (
        _message((1, name), (3, 8), (20, _INTEGER_ATTRIBUTE))
        for name in ("num_heads", "kv_num_heads")
    )
    node = _message(
        *((1, name) for name in ("q", "k", "v", "", "", "last", "length")),
        *((2, name) for name in outputs),
        (4, "GroupQueryAttention"),
        *((5, attribute) for attribute in heads),
        (7, "com.microsoft"),
    )
    ends = [(11, typed(name)) for name in inputs] + [(12, typed(name)) for name in outputs]
    operators = _message((1, "com.microsoft"), (2, 1))
    return _message((1, 8), (7, _message((1, node), (2, "half"), *ends)), (8, operators)), inputs
