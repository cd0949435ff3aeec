// The work that is under way on the link and on the host, and how fast each part of it goes.
#pragma once

#include "tools/simulate/scenario.hpp"

namespace gpuswap::simulate {

struct Flow {
  enum class Kind {
    wake,
    evict,
    write_back,
    prepare_for_eviction,  // beside that eviction's copies
    prepare_while_idle,
    prepare_while_running,
    free,  // unregistering pages, so that they can go back to the kernel
  };

  std::size_t session = 0;
  Kind kind = Kind::wake;
  Bytes left;
  bool fresh = false;  // its pages have to be made and registered
  double cost = 1;     // the part of its bytes that has to be copied
  double rate = 0;     // bytes a second

  [[nodiscard]] bool copies_out() const { return kind == Kind::evict || kind == Kind::write_back; }
};

// Shares the link, the page supply and the driver's one queue of registrations among the flows.
void set_rates(std::vector<Flow>& flows, const Scenario& scenario, Bytes chunk);

}  // namespace gpuswap::simulate
