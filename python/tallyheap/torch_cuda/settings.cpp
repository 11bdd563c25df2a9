// PyTorch's own settings, and the choice between mapped and plain memory that follows from them.
//
// PyTorch maps memory only with expandable_segments:True, and tallyheap does by default. Once the
// program names that key, or needs plain memory for another reason, PyTorch's value decides.
#include "shim.h"

#include <c10/util/ScopeExit.h>

namespace tallyheap::settings {
namespace {

using Config = c10::CachingAllocator::AcceleratorAllocatorConfig;

// Of virtual_memory in TALLYHEAP_CONF. _torch_cuda.py has the same numbers.
enum class Choice { NONE = -1, PLAIN = 0, MAPPED = 1 };

std::atomic<Choice> users_choice = Choice::NONE;
std::atomic<bool> follows_pytorch = false, is_plain = false;
thread_local bool is_parsing = false;

template <typename Parse> void while_parsing(Parse parse) {
    const bool was_parsing = std::exchange(is_parsing, true);
    const auto restore = c10::make_scope_exit([=] { is_parsing = was_parsing; });
    parse();
}

bool names_expandable_segments(const std::string &text) {
    const c10::CachingAllocator::ConfigTokenizer tokens(text);
    for (size_t i = 0; i < tokens.size(); i++)
        if (tokens[i] == "expandable_segments")
            return true;
    return false;
}

// ProcessGroupNCCL then registers each segment. It does not with expandable segments.
bool nccl_hook_is_on() {
    auto value = c10::utils::get_env("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK");
    value = value ? value : c10::utils::get_env("NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK");
    return value && value->find_first_of("1tTyY") == 0 && !Config::use_expandable_segments();
}

tally_status switch_pool(tally_allocator *pool, bool to_plain) {
    return devices::configure(pool, to_plain ? "virtual_memory:False" : "virtual_memory:True");
}

// Before CUDA starts, asking PyTorch would make it read its variables too early.
tally_status review() {
    if (!devices::are_initialized() || users_choice != Choice::NONE)
        return TALLY_OK;
    const bool wants_plain = follows_pytorch && !Config::use_expandable_segments();
    if (is_plain.exchange(wants_plain) == wants_plain)
        return TALLY_OK;
    for (const DeviceIndex device : devices::all_open()) {
        if (const auto status = switch_pool(devices::allocator(device), wants_plain)) {
            is_plain = !wants_plain; // so that the next call tries again
            return status;
        }
    }
    return TALLY_OK;
}

void review_after(const std::string &text) {
    if (names_expandable_segments(text))
        follows_pytorch = true;
    check(review());
}

bool has_mapped_memory() {
    const auto open = devices::all_open();
    return std::any_of(open.begin(), open.end(), [](DeviceIndex device) {
        pools::empty_cache(device);
        return !snapshots::mapped_sizes(device).empty();
    });
}

} // namespace

bool are_being_parsed() {
    return is_parsing;
}

// Takes the place of PyTorch's own hook, which is this one's first line.
void listen() {
    const auto hook = [](const std::string &text) {
        while_parsing([&] { caching::CUDAAllocatorConfig::instance().parseArgs(text); });
        review_after(text);
    };
    Config::registerDeviceConfigParserHook(hook, {});
}

void read_variables() {
    while_parsing([] { caching::CUDAAllocatorConfig::instance(); });
}

void start() {
    if (nccl_hook_is_on())
        follows_pytorch = true;
    review_after(Config::last_allocator_settings());
}

void apply(tally_allocator *pool) {
    if (is_plain && users_choice == Choice::NONE)
        check(switch_pool(pool, true));
}

void prepare_for_tracker() {
    if (!nccl_hook_is_on())
        return;
    follows_pytorch = true;
    check(review());
    TORCH_CHECK(users_choice != Choice::MAPPED && !has_mapped_memory(),
                "tallyheap: TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK cannot register mapped "
                "memory. Unset it, or start the program with TALLYHEAP_CONF=virtual_memory:False.");
}

extern "C" TALLY_API tally_status th_torch_cuda_choose_memory(int choice, bool needs_plain) {
    users_choice = static_cast<Choice>(choice);
    if (needs_plain)
        follows_pytorch = true;
    return review();
}

} // namespace tallyheap::settings
