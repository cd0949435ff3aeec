// A preload that gives a process the modelled host: 16 cores, on which making, mapping and freeing pages is
// as much slower than on a real machine as the link is. Each call really runs, and is charged for the pages
// that the kernel says it has dealt with.
#include <dlfcn.h>
#include <fcntl.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <semaphore>
#include <thread>

#include "tests/emulator/machine/costs.hpp"

namespace emu {
namespace {

constexpr int collapse = 25;  // MADV_COLLAPSE
constexpr std::uint64_t small_page = 4 * kib;
constexpr std::uint64_t huge_page = 2 * mib;

// Null unless the host is modelled.
const Machine* modelled_machine() {
  static const Machine* const attached = Machine::attach();
  return attached != nullptr && host_takes_time(*attached) ? attached : nullptr;
}

int real_madvise(void* address, std::size_t size, int advice) {
  return static_cast<int>(syscall(SYS_madvise, address, size, advice));
}

int real_fallocate(int file, int mode, off_t offset, off_t size) {
  return static_cast<int>(syscall(SYS_fallocate, file, mode, offset, size));
}

// One thread's work on pages. It lasts until what has been charged is over, which includes its real time.
class PageWork {
 public:
  PageWork() {
    places().acquire();
    end_ = Clock::now();
  }
  PageWork(const PageWork&) = delete;
  ~PageWork() {
    const int error = errno;
    std::this_thread::sleep_until(end_);
    places().release();
    errno = error;
  }

  void charge(PageRates rates, PageBytes bytes) { end_ += time_for(*modelled_machine(), rates, bytes); }

 private:
  static std::counting_semaphore<>& places() {
    static std::counting_semaphore<> free_places(max_parallel_page_work);
    return free_places;
  }

  Clock::time_point end_;
};

// A look at part of a file, at an address where huge pages are mapped whole.
class View {
 public:
  View(int file, off_t offset, std::uint64_t size)
      : size_(size),
        reserved_(mmap(nullptr, size + 2 * huge_page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)),
        data_(reinterpret_cast<std::byte*>(round_up(reinterpret_cast<std::uint64_t>(reserved_), huge_page) +
                                           offset % huge_page)) {
    if (mmap(data_, size, PROT_READ, MAP_SHARED | MAP_FIXED, file, offset) == MAP_FAILED) data_ = nullptr;
  }
  View(const View&) = delete;
  ~View() { munmap(reserved_, size_ + 2 * huge_page); }

  [[nodiscard]] std::byte* data() const { return data_; }

 private:
  std::uint64_t size_;
  void* reserved_;
  std::byte* data_;
};

// The bytes of the range that have a page, whether this process has it mapped or not.
std::uint64_t existing_bytes(void* address, std::uint64_t size) {
  std::vector<unsigned char> pages(round_up(size, small_page) / small_page);
  if (mincore(address, size, pages.data()) != 0) return 0;
  return std::ranges::count_if(pages, [](unsigned char page) { return (page & 1) != 0; }) * small_page;
}

PageBytes pages_of_file(int file, off_t offset, off_t size) {
  PageBytes found;
  const off_t end = offset + size;
  for (off_t first = lseek(file, offset, SEEK_DATA); first >= 0 && first < end;) {
    const off_t last = std::min(lseek(file, first, SEEK_HOLE), end);
    const View view(file, first, last - first);
    real_madvise(view.data(), last - first, MADV_POPULATE_READ);
    const PageBytes run = mapped_pages(view.data(), last - first);
    found = {found.small + run.small, found.huge + run.huge};
    first = lseek(file, last, SEEK_DATA);
  }
  return found;
}

int populate(void* address, std::size_t size, int advice) {
  PageWork work;
  const std::uint64_t existing = existing_bytes(address, size);
  const PageBytes before = mapped_pages(address, size);
  if (real_madvise(address, size, advice) != 0) return -1;
  const PageBytes after = mapped_pages(address, size);
  const PageBytes mapped{after.small - std::min(before.small, after.small),
                         after.huge - std::min(before.huge, after.huge)};
  const std::uint64_t made = size - std::min<std::uint64_t>(existing, size);
  work.charge(mapping_rates, mapped);
  work.charge(making_rates, {std::min(made, mapped.small), made - std::min(made, mapped.small)});
  return 0;
}

// It is charged in full even if it fails, as it may after a long search for free huge pages.
int make_huge(void* address, std::size_t size) {
  PageWork work;
  work.charge(making_rates, {0, size - mapped_pages(address, size).huge});
  return real_madvise(address, size, collapse);
}

// The kernel holds the file's lock throughout, so a second thread gains nothing.
int change_pages(int file, int mode, off_t offset, off_t size) {
  static std::array<std::mutex, 64> file_locks;
  struct stat facts {};
  fstat(file, &facts);
  const std::lock_guard lock(file_locks.at(facts.st_ino % file_locks.size()));
  PageWork work;
  const PageBytes before = pages_of_file(file, offset, size);
  if (real_fallocate(file, mode, offset, size) != 0) return -1;
  if ((mode & FALLOC_FL_PUNCH_HOLE) != 0) {
    work.charge(freeing_rates, before);
    return 0;
  }
  // Until they are first read, mincore does not show these pages, and they would be charged again.
  real_madvise(View(file, offset, size).data(), size, MADV_POPULATE_READ);
  work.charge(making_rates, {size - before.total(), 0});
  return 0;
}

bool is_memfd(int file) { return fcntl(file, F_GET_SEALS) >= 0; }

}  // namespace
}  // namespace emu

extern "C" {

int madvise(void* address, std::size_t size, int advice) {
  const bool populates = advice == MADV_POPULATE_READ || advice == MADV_POPULATE_WRITE;
  if ((!populates && advice != emu::collapse) || emu::modelled_machine() == nullptr)
    return emu::real_madvise(address, size, advice);
  return populates ? emu::populate(address, size, advice) : emu::make_huge(address, size);
}

int fallocate(int file, int mode, off_t offset, off_t size) {
  if (!emu::is_memfd(file) || emu::modelled_machine() == nullptr)
    return emu::real_fallocate(file, mode, offset, size);
  return emu::change_pages(file, mode, offset, size);
}

int fallocate64(int file, int mode, off64_t offset, off64_t size) {
  return fallocate(file, mode, offset, size);
}

int sched_getaffinity(pid_t process, std::size_t size, cpu_set_t* cores) {
  const auto real = reinterpret_cast<decltype(&sched_getaffinity)>(dlsym(RTLD_NEXT, "sched_getaffinity"));
  if (emu::modelled_machine() == nullptr) return real(process, size, cores);
  CPU_ZERO_S(size, cores);
  for (int core = 0; core < emu::host_cores; ++core) CPU_SET_S(core, size, cores);
  return 0;
}

// The modelled cores do not exist, so a thread stays on the real ones that it was given from outside.
int sched_setaffinity(pid_t process, std::size_t size, const cpu_set_t* cores) {
  if (emu::modelled_machine() != nullptr) return 0;
  return static_cast<int>(syscall(SYS_sched_setaffinity, process, size, cores));
}
}
