#include "scheduler/fit/canary.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace gpuswap::fit {
namespace {

constexpr std::size_t windows_for_baseline = 20;
constexpr std::size_t windows_to_condemn = 5;
constexpr std::size_t windows_to_pass = 20;  // a newcomer's first moments may be its gentlest
constexpr std::size_t max_windows = 2000;
constexpr double least_error = 0.02;

// How many standard errors leave that much confidence.
double errors_for(double confidence) {
  double errors = 0;
  while (errors < 6 && 1 - std::erfc(errors / std::sqrt(2)) / 2 < confidence) errors += 0.01;
  return errors;
}

}  // namespace

void Canary::take(const Resident& resident, const std::string& device_type) {
  const auto [entry, is_new] = watched_.try_emplace(resident.session, Watched{resident, device_type});
  Watched& watched = entry->second;
  const Resident last = std::exchange(watched.last, resident);
  if (!began_) watched.active = watched.active || is_active(resident);
  if (began_ && resident.bursts > last.bursts) exposed_ += resident.bursts - last.bursts;
  watched.open.seconds += std::max(0.0, resident.work_seconds - last.work_seconds);
  if (resident.launches <= last.launches) return;
  watched.open.launches = static_cast<double>(resident.launches - last.launches);
  std::vector<Window>& windows = began_ ? watched.since : watched.before;
  if (windows.size() == max_windows) windows.erase(windows.begin());
  windows.push_back(std::exchange(watched.open, {}));
}

std::optional<Canary::Range> Canary::range_of(const Watched& watched) const {
  // The time for each launch, and its squared error as a part of that. The first windows are left out, since
  // the count of launches catches up in them.
  const auto pace = [](const std::vector<Window>& windows, std::size_t first) {
    Window sum{};
    for (std::size_t at = first; at < windows.size(); ++at)
      sum = {sum.seconds + windows[at].seconds, sum.launches + windows[at].launches};
    const double each = std::max(sum.seconds, 1e-6) / sum.launches;
    double squares = 0;
    for (std::size_t at = first; at < windows.size(); ++at)
      squares += std::pow(windows[at].seconds - each * windows[at].launches, 2);
    return std::pair(each, squares / std::pow(each * sum.launches, 2));
  };
  if (watched.before.size() < windows_to_condemn + 2) return std::nullopt;
  const auto [usual, usual_error] = pace(watched.before, 2);
  // One that is stuck closes no window.
  const double longest = std::ranges::max(watched.before, {}, &Window::seconds).seconds;
  if (const double stuck = watched.open.seconds / std::max(longest, 0.05);
      stuck > 5 * bounds_.max_slowdown_on_resident_workload)
    return Range{stuck, stuck};
  if (watched.since.size() < windows_to_condemn) return std::nullopt;
  const auto [present, present_error] = pace(watched.since, 0);
  const double spread = std::exp(errors_for(bounds_.required_confidence) *
                                 std::max(std::sqrt(usual_error + present_error), least_error));
  return Range{std::max(1.0, present / usual / spread), std::max(1.0, present / usual * spread)};
}

Canary::State Canary::read(const std::vector<CardState>& cards, Instant now) {
  bool newcomer_works = false;
  for (const CardState& card : cards) {
    for (const Resident& resident : card.residents) {
      if (resident.tagged) newcomer_works = newcomer_works || resident.busy || resident.launches > 0;
    }
  }
  if (newcomer_works && !began_) began_ = now;
  for (const CardState& card : cards) {
    for (const Resident& resident : card.residents) {
      if (!resident.tagged && resident.session != 0) take(resident, card.device_type);
    }
  }
  if (!began_) return State::waiting;
  bool passes = true;
  for (const auto& [id, watched] : watched_) {
    const auto range = range_of(watched);
    if (range && range->low > bounds_.max_slowdown_on_resident_workload) return State::breached;
    if (watched.active)
      passes = passes && range && watched.since.size() >= windows_to_pass &&
               range->high <= bounds_.max_slowdown_on_resident_workload;
  }
  // It must have been through a few of the newcomer's own cycles.
  const double cycle =
      newcomer_.pauses.count > 0 ? newcomer_.bursts.p50_seconds + newcomer_.pauses.p50_seconds : 0;
  if (passes && in_seconds(now - *began_) >= 3 * cycle) return State::passed;
  if (exposed_ >= bounds_.max_requests_exposed) return State::out_of_requests;
  return now - *began_ >= bounds_.max_probe_time ? State::out_of_time : State::running;
}

bool Canary::has_baseline() const {
  return std::ranges::all_of(watched_, [](const auto& entry) {
    return !entry.second.active || entry.second.before.size() >= windows_for_baseline;
  });
}

std::vector<Observation> Canary::observations(const std::string& source, WallTime now) const {
  std::vector<Observation> found;
  for (const auto& [id, watched] : watched_) {
    const auto range = range_of(watched);
    if (!range || watched.last.envelope.version.empty()) continue;
    if (watched.since.size() < windows_to_pass && range->low <= bounds_.max_slowdown_on_resident_workload)
      continue;
    found.push_back({.pair = pair_key(newcomer_, watched.last.envelope, watched.device_type),
                     .time = iso_text(now),
                     .source = source,
                     .low = range->low,  // rounding could bring a breach back within its limit
                     .high = range->high});
  }
  return found;
}

}  // namespace gpuswap::fit
