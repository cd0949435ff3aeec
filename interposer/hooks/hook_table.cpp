#include "interposer/hooks/hook_table.hpp"

#include <dlfcn.h>
#include <link.h>

#include <algorithm>

#include "interposer/hooks/loader.hpp"

namespace gpuswap::shim {
namespace {

// Frameworks bring their own copy of HIP, under names that end in many ways.
dl_phdr_info find_loaded(const char* prefix) {
  dl_phdr_info found{.dlpi_name = prefix};
  const auto look = [](dl_phdr_info* object, std::size_t /*size*/, void* state) {
    auto& wanted = *static_cast<dl_phdr_info*>(state);
    const std::string_view path = object->dlpi_name;
    if (!path.substr(path.rfind('/') + 1).starts_with(wanted.dlpi_name)) return 0;
    wanted = {object->dlpi_addr, object->dlpi_name, object->dlpi_phdr, object->dlpi_phnum};
    return 1;
  };
  dl_iterate_phdr(look, &found);
  return found;
}

}  // namespace

void* HookTable::open_loaded(int flags) const {
  return dlopen(find_loaded(library).dlpi_name, RTLD_LAZY | RTLD_NOLOAD | flags);
}

std::pair<std::uintptr_t, std::uintptr_t> HookTable::extent() const {
  const dl_phdr_info object = find_loaded(library);
  std::uintptr_t end = object.dlpi_addr;
  for (const auto& segment : std::span(object.dlpi_phdr, object.dlpi_phnum))
    end = std::max(end, object.dlpi_addr + segment.p_vaddr + segment.p_memsz);
  return {object.dlpi_addr, end};
}

Hook* HookTable::find(std::string_view symbol) const {
  const auto found =
      std::lower_bound(by_symbol.begin(), by_symbol.end(), symbol,
                       [](const Hook* hook, std::string_view key) { return hook->symbol < key; });
  return found != by_symbol.end() && (*found)->symbol == symbol ? *found : nullptr;
}

Hook* HookTable::choose(std::string_view name, int version, bool per_thread) const {
  auto variant = std::lower_bound(by_name.begin(), by_name.end(), name,
                                  [](const Hook& hook, std::string_view key) { return hook.name < key; });
  Hook* legacy = nullptr;
  Hook* threaded = nullptr;
  for (; variant != by_name.end() && variant->name == name && variant->version <= version; ++variant) {
    (variant->per_thread ? threaded : legacy) = &*variant;
  }
  return per_thread && threaded != nullptr ? threaded : legacy;
}

void* HookTable::resolve_linked(Hook& hook) const {
  void* target = next_definition(hook.symbol);
  if (target == nullptr) {
    // The caller was itself loaded with RTLD_LOCAL, and its driver with it.
    void* driver = dlopen(find_loaded(library).dlpi_name, RTLD_LAZY | RTLD_LOCAL);
    target = driver == nullptr ? nullptr : libc_dlsym(driver, hook.symbol);
    dlerror();
  }
  hook.target(Route::linked) = target;
  return target;
}

}  // namespace gpuswap::shim
