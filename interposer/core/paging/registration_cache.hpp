// Which pages of the host store this process has registered, whether or not they are in a buffer of its own.
#pragma once

#include "interposer/core/paging/host_buffer.hpp"
#include "interposer/core/paging/registrar.hpp"

namespace gpuswap::shim {

// A registration outlasts the buffer that it was made for. When the sessions of a store hand pages to and
// fro, each finds them registered already.
class RegistrationCache {
 public:
  enum class Which { live, also_leaving };

  explicit RegistrationCache(Registrar& registrar) : registrar_(registrar) {}

  // Has the pages registered for copies in `context`, unless they are.
  void prepare(Context context, const Extents& extents, bool urgent);
  // The spans of the extents, taken as one buffer. Empty until all of them are ready, which this hurries.
  Result<HostSpans> spans(Context context, const Extents& extents);

  // Each starts to remove some live registrations, and returns their extents.
  Extents remove_overlapping(Extent extent);
  Extents remove_all(std::optional<Context> only_in = std::nullopt);
  void context_destroyed(Context context);
  // Forgets the registrations that the registrar has finished removing, and returns their extents.
  Extents take_removed();

  // The pages of `extents` that are in a registration.
  [[nodiscard]] ExtentSet covered(const Extents& extents, Which which) const;
  [[nodiscard]] bool empty() const { return by_offset_.empty(); }
  [[nodiscard]] bool has_any_in(Context context) const;

 private:
  using Pointer = Registrar::Pointer;

  // In the order of their offsets, and with those that are leaving.
  [[nodiscard]] std::vector<Pointer> overlapping(Extent extent) const;
  // Live registrations in `context` that cover `extent`, in order. It adds those that are missing.
  std::vector<Pointer> cover(Context context, Extent extent);

  Registrar& registrar_;
  std::multimap<std::uint64_t, Pointer> by_offset_;  // live ones in one context do not overlap
};

}  // namespace gpuswap::shim
