// What crosses the link, which way, and how long it takes.
#include "tests/emulator/selftest/support.hpp"

namespace contract {
namespace {

using InAndOut = std::pair<std::size_t, std::size_t>;

constexpr const char* sweeps_ptx = R"(.version 7.0
.target sm_75
.address_size 64
.visible .entry copy(.param .u64 to, .param .u64 from, .param .u32 count, .param .u64 stride) {
  .reg .b64 %to, %from, %stride;
  .reg .b32 %count, %word;
  .reg .pred %p;
  ld.param.u64 %to, [to];
  ld.param.u64 %from, [from];
  ld.param.u32 %count, [count];
  ld.param.u64 %stride, [stride];
NEXT:
  ld.global.u32 %word, [%from];
  st.global.u32 [%to], %word;
  add.u64 %from, %from, %stride;
  add.u64 %to, %to, %stride;
  sub.u32 %count, %count, 1;
  setp.ne.u32 %p, %count, 0;
  @%p bra NEXT;
  ret;
}
.visible .entry bump(.param .u64 a) { .reg .b64 %a; ld.param.u64 %a, [a]; red.global.add.u32 [%a], 1; ret; })";

void copy_words(CUdeviceptr to, CUdeviceptr from, std::uint32_t count, std::uint64_t stride) {
  must_succeed(launch(kernel("copy", sweeps_ptx), nullptr, to, from, count, stride), "cuLaunchKernel");
}

InAndOut traffic_of(const std::function<void()>& body) {
  const auto so_far = [] { return InAndOut(API(emu_link_bytes)("in"), API(emu_link_bytes)("out")); };
  const InAndOut before = so_far();
  body();
  MUST(cuCtxSynchronize);
  return {so_far().first - before.first, so_far().second - before.second};
}

Chunk host_chunk() { return Chunk(properties({CU_MEM_LOCATION_TYPE_HOST, 0})); }

TEST(Link, CountsCopiesAndFillsByWhereTheMemoryIs) {
  on_machine({}, [] {
    const Chunk near;
    const Chunk far = host_chunk();
    const auto pinned = pinned_words(100);
    char pageable[100] = {};
    EXPECT_EQ(traffic_of([&] { MUST(cuMemcpyDtoD, near.address, far.address, 100); }), InAndOut(100, 0));
    EXPECT_EQ(traffic_of([&] { MUST(cuMemcpyDtoD, far.address, near.address, 100); }), InAndOut(0, 100));
    EXPECT_EQ(traffic_of([&] { MUST(cuMemcpyDtoD, far.address, far.address + 100, 100); }),
              InAndOut(100, 100));
    EXPECT_EQ(traffic_of([&] { MUST(cuMemcpyDtoD, near.address, near.address + 100, 100); }), InAndOut(0, 0));
    EXPECT_EQ(traffic_of([&] { MUST(cuMemcpyHtoD, near.address, pageable, 100); }), InAndOut(100, 0));
    EXPECT_EQ(traffic_of([&] { MUST(cuMemcpyDtoH, pinned, far.address, 100); }), InAndOut(100, 100));
    EXPECT_EQ(traffic_of([&] { MUST(cuMemcpy, device_pointer(pinned), device_pointer(pinned) + 100, 100); }),
              InAndOut(0, 0));
    EXPECT_EQ(traffic_of([&] { MUST(cuMemsetD8, far.address, 0, far.size); }), InAndOut(0, far.size));
    EXPECT_EQ(traffic_of([&] { MUST(cuMemsetD8, near.address, 0, near.size); }), InAndOut(0, 0));
  });
}

TEST(Link, CountsAKernelsAccessesInSectors) {
  on_machine({}, [] {
    const Chunk near;
    const Chunk far = host_chunk();
    const auto pinned = pinned_words(8);
    EXPECT_EQ(traffic_of([&] { copy_words(near.address, far.address, mib / 4, 4); }), InAndOut(mib, 0));
    EXPECT_EQ(traffic_of([&] { copy_words(far.address, near.address, 100, 4096); }), InAndOut(0, 3200));
    EXPECT_EQ(traffic_of([&] { copy_words(near.address, near.address + mib, 100, 4); }), InAndOut(0, 0));
    EXPECT_EQ(traffic_of([&] { copy_words(device_pointer(pinned), far.address, 8, 4); }), InAndOut(32, 32));
    EXPECT_EQ(traffic_of([&] { launch(kernel("bump", sweeps_ptx), nullptr, far.address.get()); }),
              InAndOut(32, 32));
  });
}

TEST(Link, HostLocatedMemoryTakesItsTime) {
  on_machine({"--link", "20M/s"}, [] {
    const Chunk near;
    const Chunk far = host_chunk();
    const auto seconds_until_done = [](const std::function<void()>& body) {
      return seconds_for([&] { traffic_of(body); });
    };
    EXPECT_GE(seconds_until_done([&] { copy_words(near.address, far.address, mib / 32, 32); }), 0.05);
    EXPECT_GE(seconds_until_done([&] { MUST(cuMemsetD8, far.address, 0, mib); }), 0.05);
    EXPECT_GE(seconds_until_done([&] { MUST(cuMemcpyDtoD, far.address, far.address + mib, mib); }), 0.05);
    const auto kernel_beside_a_copy = [&] {
      MUST(cuMemcpyDtoDAsync, near.address + mib, far.address, mib, new_stream());
      copy_words(near.address, far.address, mib / 32, 32);
    };
    EXPECT_GE(seconds_until_done(kernel_beside_a_copy), 0.1);
  });
}

TEST(Link, TheTwoDirectionsShareALimit) {
  on_machine({"--link", "20M/s", "--link-both-ways", "25M/s"}, [] {
    const Chunk near;
    const Chunk far = host_chunk();
    const auto both_ways = [&] {
      MUST(cuMemcpyDtoDAsync, near.address, far.address, mib, new_stream());
      MUST(cuMemcpyDtoDAsync, far.address + mib, near.address + mib, mib, new_stream());
      MUST(cuCtxSynchronize);
    };
    EXPECT_GE(seconds_for(both_ways), 2 / 25.0);
  });
}

TEST(Link, QueuedCopiesAreNoFasterThanIt) {
  on_machine({"--link", "20M/s"}, [] {
    const Chunk near;
    const Chunk far = host_chunk();
    const auto many = [&, stream = new_stream()] {
      for (int done = 0; done < 64; ++done)
        MUST(cuMemcpyDtoDAsync, near.address, far.address, mib / 64, stream);
      MUST(cuCtxSynchronize);
    };
    EXPECT_GE(seconds_for(many), 1 / 20.0);
  });
}

}  // namespace
}  // namespace contract
