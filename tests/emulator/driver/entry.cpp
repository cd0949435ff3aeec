// The way into the driver: the test controls, the checks that every call passes, and lookup by name.
#include "tests/emulator/driver/entry.hpp"

#include <algorithm>
#include <cstring>
#include <new>
#include <thread>

#include "tests/emulator/driver/call_costs.hpp"

namespace emu {
namespace {

// An armed failure. Arming again replaces it and never frees it, so that callers need no lock.
struct Injection {
  std::string base;
  CUresult code;
  bool every_call;
  std::atomic<long long> calls_left;
  std::atomic<bool> fired{false};
};

std::atomic<Injection*> latest_injection{nullptr};
std::atomic<bool> armed{false};
std::atomic<bool> trace_only{false};
thread_local const char* last_entry = "";

// The choice is a name, or "*" and any number of " -NAME".
bool covers(const std::string& choice, const std::string& name) {
  return choice == name ||
         (choice.starts_with("*") && (choice + " ").find(" -" + name + " ") == std::string::npos);
}

CUresult injected_failure(const Entry& entry) {
  if (!armed) return CUDA_SUCCESS;
  Injection& injection = *latest_injection;
  if (!covers(injection.base, entry.base)) return CUDA_SUCCESS;
  if (!injection.every_call && --injection.calls_left != 0) return CUDA_SUCCESS;
  injection.fired = true;
  return injection.code;
}

// Records the call, and returns what the test controls make it fail with.
CUresult admit(Entry& entry) {
  ++entry.calls;
  if (trace_only && std::strcmp(entry.base, "cuGetProcAddress") == 0) return CUDA_SUCCESS;
  last_entry = entry.symbol;
  return trace_only ? CUDA_ERROR_NOT_SUPPORTED : injected_failure(entry);
}

std::size_t created_pools() {
  const auto has_default = [](const Device& device) { return device.default_pool != nullptr; };
  return driver().pools.size() - std::ranges::count_if(driver().devices, has_default);
}

int driver_version() { return machine() == nullptr ? CUDA_VERSION : machine()->switches().driver_version; }

}  // namespace

Call::Call(int index) {
  Entry& entry = entries()[index];
  const CUresult admitted = admit(entry);
  require(admitted == CUDA_SUCCESS, admitted);
  require(entry.version <= driver_version(), CUDA_ERROR_NOT_SUPPORTED);
  if (!entry.needs_init) return;
  require(!this_thread.in_host_function, CUDA_ERROR_NOT_PERMITTED);
  require(is_initialised(), CUDA_ERROR_NOT_INITIALIZED);
  std::this_thread::sleep_for(switches().call_time);
  charge_for_call(entry.base);
  this_thread.own_default_stream = entry.per_thread;
  std::unique_lock lock(driver().mutex);
  driver().unlocked.wait(lock, [&] {
    return driver().process_state == CU_PROCESS_STATE_RUNNING ||
           std::string_view(entry.base).starts_with("cuCheckpoint");
  });
  locked_ = lock.release() != nullptr;
}

Call::~Call() {
  if (locked_) driver().mutex.unlock();
}

CUresult refuse(int index) {
  const CUresult admitted = admit(entries()[index]);
  return admitted == CUDA_SUCCESS ? CUDA_ERROR_NOT_SUPPORTED : admitted;
}

CUresult current_failure() {
  try {
    throw;
  } catch (const Failure& failure) {
    return failure.code;
  } catch (const std::bad_alloc&) {
    return CUDA_ERROR_OUT_OF_MEMORY;
  } catch (const std::exception& error) {
    report(error.what());
    return CUDA_ERROR_UNKNOWN;
  }
}

namespace api {

void cuDriverGetVersion(int* version) { given(version) = driver_version(); }

void cuGetErrorName(CUresult code, const char** name) {
  given(name) = error_name(code);
  require(*name != nullptr);
}

// Frameworks search these texts for the errors that they handle. The rest are given by name.
void cuGetErrorString(CUresult code, const char** text) {
  switch (code) {
    case CUDA_SUCCESS: given(text) = "no error"; break;
    case CUDA_ERROR_INVALID_VALUE: given(text) = "invalid argument"; break;
    case CUDA_ERROR_OUT_OF_MEMORY: given(text) = "out of memory"; break;
    case CUDA_ERROR_ILLEGAL_ADDRESS: given(text) = "an illegal memory access was encountered"; break;
    case CUDA_ERROR_NOT_SUPPORTED: given(text) = "operation not supported"; break;
    default: api::cuGetErrorName(code, text);
  }
}

void cuGetProcAddress_v2(const char* name, void** function, int version, cuuint64_t flags,
                         CUdriverProcAddressQueryResult* status) {
  given(function) = nullptr;
  const int newest = driver_version();
  require(name != nullptr && version <= newest && flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  auto found = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
  for (const Entry& entry : entries()) {
    if (entry.version > newest || std::strcmp(entry.base, name) != 0) continue;
    found = CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT;
    const bool searched = !entry.per_thread || flags == CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    if (searched && entry.version <= version) *function = entry.function;
  }
  set_if_wanted(status, *function != nullptr ? CU_GET_PROC_ADDRESS_SUCCESS : found);
}

void cuGetProcAddress(const char* name, void** function, int version, cuuint64_t flags) {
  api::cuGetProcAddress_v2(name, function, version, flags, nullptr);
  require(*function != nullptr, CUDA_ERROR_NOT_FOUND);
}

}  // namespace api

extern "C" {

void emu_fail_nth(const char* symbol, int n, int code) {
  armed = false;
  if (n == 0 || symbol == nullptr) return;
  latest_injection = new Injection{symbol, static_cast<CUresult>(code), n < 0, n};
  armed = true;
}

int emu_failure_fired() {
  const Injection* injection = latest_injection;
  return injection != nullptr && injection->fired ? 1 : 0;
}

const char* emu_last_entry() { return last_entry; }

void emu_trace_only(int on) { trace_only = on != 0; }

unsigned long long emu_call_count(const char* symbol) {
  for (const Entry& entry : entries()) {
    if (std::strcmp(entry.symbol, symbol) == 0) return entry.calls;
  }
  return 0;
}

long long emu_live(const char* kind) {
  if (is_forked_child()) return -1;
  Driver& state = driver();
  const std::lock_guard lock(state.mutex);
  const std::pair<std::string_view, std::size_t> counts[] = {
      {"handles", state.handles.size()},
      {"mappings", state.memory.count(Kind::mapped)},
      {"reservations", state.reservations.size()},
      {"registrations", state.memory.count(Kind::registered)},
      {"streams", state.streams.size()},
      {"events", state.events.size()},
      {"contexts", state.contexts.size()},
      {"pools", created_pools()},
      {"graphs", state.graphs.size()},
      {"arrays", state.memory.count(Kind::array)},
  };
  for (const auto& [name, count] : counts) {
    if (name == kind) return static_cast<long long>(count);
  }
  return -1;
}

}  // extern "C"
}  // namespace emu
