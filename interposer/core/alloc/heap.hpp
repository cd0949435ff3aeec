// The table of the program's allocations, and the packing of small ones into slabs. It calls no driver.
#pragma once

#include <atomic>
#include <map>
#include <set>
#include <tuple>
#include <vector>

#include "interposer/core/base/monitor.hpp"
#include "interposer/core/device/backend.hpp"

namespace gpuswap::shim {

// What allocations must have in common to share a slab: a context, or a pool.
struct Arena {
  Arena(Context in_context = {}, PoolId in_pool = {}) : context(in_context), pool(in_pool) {}
  auto operator<=>(const Arena&) const = default;

  Context context;
  PoolId pool;
};

struct Allocation : Arena {
  Address address = 0;
  Bytes size;  // as it was asked for
  Device device = 0;
  Address region = 0;    // the start of the address range that it lies in
  std::uint64_t id = 0;  // never used twice
  bool shared = false;   // it is in use outside the process
  bool synchronous = false;
  SiteId site{};
  bool has_ipc_handle = false;
  bool shared_for_good = false;  // it was shared in a way whose end cannot be seen
  int loans = 0;                 // imports by CUDA IPC that may still be open
};

// Names an allocation that has been withdrawn. The address alone could come to name a later one.
struct Withdrawn {
  Address address = 0;
  std::uint64_t id = 0;
};

// An address in an allocation, as a copy or a fill needs to know it.
struct Operand {
  Bytes room;  // from there to the allocation's end
  Device device = 0;
  Context context{};
  bool pooled = false;
  bool synchronous = false;
};

// A region is a slab of one granule, or holds a single large allocation. The session's lock guards all of it
// but `operand_at`.
class Heap {
 public:
  // The size of the region that an allocation needs if no slab has room.
  static Bytes region_size(Bytes size) { return round_up(size, granule); }

  // What it takes up of a slab, or else its region's size.
  static Bytes footprint(Bytes size);

  // Places a small allocation in a slab that has room.
  std::optional<Address> fit(Arena arena, Device device, Bytes size);
  // Places an allocation at the start of a new region of region_size(size).
  Address place(Address region, Arena arena, Device device, Bytes size);

  // The live allocation that holds `address`, or null.
  Allocation* find(Address address);
  // Any thread may call this, with no lock.
  [[nodiscard]] std::optional<Operand> operand_at(Address address) const;
  void set_synchronous(Allocation& allocation, bool synchronous);
  [[nodiscard]] std::vector<const Allocation*> live() const;
  // Null if its context has gone meanwhile.
  [[nodiscard]] const Allocation* find_withdrawn(Withdrawn withdrawn) const;

  // The room that is left in the regions of pools: in slabs, and after large allocations.
  [[nodiscard]] Extents gaps_in_pools() const;

  // Freeing has two steps, since work that uses the memory may finish between them.
  // After `withdraw` the allocation cannot be found, but its space is not reused.
  Withdrawn withdraw(const Allocation& allocation);
  void restore(Withdrawn withdrawn);
  // Makes a new allocation in the place of a withdrawn one of the same footprint.
  Address revive(Withdrawn withdrawn, Bytes size);
  // Returns the region if this has emptied it.
  std::optional<Address> recycle(Withdrawn withdrawn);

  // Forgets everything in the context.
  void drop(Context context);

 private:
  struct Gap {
    Arena arena;
    Bytes size;
  };

  // An allocation keeps its entry while it is withdrawn, so a small free seldom changes the table's shape.
  struct Entry {
    explicit Entry(const Allocation& made) : allocation(made), visible(made.size) {}
    [[nodiscard]] bool is_live() const { return visible.load(std::memory_order_relaxed).positive(); }

    Allocation allocation;
    std::atomic<Bytes> visible;  // its size while it is live, and otherwise 0
  };
  using Table = std::map<Address, Entry>;

  Address record(Address address, Address region, Arena arena, Device device, Bytes size);
  Address renew(Entry& entry, Bytes size);
  // The entry that starts at `address`, or else the one before it. It is `end()` if there is none.
  Table::iterator locate(Address address);
  Table::iterator locate(Withdrawn withdrawn);
  [[nodiscard]] bool was_last_located(Address address) const;
  [[nodiscard]] bool has_live_neighbour(Table::const_iterator entry) const;
  Allocation erase(Table::iterator entry);
  // Returns whether that has emptied its slab.
  bool make_gap(const Allocation& allocation);
  void give_up_last_freed();
  void add_gap(Address address, Gap gap);
  Bytes take_gap(Address address);

  // Whoever changes the table's shape holds this and the session's lock, so a reader needs only one of them.
  // No annotation can say that.
  mutable Mutex table_mutex_;
  Table table_;
  Table::iterator last_located_ = table_.end();  // a free asks for the same entry at each of its steps
  // No gap yet, since the next allocation is often of its size. Something else keeps its slab in use.
  Table::iterator last_freed_ = table_.end();
  std::map<Address, Gap> gaps_;
  std::set<std::tuple<Arena, Bytes, Address>> gaps_by_size_;
  // The nodes of the gap that was last taken. Another is usually added at once, and saves two calls of
  // malloc.
  decltype(gaps_)::node_type spare_gap_;
  decltype(gaps_by_size_)::node_type spare_gap_by_size_;
  std::uint64_t last_id_ = 0;
};

}  // namespace gpuswap::shim
