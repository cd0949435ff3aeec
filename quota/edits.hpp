// From what an admin asks for to the entries that it leads to, and from entries back to rows and to a diff.
#pragma once

#include <functional>

#include "quota/settings.hpp"

namespace gpuswap {

struct Edit {
  Entries entries;  // those that change, as they will be; an empty one goes
  std::map<Subject, std::uint64_t> lines;
  std::vector<std::string> warnings;

  // The error, with the subject's line of `file` in front, if it has one.
  [[nodiscard]] Error at(const std::string& file, const Subject& subject, const Error& error) const;
};

// The UUID of the GPU that a row names.
using FindGpu = std::function<Result<std::string>(const std::string&)>;

[[nodiscard]] Result<Edit> plan_edit(const Entries& current, const ChangeLimits& request,
                                     const FindGpu& find_gpu, WallTime now);

// Takes away the temporary settings whose time has come.
[[nodiscard]] Entries plan_expiry(const Entries& current, WallTime now);

[[nodiscard]] std::vector<Change> diff(const Entries& current, const Entries& changed);

// Groups come first. Applied with `replace`, the rows give the same entries.
[[nodiscard]] std::vector<LimitRow> rows_of(const Entries& entries);

}  // namespace gpuswap
