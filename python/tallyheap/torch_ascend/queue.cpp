// torch_npu's task queue, which holds operators where no event of the library's can see them.
#include "shim.h"

#include <c10/util/ScopeExit.h>
#include <torch_npu/csrc/core/npu/sys_ctrl/npu_sys_ctrl.h>
#include <torch_npu/csrc/framework/OpCommand.h>

#include <cstdio>
#include <dlfcn.h>
#include <future>
#include <sys/prctl.h>

namespace tallyheap::npu::queue {
namespace {

std::atomic<uint64_t> devices_owed = 0;
thread_local bool is_inside_native = false;
std::atomic<std::exception_ptr *> failure = nullptr;

void keep_failure() {
    delete failure.exchange(new std::exception_ptr(std::current_exception()));
}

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
bool without_python_lock(const std::function<void()> &call) {
    static const auto is_held = from_python<int()>("PyGILState_Check");
    static const auto release = from_python<void *()>("PyEval_SaveThread");
    static const auto take = from_python<void(void *)>("PyEval_RestoreThread");
    void *thread = is_held() != 0 ? release() : nullptr;
    bool has_succeeded = true;
    try {
        call();
    } catch (const std::exception &) {
        keep_failure();
        has_succeeded = false;
    }
    if (thread != nullptr)
        take(thread);
    return has_succeeded;
}

// A task in one stream's queue says nothing of the others.
bool has_one_queue() {
    const char *setting = std::getenv("PER_STREAM_QUEUE");
    return setting == nullptr || std::strtol(setting, nullptr, 10) == 0;
}

// Sends nothing, and gives false, if the task would bypass the queue.
bool send_mark(int device, const std::function<void()> &on_report) {
    const c10::DeviceGuard guard(device_of(device));
    if (c10_npu::getCurrentNPUStream().isSyncLaunchStream())
        return false;
    uint64_t mark = 0;
    check(tally_torch_npu_take_mark(device, &mark));
    at_npu::native::OpCommand::RunOpApi("tallyheap::mark", [=] {
        // A failure would end the queue. The blocks stay pending, and the next look reports it.
        (void)tally_torch_npu_report_mark(device, mark);
        on_report();
        return 0;
    });
    return true;
}

// A stopped or faulty device refuses every task until it is restarted, which ends the error too.
bool refuses_again(int device) {
    try {
        send_mark(device, [] {});
        return false;
    } catch (const std::exception &) {
        return true;
    }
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
    return without_python_lock([&] {
        const c10::DeviceGuard guard(device_of(device));
        call();
    });
}

// Only this call reaches every stream's queue. The pool was about to wait for the device anyway.
int32_t drain(int device) {
    return wait(device, [] { c10_npu::npuSynchronizeDevice(true); }) ? 1 : 0;
}

void raise_failure() {
    if (C10_UNLIKELY(failure.load(std::memory_order_relaxed) != nullptr))
        if (const std::unique_ptr<std::exception_ptr> kept{failure.exchange(nullptr)})
            std::rethrow_exception(*kept);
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
            if (!send_mark(device, [] {}))
                owe_mark(device);
        } catch (const std::exception &error) { // a destructor is calling
            if (refuses_again(device))
                continue;
            std::fprintf(stderr, "tallyheap: torch_npu's task queue has failed: %s\n",
                         error.what());
            keep_failure();
        }
    }
}

void await_mark(int device) {
    constexpr std::chrono::seconds patience(5);
    const auto report = std::make_shared<std::promise<void>>();
    const std::future<void> reported = report->get_future();
    if (has_one_queue() && send_mark(device, [report] { report->set_value(); }))
        reported.wait_for(patience);
}

} // namespace tallyheap::npu::queue
