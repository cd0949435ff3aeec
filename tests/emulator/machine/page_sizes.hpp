// Asks the kernel which pages of this process are mapped, and how large they are.
#pragma once

#include <cstdint>

namespace emu {

struct PageBytes {
  std::uint64_t small = 0;
  std::uint64_t huge = 0;

  [[nodiscard]] std::uint64_t total() const { return small + huge; }
};

// The pages of the range that are in the page tables now. It needs Linux 6.7, and ends the process on an
// older one, since a cost that was left out would flatter a benchmark.
[[nodiscard]] PageBytes mapped_pages(const void* address, std::uint64_t size);

}  // namespace emu
