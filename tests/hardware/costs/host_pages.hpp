// Host memory of each kind that a host store could be made of.
#pragma once

#include "tests/contract/host_file.hpp"
#include "tests/hardware/costs/measure.hpp"

namespace costs {

struct PageKind {
  bool in_memfd;  // Otherwise it is anonymous.
  bool huge;

  [[nodiscard]] std::string name() const;
};

// A mapping that starts on a huge page, and has no pages until they are made.
class HostPages {
 public:
  HostPages(PageKind kind, std::size_t size);

  [[nodiscard]] char* start() const { return start_; }
  // Gives the memfd its pages. It does nothing for anonymous memory, which gets them from `populate`.
  void allocate(std::size_t offset, std::size_t size) const;
  // Enters the pages in this process's page tables.
  void populate(std::size_t offset, std::size_t size) const;
  // How much the kernel has really mapped as huge pages, or nothing if it does not say.
  [[nodiscard]] std::optional<std::size_t> huge_bytes() const;

 private:
  PageKind kind_;
  std::optional<contract::HostFile> file_;
  Owned<char*> reservation_;
  char* start_;
};

}  // namespace costs
