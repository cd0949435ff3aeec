// First fit, best fit, and FGD as Weng et al. describe it (USENIX ATC 2023), with their whole-number scores.
#include <algorithm>
#include <cmath>

#include "scheduler/place/policy.hpp"

namespace gpuswap::place {
namespace {

void usable_cards(const Node& node, const Shape& shape, std::vector<int>& cards) {
  cards.clear();
  for (std::size_t at = 0; at < node.cards.size(); ++at) {
    if (node.cards[at].takes(shape)) cards.push_back(static_cast<int>(at));
  }
}

void tightest_cards(const Node& node, const Shape& shape, std::vector<int>& cards) {
  usable_cards(node, shape, cards);
  std::ranges::sort(cards, {}, [&](int card) { return std::pair(node.cards[card].share, card); });
  cards.resize(shape.gpus);
}

struct FirstFit final : Policy {
  void bid(const Node& node, double /*standing*/, const Shape& shape, Bid& bid) const override {
    usable_cards(node, shape, bid.cards);
    bid.cards.resize(shape.gpus);
  }
};

// The least CPU and GPU left, each as a part of the largest node's.
class BestFit final : public Policy {
 public:
  explicit BestFit(const std::vector<Node>& nodes) {
    for (const Node& node : nodes) {
      cpu_ = std::max(cpu_, static_cast<double>(node.free[Dimension::cpu]));
      gpu_ = std::max<double>(gpu_, node.gpu_milli());
    }
  }

  void bid(const Node& node, double /*standing*/, const Shape& shape, Bid& bid) const override {
    const auto cpu = static_cast<double>(node.free[Dimension::cpu] - shape.needs[Dimension::cpu]);
    const double left = (cpu / cpu_ + (node.gpu_milli() - shape.gpu_milli()) / gpu_) / 2;
    bid.cost = -std::floor(100 * (1 - left));
    tightest_cards(node, shape, bid.cards);
  }

 private:
  double cpu_ = 1;
  double gpu_ = 1;
};

// The least growth in the GPU share that a typical job could not use. It looks at CPU and GPU alone.
class Fgd final : public Policy {
 public:
  explicit Fgd(const Mix& mix) {
    constexpr double typical = 0.95;  // of the jobs, the commonest first
    std::vector<Job> jobs;
    for (const auto& [shape, count] : mix)
      jobs.insert(jobs.end(), static_cast<std::size_t>(count),
                  {.shape = {{{shape.needs[Dimension::cpu]}}, shape.gpus, shape.share, 0, shape.models}});
    for (const Likely& each : mix_of(jobs)) {
      if (count_ >= typical * static_cast<double>(jobs.size())) break;
      typical_.push_back(each);
      count_ += each.count;
    }
  }

  [[nodiscard]] double standing(const Node& node) const override {
    const int all = node.gpu_milli();
    double unusable = 0;
    for (const auto& [shape, count] : typical_) {
      int usable = 0;
      int small = 0;
      for (const Card& card : node.cards) {
        usable += card.share >= shape.share ? 1 : 0;
        small += card.share < shape.share ? card.share : 0;
      }
      const bool runs = shape.gpu_milli() > 0 && usable >= shape.gpus &&
                        node.free[Dimension::cpu] >= shape.needs[Dimension::cpu] && shape.runs_on(node.model);
      unusable += count * (runs ? small : all);
    }
    return unusable / std::max(count_, 1.0);
  }

  void bid(const Node& node, double before, const Shape& shape, Bid& bid) const override {
    trial_ = node;
    const auto cost_of = [&](const std::vector<int>& cards) {
      trial_.take(shape, cards);
      const double gain = before - standing(trial_);
      trial_.give_back(shape, cards);
      return -std::floor(100 / (1 + std::exp(-gain / whole_card)));
    };
    if (shape.gpus != 1 || shape.share == whole_card) {
      tightest_cards(node, shape, bid.cards);
      bid.cost = cost_of(bid.cards);
      return;
    }
    usable_cards(node, shape, usable_);
    bid.cost = 1;
    for (const int card : usable_) {
      if (const double cost = cost_of({card}); cost < bid.cost) bid = {cost, {card}};
    }
  }

 private:
  Mix typical_;
  double count_ = 0;
  mutable Node trial_;
  mutable std::vector<int> usable_;
};

}  // namespace

std::unique_ptr<Policy> best_fit_policy(const std::vector<Node>& nodes) {
  return std::make_unique<BestFit>(nodes);
}
std::unique_ptr<Policy> first_fit_policy() { return std::make_unique<FirstFit>(); }
std::unique_ptr<Policy> fgd_policy(const Mix& mix) { return std::make_unique<Fgd>(mix); }

}  // namespace gpuswap::place
