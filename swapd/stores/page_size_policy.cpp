#include "swapd/stores/page_size_policy.hpp"

#include <algorithm>
#include <limits>
#include <vector>

namespace gpuswap {
namespace {

constexpr std::size_t max_samples = 5;
constexpr int first_trials = 3;  // for a median that one disturbed sample cannot move
constexpr Bytes trial_interval = 1_GiB;

// Mapping, registering and freeing small pages costs about as much again as making them, and huge pages save
// most of that. So they pay until making them takes twice as long.
constexpr double huge_page_allowance = 2;

}  // namespace

std::optional<double> PageSizePolicy::cost(PageSize size) const {
  const std::deque<double>& latest = samples_.at(static_cast<std::size_t>(size));
  if (latest.empty()) return std::nullopt;
  std::vector<double> sorted(latest.begin(), latest.end());
  std::ranges::sort(sorted);
  return sorted[(sorted.size() - 1) / 2];
}

PageSize PageSizePolicy::best() const {
  const auto small = cost(PageSize::small);
  const auto huge = cost(PageSize::huge);
  return small && huge && *huge > *small * huge_page_allowance ? PageSize::small : PageSize::huge;
}

bool PageSizePolicy::wants_trial(Bytes bytes) {
  since_trial_ += bytes;
  if (trials_ >= first_trials && since_trial_ < trial_interval) return false;
  trials_ = std::min(trials_ + 1, first_trials);
  since_trial_ = 0_B;
  return true;
}

void PageSizePolicy::note(PageSize size, Bytes bytes, std::optional<Duration> time) {
  std::deque<double>& latest = samples_.at(static_cast<std::size_t>(size));
  latest.push_back(time ? std::chrono::duration<double>(*time).count() / static_cast<double>(bytes.count())
                        : std::numeric_limits<double>::infinity());
  if (latest.size() > max_samples) latest.pop_front();
}

}  // namespace gpuswap
