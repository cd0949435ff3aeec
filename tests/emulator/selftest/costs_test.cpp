// The time that the switch `costs` adds. Each bound is a least time, which a slow machine cannot miss.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include <cstring>
#include <thread>

#include "tests/emulator/selftest/support.hpp"

namespace contract {
namespace {

// The link, and so the host, is 100 times slower than the real one.
Command slow_machine() { return {"--link", "417000000B/s", "--set", "costs=100"}; }
constexpr std::size_t pages_size = 4 * mib;

double scaled_seconds(double real_bytes_a_second) { return 100 * pages_size / real_bytes_a_second; }

class Costs : public testing::Test {
 protected:
  void SetUp() override {
    utsname kernel{};
    uname(&kernel);
    if (strverscmp(kernel.release, "6.7") < 0) GTEST_SKIP() << "the model of host pages needs Linux 6.7";
  }
};

struct HostFile {
  HostFile() {
    EXPECT_EQ(ftruncate(file, pages_size), 0);
    data = mmap(nullptr, pages_size, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    madvise(data, pages_size, MADV_NOHUGEPAGE);
  }

  int file = memfd_create("pages", MFD_CLOEXEC);
  void* data = nullptr;
};

TEST_F(Costs, VirtualMemoryCallsAndPinnedAllocationsTakeTime) {
  on_machine(slow_machine(), [] {
    EXPECT_GE(seconds_for([] { const Chunk made; }), (193 + 2 + 38 + 34 + 23) * 100e-6);
    EXPECT_GE(seconds_for([] { const auto made = pinned_words(pages_size / 4); }), scaled_seconds(9e9));
  });
}

TEST_F(Costs, EachStepInTheLifeOfSmallPagesTakesTime) {
  on_machine(slow_machine(), [] {
    constexpr double gib_size = 1 << 30;
    const HostFile host;
    const auto punch = [&] {
      fallocate(host.file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, pages_size);
    };
    EXPECT_GE(seconds_for([&] { madvise(host.data, pages_size, MADV_POPULATE_WRITE); }),
              scaled_seconds(1.25 * gib_size));
    EXPECT_GE(seconds_for([&] { MUST(cuMemHostRegister, host.data, pages_size, 0); }), scaled_seconds(6e9));
    EXPECT_GE(seconds_for([&] { MUST(cuMemHostUnregister, host.data); }), scaled_seconds(12e9));
    EXPECT_GE(seconds_for(punch), scaled_seconds(6 * gib_size));
    EXPECT_GE(seconds_for([&] { fallocate(host.file, 0, 0, pages_size); }), scaled_seconds(2.2 * gib_size));
    EXPECT_GE(seconds_for([&] { MUST(cuMemHostRegister, host.data, pages_size, 0); }),
              scaled_seconds(3 * gib_size) + scaled_seconds(6e9));
  });
}

TEST_F(Costs, RegistrationsRunOneAtATime) {
  on_machine(slow_machine(), [] {
    const std::array<HostFile, 4> files;
    for (const HostFile& host : files) madvise(host.data, pages_size, MADV_POPULATE_WRITE);
    const auto register_all_at_once = [&] {
      std::vector<std::jthread> threads;
      threads.reserve(files.size());
      for (const HostFile& host : files) {
        threads.emplace_back([&host] {
          use_gpu();
          MUST(cuMemHostRegister, host.data, pages_size, 0);
        });
      }
    };
    EXPECT_GE(seconds_for(register_all_at_once), 4 * scaled_seconds(6e9));
  });
}

}  // namespace
}  // namespace contract
