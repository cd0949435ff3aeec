#include "interposer/core/alloc/heap.hpp"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "tests/unit/support.hpp"

namespace gpuswap::shim {
namespace {

// A heap whose regions lie edge to edge, as a driver's reservations may.
struct Space {
  Address allocate(Context context, Bytes size) {
    if (const auto address = heap.fit(context, 0, size)) return *address;
    regions[end] = context;
    return heap.place(std::exchange(end, end + Heap::region_size(size).size()), context, 0, size);
  }
  void recycle(Withdrawn withdrawn) {
    if (const auto region = heap.recycle(withdrawn)) regions.erase(*region);
  }

  Heap heap;
  Address end = Address{1} << 40;
  std::map<Address, Context> regions;
};

TEST(Heap, SmallAllocationsFillASlabExactly) {
  Space space;
  for (int i = 0; i < 4096; ++i) space.allocate(Context{1}, 1_B);
  EXPECT_EQ(space.regions.size(), 1);
  space.allocate(Context{1}, 1_B);
  EXPECT_EQ(space.regions.size(), 2);
}

TEST(Heap, SpaceIsNotReusedBetweenTheTwoStepsOfAFree) {
  Space space;
  space.allocate(Context{1}, 1_MiB);
  const Address address = space.allocate(Context{1}, 1_MiB);
  const Withdrawn withdrawn = space.heap.withdraw(*space.heap.find(address));
  EXPECT_EQ(space.heap.find(address), nullptr);
  EXPECT_EQ(space.heap.fit(Context{1}, 0, 1_MiB), std::nullopt);
  space.heap.recycle(withdrawn);
  EXPECT_EQ(space.heap.fit(Context{1}, 0, 1_MiB), address);
}

TEST(Heap, AWithdrawnAllocationIsHiddenUntilItIsRestored) {
  Space space;
  const Address address = space.allocate(Context{1}, 100_B);
  const Withdrawn withdrawn = space.heap.withdraw(*space.heap.find(address));
  EXPECT_FALSE(space.heap.operand_at(address));
  EXPECT_TRUE(space.heap.live().empty());
  space.heap.restore(withdrawn);
  EXPECT_EQ(space.heap.operand_at(address + 40).value_or(Operand()).room, 60_B);
  EXPECT_EQ(space.heap.live().size(), 1);
}

TEST(Heap, ALateFreeLeavesAloneWhatHasTakenItsAddress) {
  Space space;
  const Address address = space.allocate(Context{1}, 4_MiB);
  const Withdrawn late = space.heap.withdraw(*space.heap.find(address));
  space.heap.drop(Context{1});
  const Withdrawn later =
      space.heap.withdraw(*space.heap.find(space.heap.place(address, Context{2}, 0, 4_MiB)));
  EXPECT_EQ(space.heap.find_withdrawn(late), nullptr);
  EXPECT_EQ(space.heap.recycle(late), std::nullopt);
  EXPECT_EQ(space.heap.recycle(later), address);
}

TEST(Heap, DroppingAContextForgetsItsAllocationsAndItsGaps) {
  Space space;
  const Address gone = space.allocate(Context{1}, 100_B);
  const Address kept = space.allocate(Context{2}, 100_B);
  space.heap.drop(Context{1});
  EXPECT_EQ(space.heap.find(gone), nullptr);
  EXPECT_NE(space.heap.find(kept), nullptr);
  EXPECT_EQ(space.heap.fit(Context{1}, 0, 1_B), std::nullopt);
}

RC_GTEST_PROP(Heap, NeverOverlapsNeverSpansContextsAndGivesEveryRegionBack, ()) {
  Space space;
  std::map<Address, Bytes> live;  // or withdrawn
  std::map<Address, Withdrawn> withdrawn;
  const auto take_next_step_of_free = [&](Address address) {
    if (const auto begun = withdrawn.extract(address)) {
      space.recycle(begun.mapped());
      live.erase(address);
    } else {
      withdrawn.emplace(address, space.heap.withdraw(*space.heap.find(address)));
    }
    RC_ASSERT(!space.heap.operand_at(address));
    RC_ASSERT(space.heap.live().size() == live.size() - withdrawn.size());
  };
  for (const int step :
       *rc::gen::container<std::vector<int>>(rc::gen::resize(100, rc::gen::inRange(0, 1 << 30)))) {
    if (step % 5 < 3 && !live.empty()) {
      take_next_step_of_free(std::next(live.begin(), (step >> 8) % static_cast<int>(live.size()))->first);
      continue;
    }
    const Context context{static_cast<unsigned>(step) % 2 + 1};
    const Bytes size(1 + (step >> 8) % (1 << (step % 4 + 19)));
    const Address address = space.allocate(context, size);
    const auto after = live.lower_bound(address);
    RC_ASSERT(address % 512 == 0U);
    RC_ASSERT((after == live.end() || after->first >= address + size.size()));
    RC_ASSERT(
        (after == live.begin() || std::prev(after)->first + std::prev(after)->second.size() <= address));
    const Allocation* found = space.heap.find(address + size.size() - 1);
    RC_ASSERT((found != nullptr && found->address == address && space.regions.at(found->region) == context));
    RC_ASSERT(address + size.size() <= found->region + Heap::region_size(size).size());
    live.emplace(address, size);
  }
  while (!live.empty()) take_next_step_of_free(live.begin()->first);
  RC_ASSERT(space.regions.empty());
}

}  // namespace
}  // namespace gpuswap::shim
