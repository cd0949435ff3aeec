#include "interposer/hooks/loader.hpp"

#include <dlfcn.h>
#include <elf.h>
#include <link.h>

#include <atomic>
#include <cstdint>

namespace gpuswap::shim {
namespace {

// The loader relocates the addresses in a dynamic section, except where that is read-only, as in the vDSO.
template <class T>
const T* dynamic_entry(const link_map& object, Elf64_Sxword tag) {
  for (const Elf64_Dyn* entry = object.l_ld; entry != nullptr && entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag != tag) continue;
    const Elf64_Addr address = entry->d_un.d_ptr;
    return reinterpret_cast<const T*>(address < object.l_addr ? address + object.l_addr : address);
  }
  return nullptr;
}

// Not strcmp: a sanitizer replaces that, and calls dlsym to find the real one.
bool same_name(const char* one, const char* other) {
  for (; *one != '\0' && *one == *other; ++one) ++other;
  return *one == *other;
}

// /etc/ld.so.preload and LD_PRELOAD may each name a copy. The first then does all, and goes past the other.
bool is_a_shim(const char* path) {
  const char* file = path;
  for (; *path != '\0'; ++path) file = *path == '/' ? path + 1 : file;
  return same_name(file, "libgpuswap.so");
}

// Looks `name` up in the object's GNU hash table.
void* defined_in(const link_map& object, const char* name) {
  const auto* table = dynamic_entry<std::uint32_t>(object, DT_GNU_HASH);
  const auto* symbols = dynamic_entry<Elf64_Sym>(object, DT_SYMTAB);
  const auto* strings = dynamic_entry<char>(object, DT_STRTAB);
  if (table == nullptr || symbols == nullptr || strings == nullptr) return nullptr;

  std::uint32_t hash = 5381;
  for (const char* letter = name; *letter != '\0'; ++letter)
    hash = hash * 33 + static_cast<unsigned char>(*letter);
  const std::uint32_t bucket_count = table[0];
  const std::uint32_t first_hashed = table[1];
  const std::uint32_t* buckets = table + 4 + 2 * table[2];  // past the header and the Bloom filter
  const std::uint32_t* chain = buckets + bucket_count;
  for (std::uint32_t index = buckets[hash % bucket_count]; index != 0 && index >= first_hashed; ++index) {
    const Elf64_Sym& symbol = symbols[index];
    if (symbol.st_shndx != SHN_UNDEF && same_name(strings + symbol.st_name, name)) {
      return reinterpret_cast<void*>(object.l_addr + symbol.st_value);
    }
    if ((chain[index - first_hashed] & 1) != 0) break;
  }
  return nullptr;
}

// Only the C library defines this, or before glibc 2.34 its libdl.
bool is_libc(const link_map& object) { return defined_in(object, "dladdr1") != nullptr; }

// The search ends at the C library, so it meets only objects that were loaded at the start and never leave.
void* find_once(std::atomic<void*>& found, const char* name, bool in_libc) {
  bool after_us = false;
  for (const link_map* object = _r_debug.r_map; found == nullptr && object != nullptr;
       object = object->l_next) {
    if ((after_us && !in_libc && !is_a_shim(object->l_name)) || is_libc(*object))
      found = defined_in(*object, name);
    after_us = after_us || object->l_ld == _DYNAMIC;
  }
  return found;
}

}  // namespace

Dlsym next_dlsym() {
  static constinit std::atomic<void*> found = nullptr;
  return reinterpret_cast<Dlsym>(find_once(found, "dlsym", false));
}

Dlvsym next_dlvsym() {
  static constinit std::atomic<void*> found = nullptr;
  return reinterpret_cast<Dlvsym>(find_once(found, "dlvsym", false));
}

void* libc_dlsym(void* handle, const char* symbol) {
  static constinit std::atomic<void*> found = nullptr;
  return reinterpret_cast<Dlsym>(find_once(found, "dlsym", true))(handle, symbol);
}

void* next_definition(const char* symbol) {
  void* found = libc_dlsym(RTLD_NEXT, symbol);
  Dl_info place;
  return found != nullptr && dladdr(found, &place) != 0 && is_a_shim(place.dli_fname) ? nullptr : found;
}

}  // namespace gpuswap::shim
