// dlsym and dlvsym, which hand out a hook where the loader would have handed out the driver's function.
#include <dlfcn.h>

#include "interposer/cuda/hooks.hpp"
#include "interposer/hip/hooks.hpp"
#include "interposer/hooks/loader.hpp"
#include "interposer/nvml/hooks.hpp"

namespace gpuswap::shim {
namespace {

// Either the answer, or a function to jump to with the caller's own arguments and return address.
struct Routing {
  void* answer;
  void* jump;
};

// The driver's own function, if the driver is loaded.
void* in_driver(const HookTable& table, const char* symbol) {
  void* driver = table.open_loaded();
  if (driver == nullptr) return nullptr;
  void* function = libc_dlsym(driver, symbol);
  dlclose(driver);
  return function;
}

// Fails as the loader does, with a message for dlerror that names the symbol.
void* not_found(const char* symbol) {
  if (libc_dlsym(RTLD_NEXT, symbol) != nullptr) libc_dlsym(RTLD_NEXT, "a GPU driver");  // another shim has it
  return nullptr;
}

bool is_ours(void* address) {
  Dl_info found;
  Dl_info shim;
  return address != nullptr && dladdr(address, &found) != 0 &&
         dladdr(reinterpret_cast<void*>(&is_ours), &shim) != 0 && found.dli_fbase == shim.dli_fbase;
}

const HookTable& table_for(char initial) {
  return initial == 'c' ? cuda::hook_table : initial == 'n' ? nvml::hook_table : hip::hook_table;
}

// `look_up` asks the next dlsym or dlvsym. It is always called last, so that dlerror is as it leaves it.
template <class LookUp>
Routing route(void* handle, const char* symbol, void* next, LookUp look_up) {
  const HookTable& table = table_for(symbol == nullptr ? 'c' : symbol[0]);
  // RTLD_NEXT is how one interposer finds the next, so it is left as it is.
  Hook* hook = handle == RTLD_NEXT || symbol == nullptr ? nullptr : table.find(symbol);
  if (hook == nullptr) return {nullptr, next};

  void* driver_function = in_driver(table, symbol);
  void* plain = libc_dlsym(handle, symbol);
  if (is_ours(plain) && driver_function == nullptr && next_definition(symbol) == nullptr) {
    return {not_found(symbol), nullptr};  // a program that probes for a driver must not find the shim
  }
  if (plain == nullptr || plain != driver_function) return {nullptr, next};

  (void)table.open_loaded(RTLD_NODELETE);  // a hook's target must outlive dlclose
  void* found = look_up();
  if (found == nullptr) return {nullptr, nullptr};
  hook->target(Route::by_symbol) = found;
  return {hook->entry(Route::by_symbol), nullptr};
}

}  // namespace

extern "C" [[gnu::used]] Routing gpuswap_route_dlsym(void* handle, const char* symbol) {
  const Dlsym next = next_dlsym();
  return route(handle, symbol, reinterpret_cast<void*>(next), [&] { return next(handle, symbol); });
}

extern "C" [[gnu::used]] Routing gpuswap_route_dlvsym(void* handle, const char* symbol, const char* version) {
  const Dlvsym next = next_dlvsym();
  return route(handle, symbol, reinterpret_cast<void*>(next), [&] { return next(handle, symbol, version); });
}

}  // namespace gpuswap::shim

#ifndef __x86_64__
#error "the dlsym entries are written for x86-64 only"
#endif

// The loader reads the return address to learn whom RTLD_NEXT and RTLD_DEFAULT are relative to. So what is
// not ours to answer has to reach it by a jump, which no C++ compiler promises.
asm(R"(
  .macro gpuswap_entry name
  .pushsection .text
  .globl \name
  .type \name, @function
\name:
  .cfi_startproc
  endbr64
  .irp saved, rdi, rsi, rdx
  push %\saved
  .cfi_adjust_cfa_offset 8
  .endr
  call gpuswap_route_\name
  mov %rdx, %r11
  .irp saved, rdx, rsi, rdi
  pop %\saved
  .cfi_adjust_cfa_offset -8
  .endr
  test %r11, %r11
  jz 1f
  jmp *%r11
1:
  ret
  .cfi_endproc
  .size \name, . - \name
  .popsection
  .endm

  gpuswap_entry dlsym
  gpuswap_entry dlvsym
)");
