#include "interposer/core/alloc/heap.hpp"

#include <utility>

namespace gpuswap::shim {
namespace {

constexpr Bytes alignment = 512_B;            // textures need it, and programs have come to rely on it
constexpr Bytes largest_small = granule / 2;  // anything larger could share its slab only with crumbs

bool is_small(Bytes size) { return size <= largest_small; }

}  // namespace

Bytes Heap::footprint(Bytes size) {
  return is_small(size) ? round_up(size, alignment) : round_up(size, granule);  // neither has to divide
}

void Heap::add_gap(Address address, Gap gap) {
  if (!gap.size.positive()) return;
  if (!spare_gap_) {
    gaps_.emplace(address, gap);
    gaps_by_size_.emplace(gap.arena, gap.size, address);
    return;
  }
  spare_gap_.key() = address;
  spare_gap_.mapped() = gap;
  spare_gap_by_size_.value() = {gap.arena, gap.size, address};
  gaps_.insert(std::exchange(spare_gap_, {}));
  gaps_by_size_.insert(std::exchange(spare_gap_by_size_, {}));
}

Bytes Heap::take_gap(Address address) {
  spare_gap_ = gaps_.extract(address);
  const Gap& gap = spare_gap_.mapped();
  spare_gap_by_size_ = gaps_by_size_.extract({gap.arena, gap.size, address});
  return gap.size;
}

Address Heap::record(Address address, Address region, Arena arena, Device device, Bytes size) {
  const Lock lock(table_mutex_);
  table_.try_emplace(address, Allocation{arena, address, size, device, region, ++last_id_});
  return address;
}

Address Heap::renew(Entry& entry, Bytes size) {
  Allocation& allocation = entry.allocation;
  allocation = {allocation, allocation.address, size, allocation.device, allocation.region, ++last_id_};
  entry.visible.store(size, std::memory_order_release);
  return allocation.address;
}

Allocation Heap::erase(Table::iterator entry) {
  const Allocation allocation = entry->second.allocation;
  last_located_ = table_.end();
  const Lock lock(table_mutex_);
  table_.erase(entry);
  return allocation;
}

void Heap::give_up_last_freed() {
  if (last_freed_ != table_.end()) make_gap(erase(std::exchange(last_freed_, table_.end())));
}

std::optional<Address> Heap::fit(Arena arena, Device device, Bytes size) {
  if (!is_small(size)) return std::nullopt;
  const Bytes needed = footprint(size);
  if (last_freed_ != table_.end()) {
    const Allocation& freed = last_freed_->second.allocation;
    if (arena == freed && needed == footprint(freed.size))
      return renew(std::exchange(last_freed_, table_.end())->second, size);
  }
  give_up_last_freed();
  const auto best = gaps_by_size_.lower_bound({arena, needed, 0});
  if (best == gaps_by_size_.end() || std::get<Arena>(*best) != arena) return std::nullopt;
  const Address address = std::get<Address>(*best);
  add_gap(address + needed.size(), {arena, take_gap(address) - needed});
  return record(address, address - address % granule.size(), arena, device, size);
}

Address Heap::place(Address region, Arena arena, Device device, Bytes size) {
  if (is_small(size)) add_gap(region + footprint(size).size(), {arena, granule - footprint(size)});
  return record(region, region, arena, device, size);
}

bool Heap::was_last_located(Address address) const {
  return last_located_ != table_.end() && last_located_->first == address;
}

Heap::Table::iterator Heap::locate(Address address) {
  if (was_last_located(address)) return last_located_;
  const auto after = table_.upper_bound(address);
  return last_located_ = after == table_.begin() ? table_.end() : std::prev(after);
}

Heap::Table::iterator Heap::locate(Withdrawn withdrawn) {
  const auto found = locate(withdrawn.address);
  return found != table_.end() && found->second.allocation.id == withdrawn.id ? found : table_.end();
}

Allocation* Heap::find(Address address) {
  const auto found = locate(address);
  if (found == table_.end() || !found->second.is_live()) return nullptr;
  Allocation& allocation = found->second.allocation;
  return address - allocation.address < allocation.size.size() ? &allocation : nullptr;
}

std::optional<Operand> Heap::operand_at(Address address) const {
  const Lock lock(table_mutex_);
  const auto after = table_.upper_bound(address);
  if (after == table_.begin()) return std::nullopt;
  const auto& [start, entry] = *std::prev(after);
  const Bytes room = entry.visible.load(std::memory_order_acquire) - bytes_of(address - start);
  if (!room.positive()) return std::nullopt;  // and its other fields may be changing
  const Allocation& allocation = entry.allocation;
  return Operand{room, allocation.device, allocation.context, allocation.pool != PoolId{},
                 allocation.synchronous};
}

void Heap::set_synchronous(Allocation& allocation, bool synchronous) {
  const Lock lock(table_mutex_);
  allocation.synchronous = synchronous;
}

std::vector<const Allocation*> Heap::live() const {
  std::vector<const Allocation*> found;
  for (const auto& [address, entry] : table_) {
    if (entry.is_live()) found.push_back(&entry.allocation);
  }
  return found;
}

const Allocation* Heap::find_withdrawn(Withdrawn withdrawn) const {
  const auto found = was_last_located(withdrawn.address) ? last_located_ : table_.find(withdrawn.address);
  return found != table_.end() && found->second.allocation.id == withdrawn.id ? &found->second.allocation
                                                                              : nullptr;
}

Extents Heap::gaps_in_pools() const {
  Extents found;
  for (const auto& [address, gap] : gaps_) {
    if (gap.arena.pool != PoolId{}) found.push_back({address, gap.size});
  }
  for (const Allocation* allocation : live()) {
    const Bytes used = round_up(allocation->size, alignment);
    if (allocation->pool != PoolId{})
      found.push_back({allocation->address + used.size(), footprint(allocation->size) - used});
  }
  return found;
}

Withdrawn Heap::withdraw(const Allocation& allocation) {
  locate(allocation.address)->second.visible.store(0_B, std::memory_order_release);
  return {allocation.address, allocation.id};
}

void Heap::restore(Withdrawn withdrawn) {
  if (const auto found = locate(withdrawn); found != table_.end())
    found->second.visible.store(found->second.allocation.size, std::memory_order_release);
}

Address Heap::revive(Withdrawn withdrawn, Bytes size) { return renew(locate(withdrawn)->second, size); }

bool Heap::has_live_neighbour(Table::const_iterator entry) const {
  const auto shares_its_slab = [&](Table::const_iterator other) {
    return other != table_.end() && other->second.is_live() &&
           other->second.allocation.region == entry->second.allocation.region;
  };
  return (entry != table_.begin() && shares_its_slab(std::prev(entry))) || shares_its_slab(std::next(entry));
}

std::optional<Address> Heap::recycle(Withdrawn withdrawn) {
  const auto found = locate(withdrawn);
  if (found == table_.end()) return std::nullopt;  // its context has gone meanwhile
  if (!is_small(found->second.allocation.size)) return erase(found).region;
  give_up_last_freed();
  if (has_live_neighbour(found)) {
    last_freed_ = found;
    return std::nullopt;
  }
  const Allocation freed = erase(found);
  return make_gap(freed) ? std::optional(freed.region) : std::nullopt;
}

bool Heap::make_gap(const Allocation& allocation) {
  Address start = allocation.address;
  Bytes size = footprint(allocation.size);
  const Address end = start + size.size();
  if (end != allocation.region + granule.size() && gaps_.contains(end)) size += take_gap(end);
  if (auto before = gaps_.lower_bound(start); start != allocation.region && before != gaps_.begin()) {
    --before;
    if (before->first + before->second.size.size() == start) {
      start = before->first;
      size += take_gap(start);
    }
  }
  if (size != granule) add_gap(start, {allocation, size});
  return size == granule;
}

void Heap::drop(Context context) {
  give_up_last_freed();
  last_located_ = table_.end();
  const Lock lock(table_mutex_);
  std::erase_if(table_, [&](const auto& entry) { return entry.second.allocation.context == context; });
  std::erase_if(gaps_, [&](const auto& gap) { return gap.second.arena.context == context; });
  std::erase_if(gaps_by_size_, [&](const auto& gap) { return std::get<Arena>(gap).context == context; });
}

}  // namespace gpuswap::shim
