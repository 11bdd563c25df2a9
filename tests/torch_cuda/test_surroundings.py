"""Mapped or plain memory, for NCCL and the servers. Those servers are only named here, not run."""

import sys

import pytest
import standin

# PyTorch is imported once, and each case is a forked process.
CASES = """
import os, sys, traceback, warnings
from importlib.util import find_spec
from pathlib import Path

os.chdir(sys.path[0])
os.environ["HOME"] = os.getcwd()
for server in ("vllm", "sglang"):
    Path(server).mkdir()
    Path(server, "__init__.py").write_text("from . import config")
    Path(server, "config.py").touch()
process.getenv.restype = ctypes.c_char_p
configure = torch._C._accelerator_setAllocatorSettings

def install():
    INSTALL

def plain():
    return is_plain(block(4 * MIB))

def graph_register():
    value = os.environ.get("NCCL_GRAPH_REGISTER")  # Megatron looks here, and NCCL there
    assert process.getenv(b"NCCL_GRAPH_REGISTER") == (value and value.encode())
    return value

def case(**variables):
    def run(function):
        if os.fork() == 0:
            try:
                os.environ.update(variables)
                function()
                check_driver_rules()
            except BaseException:
                traceback.print_exc()
                os._exit(1)
            os._exit(0)
        assert os.wait()[1] == 0, (function.__name__, variables)
        return function
    return run
"""
WHOLE = 'tallyheap.torch.install("cuda")'
HOOKS = "torch.cuda.memory.change_current_allocator(tallyheap.pluggable.cuda_allocator())"
either_adapter = pytest.mark.parametrize("install", [WHOLE, HOOKS], ids=["whole", "hooks"])


@pytest.fixture
def run_cases(cuda_python):
    return lambda code, install=WHOLE: cuda_python(CASES.replace("INSTALL", install) + code)


@either_adapter
def test_nccl_does_not_register_mapped_memory_in_graphs(run_cases, install):
    run_cases(
        """
@case()
@case(NCCL_GRAPH_REGISTER="")
@case(NCCL_GRAPH_REGISTER="0")
@case(PYTORCH_ALLOC_CONF="expandable_segments:True")
def it_is_off_by_default():
    install()
    assert (graph_register(), plain()) == ("0", False)

@case(NCCL_GRAPH_REGISTER="1")
def the_users_setting_stays_and_gets_plain_memory():
    install()
    assert (graph_register(), plain()) == ("1", True)

@case(TALLYHEAP_CONF="virtual_memory:False")
def plain_memory_needs_nothing():
    install()
    assert (graph_register(), plain()) == (None, True)

for name, variables in ((".nccl.conf", {}), ("other.conf", {"NCCL_CONF_FILE": "other.conf"})):
    Path(name).write_text("#NCCL_GRAPH_REGISTER=0\\nNCCL_DEBUG=WARN\\nNCCL_GRAPH_REGISTER=1\\n")

    @case(**variables)
    def a_file_of_nccls_is_not_overruled():
        install()
        assert (graph_register(), plain()) == (None, True)

    Path(name).unlink()
""",
        install,
    )


@either_adapter
def test_explicit_settings_choose_the_memory(run_cases, install):
    run_cases(
        """
@case(PYTORCH_ALLOC_CONF="expandable_segments:False")
@case(PYTORCH_CUDA_ALLOC_CONF="max_split_size_mb:64, expandable_segments : False")
@case(PYTORCH_ALLOC_CONF="expandable_segments:True", TALLYHEAP_CONF="virtual_memory:0")
@case(PYTORCH_ALLOC_CONF="expandable_segments:False", PYTORCH_CUDA_ALLOC_CONF="")
@case(PYTORCH_ALLOC_CONF="expandable_segments:False", PYTORCH_CUDA_ALLOC_CONF="backend:native")
def plain_memory():
    install()
    assert plain()

@case(PYTORCH_ALLOC_CONF="max_split_size_mb:64")
@case(PYTORCH_ALLOC_CONF="expandable_segments:False", TALLYHEAP_CONF="virtual_memory:True")
@case(PYTORCH_ALLOC_CONF="expandable_segments:True", NCCL_GRAPH_REGISTER="1")
def mapped_memory():
    install()
    assert not plain()
""",
        install,
    )


def test_hooks_that_replace_the_adapter_follow_the_same_rules(run_cases):
    """`tallyheap run` installs the adapter before the script can choose the hooks."""
    run_cases(
        """
@case(PYTORCH_ALLOC_CONF="expandable_segments:False")
@case(NCCL_GRAPH_REGISTER="1")
def plain_memory():
    install()
    assert plain()

@case()
def mapped_memory():
    install()
    assert (graph_register(), plain()) == ("0", False)

@case(PYTORCH_ALLOC_CONF="expandable_segments:False")
def hooks_that_only_serve_a_mempool_leave_the_choice_to_the_adapter():
    tallyheap.torch.install("cuda")
    tallyheap.pluggable.cuda_allocator()
    assert plain() and "TALLYHEAP_CONF" not in os.environ
""",
        f"{WHOLE}; {HOOKS}",
    )


def test_settings_may_come_after_the_install(run_cases):
    run_cases("""
late = {"PYTORCH_ALLOC_CONF": "expandable_segments:False", "NCCL_GRAPH_REGISTER": "1"}
for name, value in late.items():
    @case()
    def a_variable_is_set_before_cuda_starts():
        install()
        os.environ[name] = value
        assert plain()

@case()
def a_setting_came_before_the_install():
    configure("expandable_segments:False")
    install()
    assert plain()

@case()
def the_key_goes_off_and_on():
    install()
    kept = [block(4 * MIB)]
    for value in (False, True):
        configure(f"expandable_segments:{value}")
        kept += [block(4 * MIB, device) for device in (0, 1)]
    assert list(map(is_plain, kept)) == [False, True, True, False, False]

@case(TALLYHEAP_CONF="virtual_memory:True")
@case(TALLYHEAP_CONF="virtual_memory:False")
def our_own_option_outlasts_them():
    install()
    before = plain()
    for value in (False, True):
        configure(f"expandable_segments:{value}")
        assert plain() == before
""")


def test_servers_get_the_memory_that_their_guards_assume(run_cases):
    run_cases("""
for server in ("vllm", "sglang"):
    @case()
    def imported_first():
        __import__(server)
        install()
        assert plain()

    @case()
    def imported_once_cuda_is_in_use():
        install()
        assert find_spec(server) is not None
        kept = block(4 * MIB)
        __import__(server)
        assert (is_plain(kept), plain()) == (False, True)

@case(PYTORCH_CUDA_ALLOC_CONF="expandable_segments:True")
def the_guards_see_the_key():
    install()
    import vllm
    assert not plain()
    configure("expandable_segments:False")
    assert plain()

@case()
def the_import_is_barred():
    sys.modules["vllm"] = None
    install()
    assert not plain()

@case(TALLYHEAP_CONF="virtual_memory:True")
def the_user_insists():
    install()
    with warnings.catch_warnings(record=True) as heard:
        import vllm
    assert "Remove its virtual_memory:True" in str(heard[0].message)
    assert not plain()
""")


# A process group needs a GPU, so this attaches a tracker as one does.
TRACKER = """
#include <c10/cuda/CUDACachingAllocator.h>
namespace caching = c10::cuda::CUDACachingAllocator;
extern "C" C10_EXPORT const char *attach(long *registered) try {
    caching::attachAllocatorTraceTracker([=](const caching::TraceEntry &entry) {
        *registered += entry.action_ == caching::TraceEntry::SEGMENT_ALLOC ? entry.size_ : 0;
        *registered -= entry.action_ == caching::TraceEntry::SEGMENT_FREE ? entry.size_ : 0;
    });
    return nullptr;
} catch (const c10::Error &error) {
    return strdup(error.what_without_backtrace());
}
"""


def test_the_hook_of_a_process_group_never_sees_mapped_memory(run_cases, tmp_path):
    (tmp_path / "tracker.cpp").write_text(TRACKER)
    run_cases("""
from tallyheap import _torch_cuda, _torch_shim

HOOK = "TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK"
recipe = _torch_cuda._SHIM._replace(name="tracker", sources=(Path("tracker.cpp"),))
attach, registered = _torch_shim.load_shim(recipe).attach, ctypes.c_long()
attach.restype = ctypes.c_char_p

def start_group():
    torch.cuda.init()
    if refusal := attach(ctypes.byref(registered)):
        raise RuntimeError(refusal.decode())

@case(**{HOOK: "1"})
@case(**{HOOK: "True"})
def it_gets_plain_memory():
    install()
    assert plain()
    torch.cuda.empty_cache()
    start_group()
    kept = block(30 * MIB)
    assert registered.value == torch.cuda.memory_reserved() >= kept.nbytes
    del kept
    torch.cuda.empty_cache()
    assert registered.value == 0

@case(**{HOOK: "0"})
@case(**{HOOK: "1"}, PYTORCH_ALLOC_CONF="expandable_segments:True")
def it_is_off():
    install()
    kept = block(4 * MIB)
    start_group()
    assert not plain()

@case()
def it_comes_late_but_before_any_live_tensor():
    install()
    block(4 * MIB)
    os.environ[HOOK] = "1"
    start_group()
    assert plain()

@case()
@case(**{HOOK: "1"}, TALLYHEAP_CONF="virtual_memory:True")
def it_is_refused():
    install()
    kept = None if HOOK in os.environ else block(4 * MIB)
    os.environ[HOOK] = "1"
    with raises(RuntimeError, match=f"{HOOK} .*virtual_memory:False"):
        start_group()
""")


def test_run_protects_nccl_in_child_processes_too(on_standin):
    program = "import torch, os; os.system('echo $NCCL_GRAPH_REGISTER')"
    command = (standin.build_folder() / "bin/tallyheap", "run", "--", sys.executable, "-c", program)
    assert on_standin.run(*command).stdout == "0\n"
    assert on_standin.run(*command, NCCL_GRAPH_REGISTER="1").stdout == "1\n"
