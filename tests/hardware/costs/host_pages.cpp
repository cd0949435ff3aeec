// What it costs to make, register, use, unregister and free each kind of host memory.
#include "tests/hardware/costs/host_pages.hpp"

#include <fcntl.h>

#include <fstream>
#include <sstream>

namespace costs {
namespace {

constexpr std::size_t small_page = 4096;
constexpr std::size_t huge_page = 2 * mib;
// MADV_POPULATE_WRITE and MADV_COLLAPSE, which older headers lack.
constexpr int advice_populate = 23;
constexpr int advice_collapse = 25;

[[noreturn]] void throw_errno(const char* call) {
  throw std::system_error(errno, std::generic_category(), call);
}

Owned<char*> reserve_addresses(std::size_t size) {
  void* start = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) throw_errno("mmap");
  return {static_cast<char*>(start), [size](char* reserved) { munmap(reserved, size); }};
}

void touch(char* start, std::size_t size, std::size_t stride) {
  for (std::size_t offset = 0; offset < size; offset += stride) start[offset] = 1;
}

std::string life_of(PageKind kind, const Sizes& sizes, int threads) {
  std::optional<HostPages> pages(std::in_place, kind, sizes.total);
  char* start = pages->start();
  std::string text;
  const auto stage = [&](const char* name, const std::function<void(std::size_t)>& work) {
    text += name + (" " + rate_text(sizes.total, seconds_over_pieces(sizes, threads, work))) + ", ";
  };
  if (kind.in_memfd) stage("allocate", [&](std::size_t at) { pages->allocate(at, sizes.piece); });
  stage("populate", [&](std::size_t at) { pages->populate(at, sizes.piece); });
  const std::optional<std::size_t> huge = pages->huge_bytes();
  stage("register", [&](std::size_t at) { MUST(cuMemHostRegister, start + at, sizes.piece, 0); });
  text += link_rates(sizes, start) + ", ";
  stage("unregister", [&](std::size_t at) { MUST(cuMemHostUnregister, start + at); });
  text += "free " + rate_text(sizes.total, seconds_of([&] { pages.reset(); }));
  if (!huge) return text + " (the kernel does not say how much was huge)";
  return text + " (" + std::to_string(100 * *huge / sizes.total) + "% was huge)";
}

}  // namespace

std::string PageKind::name() const {
  return std::string(in_memfd ? "memfd" : "anonymous") + (huge ? ", huge pages" : ", small pages");
}

HostPages::HostPages(PageKind kind, std::size_t size)
    : kind_(kind), reservation_(reserve_addresses(size + huge_page)) {
  const auto address = reinterpret_cast<std::uintptr_t>(reservation_.get());
  start_ = reservation_ + (huge_page - address % huge_page) % huge_page;
  if (kind.in_memfd) file_.emplace(size);
  const int flags = MAP_FIXED | (file_ ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS);
  if (mmap(start_, size, PROT_READ | PROT_WRITE, flags, file_ ? file_->descriptor() : -1, 0) == MAP_FAILED) {
    throw_errno("mmap");
  }
  // A kernel may refuse the advice, and `huge_bytes` then shows that.
  madvise(start_, size, kind.huge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

void HostPages::allocate(std::size_t offset, std::size_t size) const {
  if (!file_) return;
  if (kind_.huge) {
    // Collapsing works whatever the machine's setting for shared memory, but needs a page to start from.
    touch(start_ + offset, size, huge_page);
    if (madvise(start_ + offset, size, advice_collapse) != 0) throw_errno("MADV_COLLAPSE");
  } else if (fallocate(file_->descriptor(), 0, static_cast<off_t>(offset), static_cast<off_t>(size)) != 0) {
    throw_errno("fallocate");
  }
}

void HostPages::populate(std::size_t offset, std::size_t size) const {
  if (madvise(start_ + offset, size, advice_populate) == 0) return;
  if (errno != EINVAL) throw_errno("MADV_POPULATE_WRITE");
  touch(start_ + offset, size, small_page);  // The kernel is older than 5.14.
}

std::optional<std::size_t> HostPages::huge_bytes() const {
  std::ostringstream heading;
  heading << std::hex << reinterpret_cast<std::uintptr_t>(start_) << "-";
  const std::string field = file_ ? "ShmemPmdMapped:" : "AnonHugePages:";
  std::ifstream mappings("/proc/self/smaps");
  bool found = false;
  for (std::string line; std::getline(mappings, line);) {
    found = found || line.starts_with(heading.str());
    if (found && line.starts_with(field)) return std::stoull(line.substr(field.size())) * 1024;
  }
  return std::nullopt;
}

void measure_host_pages(const Sizes& sizes) {
  // A virtual machine is slow to give pages that it has never touched, so the first run stands apart.
  constexpr PageKind usual = {.in_memfd = true, .huge = false};
  report(usual.name() + ", 1 thread, the first time", [&] { return life_of(usual, sizes, 1); });
  for (const PageKind kind : {usual, {true, true}, {false, false}, {false, true}}) {
    for (const int threads : {1, 8}) {
      report(kind.name() + ", " + threads_text(threads), [&] { return life_of(kind, sizes, threads); });
    }
  }
}

}  // namespace costs
