// The folder that memory is spilled to, and the reading and writing of its files. It keeps no books.
#pragma once

#include <memory>

#include "common/buffer.hpp"
#include "common/fd.hpp"
#include "common/session_messages.hpp"

struct io_uring;

namespace gpuswap {

// No file has a name, so nobody else can open it, and it is gone when the last process closes it.
struct SpillFile {
  Fd for_writing;
  Fd for_reading;
};

// Its methods take long, and are for one thread.
class SpillFolder {
 public:
  // Makes the folder if need be, and tries a file in it.
  static Result<std::shared_ptr<SpillFolder>> open(const std::string& path);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] Bytes size_of_disk() const;
  [[nodiscard]] Bytes free_on_disk() const;
  [[nodiscard]] bool uses_io_uring() const { return ring_ != nullptr; }

  // Copies `source` of `store` to `offset`, making the file if this is its first use. The checksums are of
  // what has been synced and read back.
  Result<std::vector<std::uint64_t>> write(SpillFile& file, std::uint64_t offset, const Fd& store,
                                           const Extents& source);
  static void punch(const SpillFile& file, Extent extent);

  // Keeps that many blocks allocated in a file that holds nothing. After a failure it has those that it had.
  Result<void> set_ballast(Bytes size);
  [[nodiscard]] Bytes ballast() const { return ballast_size_; }

 private:
  struct CloseRing {
    void operator()(io_uring* ring) const;
  };
  enum class Direction { write, read };

  explicit SpillFolder(std::string path) : path_(std::move(path)) {}
  Result<SpillFile> make_file();
  Result<void> transfer(Direction direction, const Fd& file, std::byte* data, Bytes size,
                        std::uint64_t offset);

  std::string path_;
  std::unique_ptr<io_uring, CloseRing> ring_;  // null where io_uring is denied
  Fd ballast_;
  Bytes ballast_size_;
};

}  // namespace gpuswap
