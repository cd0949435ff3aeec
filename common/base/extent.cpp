#include "common/base/extent.hpp"

#include <algorithm>

namespace gpuswap {

Bytes total_of(const Extents& extents) {
  Bytes total;
  for (const Extent& extent : extents) total += extent.bytes;
  return total;
}

Extents slice_of(const Extents& extents, Bytes start, Bytes size) {
  Extents slice;
  for (const Extent& extent : extents) {
    const Bytes skipped = std::min(start, extent.bytes);
    const Bytes taken = std::min(size, extent.bytes - skipped);
    if (taken.positive()) slice.push_back({extent.offset + skipped.size(), taken});
    start -= skipped;
    size -= taken;
  }
  return slice;
}

ExtentSet::Ends::const_iterator ExtentSet::first_ending_after(std::uint64_t offset) const {
  const auto after = ends_.upper_bound(offset);
  return after != ends_.begin() && std::prev(after)->second > offset ? std::prev(after) : after;
}

void ExtentSet::remove_one(Extent extent) {
  if (!extent.bytes.positive()) return;
  for (auto range = first_ending_after(extent.offset); range != ends_.end() && range->first < extent.end();) {
    const auto [start, end] = *range;
    range = ends_.erase(range);
    total_ -= Extent::between(std::max(start, extent.offset), std::min(end, extent.end())).bytes;
    if (start < extent.offset) ends_.emplace(start, extent.offset);
    if (end > extent.end()) ends_.emplace(extent.end(), end);
  }
}

void ExtentSet::remove(const Extents& extents) {
  for (const Extent& extent : extents) remove_one(extent);
}

void ExtentSet::add(const Extents& extents) {
  for (const Extent& extent : extents) {
    if (!extent.bytes.positive()) continue;
    remove_one(extent);
    total_ += extent.bytes;
    const auto following = ends_.extract(extent.end());
    const std::uint64_t end = following ? following.mapped() : extent.end();
    const auto after = ends_.upper_bound(extent.offset);
    if (after != ends_.begin() && std::prev(after)->second == extent.offset) {
      std::prev(after)->second = end;
    } else {
      ends_.emplace(extent.offset, end);
    }
  }
}

Extents ExtentSet::inside(const Extents& extents) const {
  Extents parts;
  for (const Extent& extent : extents) {
    if (!extent.bytes.positive()) continue;
    for (auto range = first_ending_after(extent.offset); range != ends_.end() && range->first < extent.end();
         ++range) {
      parts.push_back(
          Extent::between(std::max(range->first, extent.offset), std::min(range->second, extent.end())));
    }
  }
  return parts;
}

Extents ExtentSet::outside(const Extents& extents) const {
  Extents parts;
  for (const Extent& extent : extents) {
    std::uint64_t next = extent.offset;
    for (const Extent& taken : inside({extent})) {
      if (taken.offset > next) parts.push_back(Extent::between(next, taken.offset));
      next = taken.end();
    }
    if (next < extent.end()) parts.push_back(Extent::between(next, extent.end()));
  }
  return parts;
}

Extents ExtentSet::list() const {
  Extents all;
  all.reserve(ends_.size());
  for (const auto& [start, end] : ends_) all.push_back(Extent::between(start, end));
  return all;
}

}  // namespace gpuswap
