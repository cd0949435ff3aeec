#include "interposer/core/paging/registration_cache.hpp"

#include <algorithm>

namespace gpuswap::shim {
namespace {

// It bounds the time for which one registration holds up the process's other calls: about 10 ms.
constexpr Bytes max_registration = 128_MiB;

}  // namespace

std::vector<Registrar::Pointer> RegistrationCache::overlapping(Extent extent) const {
  std::vector<Pointer> found;
  const std::uint64_t earliest = extent.offset - std::min(extent.offset, max_registration.size());
  for (auto entry = by_offset_.lower_bound(earliest);
       entry != by_offset_.end() && entry->first < extent.end(); ++entry) {
    if (entry->second->extent.overlaps(extent)) found.push_back(entry->second);
  }
  return found;
}

std::vector<Registrar::Pointer> RegistrationCache::cover(Context context, Extent extent) {
  std::vector<Pointer> found;
  std::uint64_t next = extent.offset;
  const auto add_until = [&](std::uint64_t end) {
    for (; next < end; next = found.back()->extent.end()) {
      const Extent part = Extent::between(next, std::min(end, next + max_registration.size()));
      by_offset_.emplace(next,
                         found.emplace_back(std::make_shared<Registration>(Registration{context, part})));
    }
  };
  for (const Pointer& existing : overlapping(extent)) {
    if (existing->context != context || existing->leaving()) continue;
    add_until(existing->extent.offset);
    found.push_back(existing);
    next = existing->extent.end();
  }
  add_until(extent.end());
  return found;
}

void RegistrationCache::prepare(Context context, const Extents& extents, bool urgent) {
  for (const Extent& extent : extents) {
    for (const Pointer& registration : cover(context, extent)) {
      if (registration->state != Registration::State::ready) registrar_.prepare(registration, urgent);
    }
  }
}

Result<HostSpans> RegistrationCache::spans(Context context, const Extents& extents) {
  prepare(context, extents, true);
  HostSpans spans;
  std::vector<Pointer> used;
  Bytes offset;
  for (const Extent& extent : extents) {
    for (const Pointer& registration : cover(context, extent)) {
      if (registration->failure) return *registration->failure;
      if (registration->state != Registration::State::ready) return HostSpans();
      const Extent& whole = registration->extent;
      const Extent part =
          Extent::between(std::max(extent.offset, whole.offset), std::min(extent.end(), whole.end()));
      spans.push_back({offset, part.bytes, registration->mapping->data() + (part.offset - whole.offset),
                       registration->mapping});
      offset += part.bytes;
      used.push_back(registration);
    }
  }
  // Where the driver refused, this copy goes ahead without, and the next one may fare better.
  for (const Pointer& registration : used) registrar_.prepare(registration, false);
  return spans;
}

Extents RegistrationCache::remove_overlapping(Extent extent) {
  Extents removed;
  for (const Pointer& registration : overlapping(extent)) {
    if (registration->leaving()) continue;
    registrar_.remove(registration);
    removed.push_back(registration->extent);
  }
  return removed;
}

Extents RegistrationCache::remove_all(std::optional<Context> only_in) {
  Extents removed;
  for (const auto& [offset, registration] : by_offset_) {
    if (registration->leaving() || registration->context != only_in.value_or(registration->context)) continue;
    registrar_.remove(registration);
    removed.push_back(registration->extent);
  }
  return removed;
}

void RegistrationCache::context_destroyed(Context context) {
  for (const auto& [offset, registration] : by_offset_) {
    if (registration->context == context) Registrar::context_destroyed(*registration);
  }
}

Extents RegistrationCache::take_removed() {
  Extents removed;
  for (const Pointer& registration : registrar_.take_removed()) {
    const auto [first, last] = by_offset_.equal_range(registration->extent.offset);
    by_offset_.erase(
        std::find_if(first, last, [&](const auto& entry) { return entry.second == registration; }));
    removed.push_back(registration->extent);
  }
  return removed;
}

ExtentSet RegistrationCache::covered(const Extents& extents, Which which) const {
  ExtentSet registered;
  for (const Extent& extent : extents) {
    for (const Pointer& registration : overlapping(extent)) {
      if (which == Which::also_leaving || !registration->leaving()) registered.add({registration->extent});
    }
  }
  return ExtentSet(registered.inside(extents));
}

bool RegistrationCache::has_any_in(Context context) const {
  return std::ranges::any_of(by_offset_, [&](const auto& entry) { return entry.second->context == context; });
}

}  // namespace gpuswap::shim
