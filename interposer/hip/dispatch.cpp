#include "interposer/hip/dispatch.hpp"

#include <dlfcn.h>

#include "interposer/hip/handlers.hpp"
#include "interposer/hip/process.hpp"

namespace gpuswap::shim::hip {
namespace {

// The runtime calls some of its own exports, also while it initialises and holds its locks.
bool is_in_runtime(const void* code) {
  static constinit std::atomic<Word> start = 0;
  static constinit std::atomic<Word> end = 0;
  if (end == 0) {
    const auto found = hook_table.extent();
    start = found.first;
    end = found.second;
  }
  return to_word(code) >= start && to_word(code) < end;
}

// Programs check a launch with hipGetLastError, and versions differ in what later calls do to that. So the
// runtime is made to record an error of ours itself, with a call that fails in the same way and does nothing.
void mend_last_error(Code result) {
  const Runtime* runtime = Runtime::loaded();
  if (runtime == nullptr) return;
  if (result == success) {
    runtime->take_last_error();
  } else if (runtime->peek_last_error() != result) {
    HandleId none = 0;
    const HandleProperties plain{pinned, not_exported, {on_device, 0}};
    runtime->mem_create(result == no_memory ? &none : nullptr, std::size_t{1} << 60, &plain, 0);
  }
}

}  // namespace

Code dispatch(Hook& hook, Route route, Code (*handler)(const Words&), const void* caller, Words next) {
  void* address = hook.target(route).load(std::memory_order_acquire);
  if (address == nullptr) address = hook_table.resolve_linked(hook);
  if (address == nullptr) return symbol_not_found;
  next.target = reinterpret_cast<decltype(next.target)>(address);
  next.per_thread = hook.per_thread;
  if (this_thread.in_hook != nullptr || is_in_runtime(caller)) return next();

  return within_hook(api, [&] {
    Code result = hook.only_gated ? use_current_device() : success;
    if (result == success) result = handler(next);
    const bool failed = result != success && result != not_ready;  // which is a query's answer
    if (std::exchange(this_thread.stumbled, false) || failed) mend_last_error(result);
    return result;
  });
}

// The runtime gives one of its exports, and chooses which by version and flags.
Code handle::get_proc_address(Call call, const char* /*name*/, void** function) {
  const Code result = call();
  Dl_info found{};
  if (result != success || function == nullptr || !is_in_runtime(*function) ||
      dladdr(*function, &found) == 0 || found.dli_sname == nullptr)
    return result;
  if (Hook* hook = hook_table.find(found.dli_sname)) {
    hook->target(Route::by_symbol) = *function;
    *function = hook->entry(Route::by_symbol);
  }
  return result;
}

}  // namespace gpuswap::shim::hip
