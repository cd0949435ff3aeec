#include "scheduler/place/placer.hpp"

#include <algorithm>

namespace gpuswap::place {

Placer::Placer(std::vector<Node> nodes, PolicyName policy, const Mix& mix) : nodes_(std::move(nodes)) {
  switch (policy) {
    case PolicyName::residual: policy_ = residual_policy(mix); break;
    case PolicyName::best_fit: policy_ = best_fit_policy(nodes_); break;
    case PolicyName::first_fit: policy_ = first_fit_policy(); break;
    case PolicyName::fgd: policy_ = fgd_policy(mix); break;
  }
  for (const Node& node : nodes_) standings_.push_back(policy_->standing(node));
}

Explanation Placer::explain(const Shape& shape) const {
  Explanation explanation;
  for (std::size_t at = 0; at < nodes_.size(); ++at) {
    if (const auto obstacle = nodes_[at].obstacle(shape)) {
      ++explanation.dropped.at(static_cast<std::size_t>(*obstacle));
    } else {
      policy_->bid(nodes_[at], standings_[at], shape, explanation.choices.emplace_back(Choice{at}).bid);
    }
  }
  std::ranges::stable_sort(explanation.choices, {}, [](const Choice& choice) { return choice.bid.cost; });
  for (Choice& choice : explanation.choices) std::ranges::sort(choice.bid.cards);
  return explanation;
}

std::optional<Choice> Placer::place(const Shape& shape) {
  std::optional<Choice> best;
  Bid bid;
  for (std::size_t at = 0; at < nodes_.size(); ++at) {
    if (nodes_[at].obstacle(shape)) continue;
    policy_->bid(nodes_[at], standings_[at], shape, bid);
    if (!best || bid.cost < best->bid.cost) best = {at, bid};
  }
  if (!best) return best;
  std::ranges::sort(best->bid.cards);
  nodes_[best->node].take(shape, best->bid.cards);
  standings_[best->node] = policy_->standing(nodes_[best->node]);
  return best;
}

void Placer::remove(const Shape& shape, const Choice& choice) {
  nodes_[choice.node].give_back(shape, choice.bid.cards);
  standings_[choice.node] = policy_->standing(nodes_[choice.node]);
}

}  // namespace gpuswap::place
