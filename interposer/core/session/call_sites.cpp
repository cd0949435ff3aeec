#include "interposer/core/session/call_sites.hpp"

#include "common/os/log.hpp"

namespace gpuswap::shim {

// Naming the frames takes the loader's lock, which a thread may hold while it waits for the session's.
void CallSites::tell_sites(const GetSites& request) {
  std::map<SiteId, Site> held;
  const auto count = [&](const auto& allocation) {
    held[allocation.site].bytes += allocation.size;
    ++held[allocation.site].allocations;
  };
  for (const Allocation* allocation : heap_.live()) count(*allocation);
  for (const auto& [key, allocation] : foreign_.live) count(allocation);
  const auto started = start_thread("gpuswap-sites", [this, ticket = request.ticket, held = std::move(held)] {
    try {
      Sites sites = tracer_.describe(held);
      sites.ticket = ticket;
      const SessionLock lock(monitor_);
      daemon_.send(std::move(sites));
    } catch (const std::exception& exception) {
      // The daemon then gives up at its deadline.
      log::caught("listing call sites", exception);
    }
  });
  if (!started) daemon_.send(Sites{request.ticket, started.error().message});
}

}  // namespace gpuswap::shim
