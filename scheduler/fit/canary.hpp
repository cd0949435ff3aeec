// Judges a newcomer by what it does to the residents: their time at work for each launch, before it came and
// since. It is given readings and decides only.
#pragma once

#include <map>

#include "scheduler/fit/certificate.hpp"

namespace gpuswap::fit {

struct CanaryBounds {
  Duration max_probe_time = 30s;
  std::uint64_t max_requests_exposed = 1000;  // the residents' bursts
  double max_slowdown_on_resident_workload = 1.2;
  double required_confidence = 0.95;
};

class Canary {
 public:
  enum class State { waiting, running, passed, breached, out_of_time, out_of_requests };

  Canary(Envelope newcomer, CanaryBounds bounds) : newcomer_(std::move(newcomer)), bounds_(bounds) {}

  // The readings before the newcomer's first launch are the baseline. The bounds count from that launch.
  State read(const std::vector<CardState>& cards, Instant now);

  // Whether every active resident has been seen enough for a comparison.
  [[nodiscard]] bool has_baseline() const;
  [[nodiscard]] std::uint64_t requests_exposed() const { return exposed_; }
  // For each resident that has been seen enough on both sides.
  [[nodiscard]] std::vector<Observation> observations(const std::string& source, WallTime now) const;

 private:
  struct Window {
    double seconds;
    double launches;
  };
  struct Watched {
    Resident last;
    std::string device_type;
    bool active = false;
    Window open{};  // it closes at the next launch
    std::vector<Window> before;
    std::vector<Window> since;
  };
  struct Range {
    double low;
    double high;
  };

  [[nodiscard]] std::optional<Range> range_of(const Watched& watched) const;
  void take(const Resident& resident, const std::string& device_type);

  Envelope newcomer_;
  CanaryBounds bounds_;
  std::optional<Instant> began_;
  std::uint64_t exposed_ = 0;
  std::map<SessionId, Watched> watched_;
};

constexpr std::string_view spellings(Canary::State) {
  return "waiting running passed breached out_of_time out_of_requests";
}

}  // namespace gpuswap::fit
