// Prints what the driver's calls and the link cost on this machine's first GPU. It judges nothing.
#include <sys/sysinfo.h>

#include <algorithm>
#include <bit>
#include <iostream>

#include "tests/hardware/costs/measure.hpp"

namespace costs {
namespace {

struct Section {
  std::string_view name;
  const char* title;
  void (*measure)(const Sizes&);
};

// Those that say most about the speed of a swap come first.
constexpr Section sections[] = {
    {"link", "The link, in GiB/s", measure_link},
    {"pages", "Host memory from its making to its freeing, in GiB/s", measure_host_pages},
    {"stalls", "One thread's calls beside another's work on host memory, in median/longest microseconds",
     measure_stalls},
    {"mapping", "Virtual-memory calls, in median/longest microseconds", measure_virtual_memory},
    {"handles", "Host-located handles, in GiB/s", measure_host_handles},
    {"calls", "A program's own calls, in median/longest microseconds", measure_calls},
};

// Sixteen of the shim's largest chunks, or less on a small card or host.
Sizes choose_sizes() {
  struct sysinfo host = {};
  sysinfo(&host);
  const std::size_t most =
      std::min({2048 * mib, contract::free_bytes() / 3, host.totalram * host.mem_unit / 8});
  const std::size_t total = std::max(std::bit_floor(most), Sizes::pieces * contract::granule());
  return {total, total / Sizes::pieces};
}

void run(const std::vector<const Section*>& chosen) {
  const double init = seconds_of([] { MUST(cuInit, 0); });
  const double context = seconds_of([] { contract::use_gpu(); });
  const Sizes sizes = choose_sizes();
  std::printf("cuInit took %.3f s and the context %.3f s. %s are free. Rates are for %s in pieces of %s.\n",
              init, context, size_text(contract::free_bytes()).c_str(), size_text(sizes.total).c_str(),
              size_text(sizes.piece).c_str());
  for (const Section* section : chosen) {
    std::cout << section->title << "\n" << std::flush;
    section->measure(sizes);
  }
}

}  // namespace
}  // namespace costs

int main(int argc, char** argv) {
  std::vector<const costs::Section*> chosen;
  for (const std::string_view name : std::vector(argv + 1, argv + argc)) {
    chosen.push_back(std::ranges::find(costs::sections, name, &costs::Section::name));
    if (chosen.back() != std::end(costs::sections)) continue;
    std::cerr << "driver_costs: there is no section '" << name << "'; there are:";
    for (const costs::Section& section : costs::sections) std::cerr << " " << section.name;
    std::cerr << "\n";
    return 2;
  }
  if (chosen.empty()) {
    for (const costs::Section& section : costs::sections) chosen.push_back(&section);
  }
  try {
    costs::run(chosen);
  } catch (const std::runtime_error& error) {
    std::cerr << "driver_costs: " << error.what() << "\n";
    return 1;
  }
}
