#include "tests/emulator/machine/page_sizes.hpp"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <array>
#include <cstdio>
#include <cstdlib>

#include "tests/emulator/machine/descriptor.hpp"
#include "tests/emulator/machine/settings.hpp"

namespace emu {
namespace {

// The PAGEMAP_SCAN ioctl, which is newer than Debian 12's headers.
struct ScanRegion {
  std::uint64_t start, end, categories;
};
struct ScanRequest {
  std::uint64_t size, flags, start, end, walk_end, regions, region_count, max_pages;
  std::uint64_t inverted, required, any_of, returned;
};
constexpr unsigned long pagemap_scan = _IOWR('f', 16, ScanRequest);
constexpr std::uint64_t is_present = 1 << 3;
constexpr std::uint64_t is_huge = 1 << 6;

}  // namespace

PageBytes mapped_pages(const void* address, std::uint64_t size) {
  constexpr std::uint64_t page = 4 * kib;
  const Descriptor pagemap(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC));
  const auto first = reinterpret_cast<std::uint64_t>(address);
  std::array<ScanRegion, 64> regions{};
  ScanRequest request{.size = sizeof request,
                      .start = first / page * page,
                      .end = round_up(first + size, page),
                      .regions = reinterpret_cast<std::uint64_t>(regions.data()),
                      .region_count = regions.size(),
                      .required = is_present,
                      .returned = is_huge};
  PageBytes found;
  for (; request.start < request.end; request.start = request.walk_end) {
    const int count = ioctl(pagemap.get(), pagemap_scan, &request);
    if (count < 0) {
      std::perror("gpuswap-emu: the switch `costs` needs PAGEMAP_SCAN, of Linux 6.7");
      std::abort();
    }
    for (int index = 0; index < count; ++index) {
      const ScanRegion& region = regions.at(index);
      ((region.categories & is_huge) != 0 ? found.huge : found.small) += region.end - region.start;
    }
  }
  return found;
}

}  // namespace emu
