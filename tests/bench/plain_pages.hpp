// Host pages as a program without gpuswap would make them, for the benchmarks' baselines.
#pragma once

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>

namespace plain {

constexpr std::size_t huge_page = std::size_t{2} << 20;

inline void require(bool holds, const char* what) {
  if (holds) return;
  std::perror(what);
  std::_Exit(1);
}

template <class Work>
double seconds(const Work& work) {
  const auto began = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

// A memfd that is mapped whole, at an address that suits huge pages.
class Pages {
 public:
  explicit Pages(std::size_t size)
      : size_(size),
        reserved_(mmap(nullptr, size + huge_page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) {
    require(reserved_ != MAP_FAILED && ftruncate(file_, static_cast<off_t>(size)) == 0, "making a file");
    const auto aligned =
        (reinterpret_cast<std::uintptr_t>(reserved_) + huge_page - 1) / huge_page * huge_page;
    data_ = static_cast<char*>(mmap(reinterpret_cast<void*>(aligned), size, PROT_READ | PROT_WRITE,
                                    MAP_SHARED | MAP_FIXED, file_, 0));
    require(data_ != MAP_FAILED, "mmap");
  }
  Pages(const Pages&) = delete;
  ~Pages() {
    munmap(reserved_, size_ + huge_page);
    close(file_);
  }

  [[nodiscard]] char* at(std::size_t offset) const { return data_ + offset; }

  // Each of these three leaves zeroed pages that are mapped, and returns whether it could.
  [[nodiscard]] bool fault(std::size_t offset, std::size_t size) const {
    return madvise(at(offset), size, MADV_POPULATE_WRITE) == 0;
  }
  [[nodiscard]] bool allocate(std::size_t offset, std::size_t size) const {
    return change(0, offset, size) && fault(offset, size);
  }
  [[nodiscard]] bool collapse(std::size_t offset, std::size_t size) const {
    constexpr int madv_collapse = 25;
    for (std::size_t done = 0; done < size; done += huge_page) *at(offset + done) = 0;
    return madvise(at(offset), size, madv_collapse) == 0 && fault(offset, size);
  }

  void free(std::size_t offset, std::size_t size) const {
    require(change(FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, size), "punching");
  }

 private:
  [[nodiscard]] bool change(int mode, std::size_t offset, std::size_t size) const {
    return fallocate(file_, mode, static_cast<off_t>(offset), static_cast<off_t>(size)) == 0;
  }

  int file_ = memfd_create("plain", MFD_CLOEXEC);
  std::size_t size_;
  void* reserved_;
  char* data_ = nullptr;
};

}  // namespace plain
