#include <fstream>

#include <rapidcheck.h>

#include "common/base/spelling.hpp"
#include "scheduler/fit/canary.hpp"
#include "scheduler/fit/profile.hpp"
#include "tests/unit/support.hpp"

namespace gpuswap::fit {
namespace {

constexpr WallTime today{std::chrono::days(20'000)};

// On an H100, with `blocks` of the 1,056 that fit.
Envelope workload(SharingMode mode, std::uint64_t blocks, double burst, double pause) {
  return {.version = "v",
          .recorded = iso_text(today),
          .device_type = "H100",
          .peak_bytes = 10_GiB,
          .bursts = {100, 100 * burst, burst, burst},
          .pauses = {100, 100 * pause, pause, pause},
          .launches = 1000,
          .architecture = {Vendor::nvidia, 9, 0, 132, 32, 2048, 32, 65536, 233472, 232448, 1024},
          .sharing = {mode, 100, 8, 1},
          .counters = {.dram_active = 0.2},
          .kernels = {{.registers = 32, .block = {256}, .blocks = blocks, .launches = 1000}}};
}

Envelopes node_with(const std::vector<Envelope>& residents) {
  CardState card{0, "GPU-0", "H100", 78_GiB, 500_GiB, 500_GiB, 1_GiB};
  for (const Envelope& each : residents) {
    card.residents.push_back({.session = card.residents.size() + 1,
                              .admitted = true,
                              .busy = true,
                              .allocated_bytes = each.peak_bytes,
                              .device_bytes = each.peak_bytes,
                              .envelope = each});
  }
  return {{card}};
}

std::string verdict_on(const Envelope& newcomer, const Envelope& resident, const std::string& evidence = "",
                       WallTime now = today) {
  const Certificate made =
      certify({.newcomer = newcomer, .now = now}, node_with({resident}), Evidence(evidence));
  return cat(spell(made.verdict), " ", spell(made.hard_fit), " ", made.limiting_resource);
}

TEST(Certificate, NarrowKernelsShareTheSmsUnderMpsAndTakeTurnsWithout) {
  const auto pair = [](SharingMode mode, std::uint64_t blocks) {
    return verdict_on(workload(mode, blocks, 1, 0), workload(mode, 500, 0.01, 0.01));
  };
  EXPECT_EQ(pair(SharingMode::mps, 400), "admit yes memory");
  EXPECT_EQ(pair(SharingMode::mps, 1056), "reject yes sm_time");
  EXPECT_EQ(pair(SharingMode::turns, 400), "reject yes sm_time");
}

TEST(Certificate, RareBurstsAreHarmlessToALongRunAndInDoubtForAService) {
  const Envelope rare = workload(SharingMode::turns, 1056, 0.1, 2);
  EXPECT_EQ(verdict_on(rare, workload(SharingMode::turns, 1056, 600, 1)), "admit yes sm_time");
  EXPECT_EQ(verdict_on(rare, workload(SharingMode::turns, 1056, 0.02, 0.1)), "unknown yes sm_time");
}

TEST(Certificate, NamesEachDimensionAndMissingCountersEndInUnknown) {
  const Envelope narrow = workload(SharingMode::mps, 300, 1, 0);
  const auto both_with = [&](const std::function<void(Envelope&)>& change) {
    Envelope changed = narrow;
    change(changed);
    return verdict_on(changed, changed);
  };
  EXPECT_EQ(both_with([](Envelope& each) { each.counters.dram_active = 0.8; }), "reject yes dram_and_cache");
  EXPECT_EQ(both_with([](Envelope& each) { each.counters = {}; }), "unknown yes dram_and_cache");
  EXPECT_EQ(both_with([](Envelope& each) { each.counters.pcie_bytes_per_second = 22e9; }), "reject yes pcie");
  EXPECT_EQ(both_with([](Envelope& each) { each.counters.nvlink_bytes_per_second = 280e9; }),
            "reject yes nvlink");
  EXPECT_EQ(both_with([](Envelope& each) { each.counters = {0.1, {}, {}, 650, 700}; }), "reject yes power");
  EXPECT_EQ(both_with([](Envelope& each) { each.counters.celsius = 88; }), "admit yes thermal");
  EXPECT_EQ(both_with([](Envelope& each) { each.sharing.queues = 1; }), "unknown yes work_queues");
  EXPECT_EQ(both_with([](Envelope& each) { each.sharing.percent = 60; }), "reject no partitions");
}

TEST(Certificate, AKernelThatNeverEndsKeepsItsRegistersAndSharedMemory) {
  Envelope resident = workload(SharingMode::mps, 264, 3600, 0);
  resident.launches = 1;
  resident.kernels.front().registers = 128;
  EXPECT_EQ(verdict_on(workload(SharingMode::mps, 1, 1, 1), resident), "reject no registers");
  resident.kernels.front() = {
      .registers = 32, .static_shared_bytes = 115'000, .block = {256}, .blocks = 264, .launches = 1};
  Envelope newcomer = workload(SharingMode::mps, 1, 1, 1);
  newcomer.kernels.front().dynamic_shared_bytes = 4096;
  EXPECT_EQ(verdict_on(newcomer, resident), "reject no shared_memory");
}

TEST(Certificate, AGapInAProfileDoesNotHideAKernelThatNeverEnds) {
  Envelope rare = workload(SharingMode::mps, 1, 0.1, 60);
  const Envelope endless = workload(SharingMode::mps, 1056, 60, 0);
  Envelope undescribed = endless;
  undescribed.kernels = {};
  EXPECT_EQ(verdict_on(rare, undescribed), "unknown unknown resident_blocks");
  rare.kernels = {};
  EXPECT_EQ(verdict_on(rare, endless), "unknown unknown resident_blocks");
}

TEST(Certificate, EvidenceIsThePairsAloneTheWorstOfTheLastThreeAndGoesStale) {
  const Envelope newcomer = workload(SharingMode::turns, 1056, 0.1, 2);
  const Envelope service = workload(SharingMode::turns, 1056, 0.02, 0.1);
  const auto seen = [&](double slowdown, const char* card = "H100") {
    return write_observation(
        {1, pair_key(newcomer, service, card), iso_text(today), "probe", slowdown, slowdown});
  };
  const std::string good = seen(1.05);
  EXPECT_EQ(verdict_on(newcomer, service, "{\"cut\n" + good), "admit yes sm_time");
  EXPECT_EQ(verdict_on(newcomer, service, seen(1.05, "A100")), "unknown yes sm_time");
  EXPECT_EQ(verdict_on(newcomer, service, seen(1.9) + good + good), "reject yes sm_time");
  EXPECT_EQ(verdict_on(newcomer, service, seen(1.9) + good + good + good), "admit yes sm_time");
  EXPECT_EQ(verdict_on(newcomer, service, good, today + std::chrono::days(25)), "unknown yes sm_time");
  Envelope larger = newcomer;
  larger.peak_bytes = 40_GiB;
  EXPECT_EQ(verdict_on(larger, service, good), "unknown yes sm_time");
}

TEST(Certificate, EvidenceOfFormat1IsStillFound) {
  std::ifstream file(FORMATS_FOLDER "/evidence_1.jsonl");
  const Evidence evidence(std::string(std::istreambuf_iterator<char>(file), {}));
  const std::string pair = pair_key(workload(SharingMode::turns, 1056, 0.1, 2),
                                    workload(SharingMode::turns, 1056, 0.02, 0.1), "H100");
  const auto found = evidence.about(pair, today);
  ASSERT_TRUE(found) << pair;
  EXPECT_EQ(std::tuple(found->source, found->low, found->high), std::tuple("admission", 1.25, 1.5));
}

TEST(Certificate, TakingEvidenceAwayNeverAdmitsWhatWasNot) {
  EXPECT_TRUE(rc::check([] {
    const auto mode = *rc::gen::element(SharingMode::turns, SharingMode::mps);
    const auto any = [&] {
      Envelope made = workload(mode, *rc::gen::inRange(1, 1500), *rc::gen::element(0.001, 0.1, 60.0),
                               *rc::gen::element(0.0, 0.1, 60.0));
      made.counters.dram_active = *rc::gen::inRange(0, 100) / 100.0;
      return made;
    };
    std::array pair{any(), any()};
    const bool admitted = verdict_on(pair[0], pair[1]).starts_with("admit");
    Envelope& poorer = pair.at(*rc::gen::inRange(0, 2));
    const int lost = *rc::gen::inRange(0, 3);
    if (lost == 0) poorer.counters = {};
    if (lost == 1) poorer.kernels = {};
    if (lost == 2) poorer.bursts = {};
    RC_ASSERT(admitted || !verdict_on(pair[0], pair[1]).starts_with("admit"));
  }));
}

// A resident with one request, of ten launches, in each reading.
struct Trial {
  Canary canary;
  Resident resident{.session = 1, .busy = true, .envelope = {.version = "r"}};
  Instant now = policy::start;

  explicit Trial(CanaryBounds bounds = {}) : canary({}, bounds) {
    for (int reading = 0; reading < 30; ++reading) read(0.01, 10, false);
  }

  Canary::State read(double seconds, std::uint64_t launches = 10, bool newcomer = true) {
    resident.work_seconds += seconds;
    resident.launches += launches;
    ++resident.bursts;
    return canary.read({{.residents = {resident, {.session = 2, .tagged = true, .busy = newcomer}}}},
                       now += 25ms);
  }

  std::string finish(double seconds, std::uint64_t launches = 10) {
    Canary::State state = Canary::State::running;
    while (state == Canary::State::running) state = read(seconds, launches);
    return cat(spell(state), " after ", canary.requests_exposed());
  }
};

TEST(Canary, EndsAtTheFirstOfItsBounds) {
  EXPECT_EQ(Trial().finish(0.0105), "passed after 20");
  EXPECT_EQ(Trial().finish(0.02), "breached after 5");
  EXPECT_EQ(Trial().finish(0.04, 0), "breached after 8");  // it is stuck
  EXPECT_EQ(Trial({.max_requests_exposed = 50}).finish(0.012), "out_of_requests after 50");
  EXPECT_EQ(Trial({.max_probe_time = 1s}).finish(0.012), "out_of_time after 41");
  EXPECT_EQ(Trial({.required_confidence = 0.5}).finish(0.0119), "passed after 20");
  EXPECT_EQ(Trial({.max_probe_time = 1s, .required_confidence = 0.99}).finish(0.0119),
            "out_of_time after 41");
}

TEST(Canary, ABreachByAHairIsRecordedAsABreach) {
  Trial trial({.required_confidence = 0.5});
  ASSERT_EQ(trial.finish(0.012002), "breached after 5");
  EXPECT_GT(trial.canary.observations("probe", WallTime()).at(0).low, 1.2);
}

}  // namespace
}  // namespace gpuswap::fit
