// Whether a workload will run beside what is on a card. Hard fit comes first, and interference only for what
// fits.
#pragma once

#include "scheduler/fit/evidence.hpp"

namespace gpuswap::fit {

// Both go from better to worse.
enum class Answer { yes, unknown, no };
constexpr std::string_view spellings(Answer) { return "yes unknown no"; }
enum class Verdict { admit, unknown, reject };
constexpr std::string_view spellings(Verdict) { return "admit unknown reject"; }

struct Question {
  Envelope newcomer;
  double max_slowdown = 1.2;
  std::optional<Duration> ready_within;
  double required_confidence = 0.6;
  WallTime now;
};

struct Reservations {
  std::vector<std::string> gpus;
  Bytes memory_bytes;  // on each
  Bytes unswappable_bytes;
  Bytes context_bytes;
  Bytes reclaimed_bytes;  // from idle residents
  std::uint64_t sm_percent = 100;
  GPUSWAP_FIELDS(FIELD(gpus), FIELD(memory_bytes), FIELD(unswappable_bytes), FIELD(context_bytes),
                 FIELD(reclaimed_bytes), FIELD(sm_percent))
};

struct Certificate {
  Verdict verdict = Verdict::unknown;
  std::string workload_version;
  Answer hard_fit = Answer::unknown;
  std::string limiting_resource;
  Reservations resource_reservations;
  std::vector<std::string> shared_contention_dimensions;
  std::string evidence_timestamp;  // of the oldest that it rests on
  double profile_coverage = 0;
  std::optional<std::vector<double>> predicted_slowdown_range;  // of the resident that suffers most
  double confidence = 0;
  std::string expiry_or_revalidation_trigger;
  SharingMode sharing = SharingMode::turns;
  std::string reason;
  GPUSWAP_FIELDS(FIELD(verdict), FIELD(workload_version), FIELD(hard_fit), FIELD(limiting_resource),
                 FIELD(resource_reservations), FIELD(shared_contention_dimensions), FIELD(evidence_timestamp),
                 FIELD(profile_coverage), FIELD(predicted_slowdown_range), FIELD(confidence),
                 FIELD(expiry_or_revalidation_trigger), FIELD(sharing), FIELD(reason))
};

// For the best of the node's cards, or as many of the best as the workload uses.
Certificate certify(const Question& question, const Envelopes& node, const Evidence& evidence);

// Whether it is at work or may be at any moment, as between two requests. The memory of any other can be
// taken.
bool is_active(const Resident& resident);

// The parts of a certificate.

struct HardFit {
  Answer answer = Answer::yes;
  std::string_view resource;  // that is short, or else the tightest
  std::string reason;
  Bytes reclaimed;
};

HardFit hard_fit(const Question& question, const CardState& card, std::optional<double> swap_rate);

struct Estimate {
  double low = 1;
  double high = 1;
  std::vector<std::string> dimensions;  // the worst first
};

// From the two envelopes alone.
Estimate slowdown_of(const Resident& resident, const Envelope& newcomer);

bool share_sms(const Envelope& newcomer, const Resident& resident);

}  // namespace gpuswap::fit
