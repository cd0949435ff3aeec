#include "scheduler/place/replay.hpp"

#include <algorithm>
#include <cmath>
#include <list>
#include <utility>

namespace gpuswap::place {
namespace {

constexpr std::array<Dimension, 2> io_dimensions{Dimension::storage, Dimension::io_cpu};

Job blind_to_io(Job job) {
  for (const Dimension dimension : io_dimensions) job.shape.needs[dimension] = 0;
  return job;
}

class Player {
 public:
  // `seen` are the same jobs, as the policy sees them.
  Player(const std::vector<Node>& nodes, const std::vector<Job>& jobs, const std::vector<Job>& seen,
         PolicyName policy)
      : empty_(nodes),
        nodes_(nodes),
        jobs_(jobs),
        seen_(seen),
        mix_(summary_of(mix_of(jobs), 64)),
        placer_(nodes, policy, mix_of(seen)),
        now_(*jobs.front().arrival),
        stranded_(nodes.size()) {
    for (std::size_t node = 0; node < nodes.size(); ++node) measure(node);
  }

  Replay play() {
    for (std::size_t next = 0; next < jobs_.size() || !running_.empty();) {
      const auto first =
          std::ranges::min_element(running_, {}, [&](const Running& each) { return time_left(each); });
      const double end = first == running_.end() ? INFINITY : now_ + time_left(*first);
      const bool arrives = next < jobs_.size() && *jobs_[next].arrival < end;
      pass(arrives ? *jobs_[next].arrival : end, next < jobs_.size());
      if (arrives) {
        if (!start(next)) queue_.push_back(next);
        ++next;
      } else {
        finish(first);
      }
    }
    for (const std::size_t job : queue_) result_.never.push_back(jobs_[job].name);
    result_.seconds = now_ - *jobs_.front().arrival;
    result_.mean_wait_seconds /= static_cast<double>(std::max<std::size_t>(1, jobs_.size() - queue_.size()));
    for (double& part : result_.stranded)
      part /= std::max(1.0, *jobs_.back().arrival - *jobs_.front().arrival);
    return result_;
  }

 private:
  struct Running {
    std::size_t job;
    Choice choice;
    double work;
  };

  [[nodiscard]] double speed(const Running& running) const {
    double least = 1;
    for (const Dimension dimension : io_dimensions) {
      const auto has = static_cast<double>(empty_[running.choice.node].free[dimension]);
      const auto lacks = static_cast<double>(-nodes_[running.choice.node].free[dimension]);
      if (lacks > 0 && jobs_[running.job].shape.needs[dimension] > 0)
        least = std::min(least, std::max(has, 1.0) / (has + lacks));
    }
    return least;
  }

  [[nodiscard]] double time_left(const Running& running) const {
    return std::max(0.0, running.work) / speed(running);
  }

  void pass(double until, bool arriving) {
    const double time = until - std::exchange(now_, until);
    for (Running& running : running_) {
      running.work -= time * speed(running);
      result_.stalled_gpu_hours +=
          time * (1 - speed(running)) * jobs_[running.job].shape.gpu_milli() / whole_card / 3600;
    }
    for (std::size_t at = 0; at < all_dimensions && arriving; ++at)
      result_.stranded.at(at) += time * total_.at(at);
  }

  void measure(std::size_t node) {
    const Stranded before = std::exchange(stranded_[node], stranded_on(nodes_[node], mix_));
    for (std::size_t at = 0; at < all_dimensions; ++at)
      total_.at(at) += stranded_[node].at(at) - before.at(at);
  }

  bool start(std::size_t job) {
    const auto choice = placer_.place(seen_[job].shape);
    if (!choice) return false;
    nodes_[choice->node].take(jobs_[job].shape, choice->bid.cards);
    measure(choice->node);
    running_.push_back({job, *choice, *jobs_[job].departure - *jobs_[job].arrival});
    result_.mean_wait_seconds += now_ - *jobs_[job].arrival;
    return true;
  }

  void finish(std::list<Running>::iterator running) {
    const std::size_t node = running->choice.node;
    placer_.remove(seen_[running->job].shape, running->choice);
    nodes_[node].give_back(jobs_[running->job].shape, running->choice.bid.cards);
    measure(node);
    running_.erase(running);
    queue_.remove_if(
        [&](std::size_t job) { return !placer_.nodes()[node].obstacle(seen_[job].shape) && start(job); });
  }

  const std::vector<Node>& empty_;
  std::vector<Node> nodes_;  // as they really are
  const std::vector<Job>& jobs_;
  const std::vector<Job>& seen_;
  const Mix mix_;
  Placer placer_;
  double now_;
  std::list<Running> running_;
  std::list<std::size_t> queue_;
  std::vector<Stranded> stranded_;
  Stranded total_{};
  Replay result_;
};

}  // namespace

Replay replay(const std::vector<Node>& nodes, std::vector<Job> jobs, PolicyName policy, bool sees_io) {
  if (jobs.empty()) return {};
  std::ranges::stable_sort(jobs, {}, &Job::arrival);
  std::vector<Job> seen = jobs;
  if (!sees_io) std::ranges::transform(jobs, seen.begin(), blind_to_io);
  return Player(nodes, jobs, seen, policy).play();
}

}  // namespace gpuswap::place
