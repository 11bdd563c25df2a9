// torch_npu's task queue, which holds operators where no event of the library's can see them.
#include "shim.h"

#include <c10/util/ScopeExit.h>
#include <torch_npu/csrc/core/npu/sys_ctrl/npu_sys_ctrl.h>
#include <torch_npu/csrc/framework/OpCommand.h>

#include <cstdio>
#include <dlfcn.h>
#include <sys/prctl.h>

namespace tallyheap::npu::queue {
namespace {

std::atomic<uint64_t> devices_owed = 0;
thread_local bool is_inside_native = false;
thread_local std::exception_ptr failure;
// One that a free has met. That thread may never allocate, so any thread raises it.
std::atomic<std::exception_ptr *> stray_failure = nullptr;

// The names are those of NPUAffinityController.cpp.
bool is_own_thread() {
    thread_local const bool answer = [] {
        std::array<char, 16> name{};
        prctl(PR_GET_NAME, name.data());
        const std::string_view text = name.data();
        return text == "acl_thread" || text == "release_thread";
    }();
    return answer;
}

// Python's headers need not be installed.
template <typename Function> Function *from_python(const char *name) {
    return reinterpret_cast<Function *>(dlsym(RTLD_DEFAULT, name));
}

// The queue's threads take Python's lock to compile an operator, or to free a tensor.
void without_python_lock(const std::function<void()> &call) {
    static const auto is_held = from_python<int()>("PyGILState_Check");
    static const auto release = from_python<void *()>("PyEval_SaveThread");
    static const auto take = from_python<void(void *)>("PyEval_RestoreThread");
    void *thread = is_held() != 0 ? release() : nullptr;
    try {
        call();
    } catch (const std::exception &) {
        failure = std::current_exception();
    }
    if (thread != nullptr)
        take(thread);
}

// A task in one stream's queue says nothing of the others.
bool has_one_queue() {
    const char *setting = std::getenv("PER_STREAM_QUEUE");
    return setting == nullptr || std::strtol(setting, nullptr, 10) == 0;
}

// False if the task would have bypassed the queue.
bool send_mark(int device) {
    const c10::DeviceGuard guard(device_of(device));
    if (c10_npu::getCurrentNPUStream().isSyncLaunchStream())
        return false;
    uint64_t mark = 0;
    check(tally_torch_npu_take_mark(device, &mark));
    at_npu::native::OpCommand::RunOpApi("tallyheap::mark", [=] {
        // A failure would end the queue. The blocks stay pending, and the next look reports it.
        (void)tally_torch_npu_report_mark(device, mark);
        return 0;
    });
    return true;
}

} // namespace

bool may_wait() {
    return !is_own_thread() && !is_inside_native &&
           c10_npu::NpuSysCtrl::GetInstance().GetInitFlag();
}

void inside_native(const std::function<void()> &call) {
    const bool was_inside = std::exchange(is_inside_native, true);
    const auto restore = c10::make_scope_exit([=] { is_inside_native = was_inside; });
    call();
}

bool wait(int device, const std::function<void()> &call) {
    if (!may_wait() || failure != nullptr)
        return false;
    without_python_lock([&] {
        const c10::DeviceGuard guard(device_of(device));
        call();
    });
    return failure == nullptr;
}

// Only this call reaches every stream's queue. The pool was about to wait for the device anyway.
int32_t drain(int device) {
    return wait(device, [] { c10_npu::npuSynchronizeDevice(true); }) ? 1 : 0;
}

void raise_failure() {
    if (C10_UNLIKELY(stray_failure.load(std::memory_order_relaxed) != nullptr))
        if (const std::unique_ptr<std::exception_ptr> stray{stray_failure.exchange(nullptr)})
            std::rethrow_exception(*stray);
    if (C10_UNLIKELY(failure != nullptr))
        std::rethrow_exception(std::exchange(failure, nullptr));
}

void owe_mark(int device) {
    if (has_one_queue())
        devices_owed |= uint64_t{1} << device;
}

// Queueing waits if the queue is full, so its own threads leave their marks to the next free.
void send_marks() {
    if (C10_LIKELY(devices_owed.load(std::memory_order_relaxed) == 0) || !may_wait())
        return;
    for (uint64_t owed = devices_owed.exchange(0); owed != 0; owed &= owed - 1) {
        const int device = std::countr_zero(owed);
        try {
            if (!send_mark(device))
                owe_mark(device);
        } catch (const std::exception &error) { // a destructor is calling
            std::fprintf(stderr, "tallyheap: torch_npu's task queue has failed: %s\n",
                         error.what());
            delete stray_failure.exchange(new std::exception_ptr(std::current_exception()));
        }
    }
}

} // namespace tallyheap::npu::queue
