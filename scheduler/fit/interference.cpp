// How much a newcomer slows a resident. Each dimension says how far the two together would overfill it while
// both have work. The low end is the mean over time; the high end is for the resident's unluckiest burst, and
// takes the worst for whatever is not known.
#include <algorithm>

#include "scheduler/fit/certificate.hpp"
#include "scheduler/fit/profile.hpp"

namespace gpuswap::fit {
namespace {

constexpr double pcie_rate = 25e9;  // in bytes a second: what the slowest of today's links carry
constexpr double nvlink_rate = 300e9;
constexpr double hot_celsius = 83;
constexpr double idle_power = 0.2;  // of the limit

// From 1, for room enough, to 2, where each gets half.
struct Crowding {
  const char* dimension;
  double least;
  double most;
};

Crowding crowding(const char* dimension, std::optional<double> one, std::optional<double> other,
                  double room) {
  const auto filled = [&](double otherwise) {
    return std::clamp((one.value_or(otherwise) + other.value_or(otherwise)) / room, 1.0, 2.0);
  };
  return {dimension, filled(0), filled(room)};
}

std::vector<Crowding> crowdings(const Resident& resident, const Envelope& newcomer) {
  const Counters& ours = newcomer.counters;
  const Counters& theirs = resident.envelope.counters;
  std::vector<Crowding> all;
  if (share_sms(newcomer, resident)) {
    all.push_back(crowding("sm_time", width_of(newcomer), width_of(resident.envelope), 1));
    all.push_back(crowding("dram_and_cache", ours.dram_active, theirs.dram_active, 0.9));
    const Sharing& one = newcomer.sharing;
    const Sharing& other = resident.envelope.sharing;
    if (!resident.admitted || one.streams + other.streams > std::min(one.queues, other.queues))
      all.push_back({"work_queues", 1, 2});
    if (ours.power_watts && theirs.power_watts && ours.power_limit_watts > 0)
      all.push_back(crowding("power", ours.power_watts, theirs.power_watts,
                             *ours.power_limit_watts * (1 + idle_power)));
  } else {
    all.push_back({"sm_time", 2, 2});  // whoever has the card has all of it
  }
  // These cannot be worse than taking turns, so they are named only where the counters show them.
  if (ours.pcie_bytes_per_second && theirs.pcie_bytes_per_second)
    all.push_back(crowding("pcie", ours.pcie_bytes_per_second, theirs.pcie_bytes_per_second, pcie_rate));
  if (ours.nvlink_bytes_per_second && theirs.nvlink_bytes_per_second)
    all.push_back(
        crowding("nvlink", ours.nvlink_bytes_per_second, theirs.nvlink_bytes_per_second, nvlink_rate));
  if (std::max(ours.celsius, theirs.celsius) >= hot_celsius) all.push_back({"thermal", 1, 1.2});
  std::erase_if(all, [](const Crowding& each) { return each.most <= 1; });
  std::ranges::stable_sort(all, std::greater(), [](const Crowding& each) { return each.least + each.most; });
  return all;
}

}  // namespace

Estimate slowdown_of(const Resident& resident, const Envelope& newcomer) {
  Estimate estimate;
  double least = 1;
  double most = 1;
  for (const Crowding& each : crowdings(resident, newcomer)) {
    estimate.dimensions.emplace_back(each.dimension);
    least = std::max(least, each.least);
    most = std::max(most, each.most);
  }
  const auto activity = activity_of(newcomer);
  const Envelope& theirs = resident.envelope;
  const double their_burst = theirs.bursts.p50_seconds - 3 * theirs.resolution_seconds;
  // The newcomer's bursts grow too, and a short burst of the resident's can fall wholly inside one of them.
  double overlap = 1;
  if (activity && *activity < 0.5 && their_burst > 0)
    overlap = std::min(1.0, *activity / (1 - *activity) + newcomer.bursts.p99_seconds / their_burst);
  estimate.low = 1 + (least - 1) * activity.value_or(0);
  estimate.high = 1 + (most - 1) * overlap;
  return estimate;
}

}  // namespace gpuswap::fit
