// A memfd, which is what a host store is made of.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <system_error>

#include "tests/contract/gpu.hpp"

namespace contract {

class HostFile {
 public:
  explicit HostFile(std::size_t size) : HostFile(memfd_create("store", MFD_CLOEXEC), size) {
    if (ftruncate(descriptor_, static_cast<off_t>(size)) != 0) {
      throw std::system_error(errno, std::generic_category(), "ftruncate");
    }
  }

  // Takes over a descriptor that another process has sent.
  HostFile(int descriptor, std::size_t size) : descriptor_(descriptor, close), size_(size) {}

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] std::size_t size() const { return size_; }

  // All of it, at a new address.
  [[nodiscard]] Owned<void*> map() const {
    void* start = mmap(nullptr, size_, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor_, 0);
    if (start == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
    return {start, [size = size_](void* mapped) { munmap(mapped, size); }};
  }

 private:
  Owned<int> descriptor_;
  std::size_t size_;
};

}  // namespace contract
