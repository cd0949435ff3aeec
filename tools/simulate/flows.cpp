#include "tools/simulate/flows.hpp"

#include <limits>

namespace gpuswap::simulate {
namespace {

// As the daemon and the shim hold back work that nobody waits for.
constexpr double share_of_page_threads_ahead = 1.0 / 4;
constexpr double share_of_time_while_running = 1.0 / 200;

double per_second(Bytes rate) { return static_cast<double>(rate.count()); }

}  // namespace

void set_rates(std::vector<Flow>& flows, const Scenario& scenario, Bytes chunk) {
  using Kind = Flow::Kind;
  const Scenario::Host& host = scenario.host;
  const auto competes = [](const Flow& flow) {
    return flow.fresh && flow.kind != Kind::prepare_while_running;
  };
  const auto making = static_cast<double>(std::ranges::count_if(flows, competes));
  const auto freeing = static_cast<double>(std::ranges::count(flows, Kind::free, &Flow::kind));
  const auto going_in = static_cast<double>(std::ranges::count(flows, Kind::wake, &Flow::kind));
  const auto going_out = static_cast<double>(std::ranges::count_if(flows, &Flow::copies_out));
  const double link = scenario.rate(going_in > 0 && going_out > 0);
  const double calls =
      per_second(chunk) / std::chrono::duration<double>(std::max<Duration>(host.calls, 1ns)).count();
  // Processes take turns in the driver, a chunk each.
  const auto driver = [&] {
    return 1 / (making / per_second(host.registration) + freeing / per_second(host.unregistration));
  };

  for (Flow& flow : flows) {
    flow.rate = std::numeric_limits<double>::max();
    const auto at_most = [&flow](double rate) { flow.rate = std::min(flow.rate, rate); };
    if (flow.kind == Kind::wake) at_most(std::min(link / going_in, calls));
    if (flow.copies_out()) at_most(std::min(link / going_out / flow.cost, calls));
    if (flow.kind == Kind::free) at_most(driver());
    if (competes(flow)) at_most(std::min(driver(), per_second(host.page_supply) / making));
    if (flow.kind == Kind::prepare_while_idle || flow.kind == Kind::prepare_while_running)
      at_most(per_second(host.page_supply) * share_of_page_threads_ahead);
    if (flow.kind == Kind::prepare_while_running)
      at_most(per_second(host.registration) * share_of_time_while_running);
  }
}

}  // namespace gpuswap::simulate
