"""Saves large invented tensors as holes in their files, which take neither time nor disk."""

from __future__ import annotations

import functools
import io
import json
import os
import struct
import sys
from typing import Any

import torch
from torch import Tensor

from tallyheap._boot._tallyheap_hooks import on_import
from tallyheap._dry_run import contents, host_pages, host_tensors, reads

_SAVERS = ("torch.serialization", "safetensors.torch", "transformers.modeling_utils")


def is_saving() -> bool:
    """A value that goes into a checkpoint decides nothing."""
    frame = reads.caller()
    while frame is not None:
        if frame.f_globals.get("__name__") in _SAVERS and "save" in frame.f_code.co_name:
            return True
        frame = frame.f_back
    return False


class _SparseArchive:
    def __init__(self, archive: Any) -> None:
        self._archive = archive

    def __getattr__(self, name: str) -> Any:
        return getattr(self._archive, name)

    def write_record(self, name: str, data: Any, nbytes: int) -> None:
        if isinstance(data, torch.UntypedStorage) and host_tensors.is_hollow(data):
            self._archive.write_record_metadata(name, nbytes)
        else:
            self._archive.write_record(name, data, nbytes)


def _enter_archive(opener: Any) -> Any:
    stream = getattr(opener, "buffer", None)
    can_skip = stream is None or (isinstance(stream, io.BufferedWriter) and stream.seekable())
    return _SparseArchive(opener.file_like) if can_skip else opener.file_like


def _is_hole(tensor: Tensor) -> bool:
    if type(tensor) not in (Tensor, torch.nn.Parameter) or tensor.layout is not torch.strided:
        return False
    if tensor.is_cuda:
        return (
            host_tensors.is_large(tensor) and contents.content_of(tensor).state == contents.UNIFORM
        )
    return host_tensors.is_hollow(tensor.untyped_storage())


def _follow_safetensors(name: str) -> None:
    module: Any = sys.modules[name]
    if not hasattr(module, "save_file"):  # it is what imports PyTorch
        torch.cuda._lazy_call(lambda: _follow_safetensors(name))  # type: ignore[no-untyped-call]
        return
    save = module.save_file
    type_names = {dtype: name for name, dtype in module._TYPES.items()}

    @functools.wraps(save)
    def save_file(tensors: Any, filename: Any, metadata: Any = None, **options: Any) -> None:
        is_plain = isinstance(tensors, dict) and all(
            isinstance(each, Tensor) and each.dtype in type_names and each.is_contiguous()
            for each in tensors.values()
        )
        if options or not is_plain or not any(map(_is_hole, tensors.values())):
            save(tensors, filename, metadata, **options)
            return
        if any(len(names) > 1 for names in module._find_shared_tensors(tensors)):
            save(tensors, filename, metadata)  # for its refusal
            return
        # The widest types come first, which keeps every tensor aligned.
        ordered = sorted(tensors.items(), key=lambda item: -item[1].element_size())
        header, end = {"__metadata__": metadata} if metadata else {}, 0
        for name, tensor in ordered:
            start, end = end, end + tensor.nbytes
            dtype = type_names[tensor.dtype]
            header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": (start, end)}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        with open(filename, "wb") as file:
            file.write(struct.pack("<Q", len(text)) + text)
            for _, tensor in ordered:
                if _is_hole(tensor):
                    file.seek(tensor.nbytes, os.SEEK_CUR)
                else:
                    copy = tensor.cpu()
                    file.write(host_pages.bytes_of(copy))
            file.truncate()

    module.save_file = save_file


def install() -> None:
    serialization: Any = torch.serialization
    serialization._open_zipfile_writer_file.__enter__ = _enter_archive
    serialization._open_zipfile_writer_buffer.__enter__ = _enter_archive
    on_import(_follow_safetensors, ["safetensors.torch"])
