#include "scheduler/place/mix.hpp"

#include <algorithm>
#include <cmath>
#include <map>

namespace gpuswap::place {
namespace {

double distance(const Shape& one, const Shape& other) {
  const auto apart = [](std::int64_t a, std::int64_t b) {
    return static_cast<double>(std::abs(a - b)) / static_cast<double>(a + b + 1);
  };
  double sum =
      4 * apart(one.gpus, other.gpus) + 2 * apart(one.share, other.share) + apart(one.hbm, other.hbm);
  for (std::size_t at = 0; at < node_dimensions; ++at) sum += apart(one.needs[at], other.needs[at]);
  return sum + (one.models == other.models ? 0 : 2);
}

}  // namespace

Mix mix_of(const std::vector<Job>& jobs) {
  std::map<Shape, double> counts;
  for (const Job& job : jobs) ++counts[job.shape];
  Mix mix;
  for (const auto& [shape, count] : counts) mix.push_back({shape, count});
  std::ranges::stable_sort(mix, std::greater(), &Likely::count);
  return mix;
}

// Each next shape is the one whose GPU demand is worst stood for so far.
Mix summary_of(const Mix& mix, std::size_t most) {
  Mix all;
  std::ranges::copy_if(mix, std::back_inserter(all),
                       [](const Likely& each) { return each.shape.gpu_milli() > 0; });
  if (all.size() <= most) return all;
  Mix kept;
  std::vector<double> gap(all.size(), 100);
  std::vector<std::size_t> nearest(all.size());
  while (kept.size() < most) {
    std::size_t worst = 0;
    const auto loss = [&](std::size_t at) { return gap[at] * all[at].count * all[at].shape.gpu_milli(); };
    for (std::size_t at = 0; at < all.size(); ++at) worst = loss(at) > loss(worst) ? at : worst;
    for (std::size_t at = 0; at < all.size(); ++at) {
      const double apart = distance(all[at].shape, all[worst].shape);
      if (apart >= gap[at]) continue;
      gap[at] = apart;
      nearest[at] = kept.size();
    }
    kept.push_back({all[worst].shape});
  }
  for (std::size_t at = 0; at < all.size(); ++at) kept[nearest[at]].count += all[at].count;
  return kept;
}

Stranded stranded_on(const Node& node, const Mix& mix) {
  Stranded stranded{};
  double demand = 0;
  for (const auto& [shape, count] : mix) {
    const double weight = count * shape.gpu_milli();
    demand += weight;
    const auto obstacle = node.obstacle(shape);
    for (const Card& card : node.cards) {
      if (!obstacle && card.takes(shape)) continue;
      const Dimension cause = card.share < shape.share ? Dimension::gpu : obstacle.value_or(Dimension::hbm);
      stranded.at(static_cast<std::size_t>(cause)) += weight * card.share;
    }
  }
  for (double& part : stranded) part = demand > 0 ? part / demand / whole_card : 0;
  return stranded;
}

}  // namespace gpuswap::place
