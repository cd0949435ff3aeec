#include "swapd/spill_folder.hpp"

#include <fcntl.h>
#include <liburing.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <array>

#include "common/base/store_pages.hpp"
#include "common/checksum.hpp"
#include "common/files.hpp"
#include "common/text.hpp"

namespace gpuswap {
namespace {

constexpr unsigned depth = 8;  // granules in flight
constexpr Bytes batch = granule * depth;

// Past the page cache, where the file system allows: the point is to free memory.
Fd reopen(const Fd& file, int access) {
  const std::string path = cat("/proc/self/fd/", file.get());
  Fd direct(::open(path.c_str(), access | O_CLOEXEC | O_DIRECT));
  return direct ? std::move(direct) : Fd(::open(path.c_str(), access | O_CLOEXEC));
}

Result<void> allocate(const Fd& file, std::uint64_t offset, Bytes size) {
  while (fallocate(file.get(), 0, static_cast<off_t>(offset), size.count()) != 0) {
    if (errno != EINTR) return system_error(cat("allocating ", size));
  }
  return {};
}

void drop_cache(const Fd& file, std::uint64_t offset, Bytes size) {
  posix_fadvise(file.get(), static_cast<off_t>(offset), size.count(), POSIX_FADV_DONTNEED);
}

}  // namespace

void SpillFolder::CloseRing::operator()(io_uring* ring) const {
  io_uring_queue_exit(ring);
  delete ring;
}

Result<std::shared_ptr<SpillFolder>> SpillFolder::open(const std::string& path) {
  GPUSWAP_TRY(make_folder(path, 0700));
  std::shared_ptr<SpillFolder> folder(new SpillFolder(path));
  auto ballast = folder->make_file();
  if (!ballast) return ballast.error().within(path);
  folder->ballast_ = std::move(ballast->for_writing);
  auto ring = std::make_unique<io_uring>();
  if (io_uring_queue_init(depth, ring.get(), 0) == 0) folder->ring_.reset(ring.release());
  return folder;
}

Bytes SpillFolder::size_of_disk() const {
  struct statvfs facts {};
  return fstatvfs(ballast_.get(), &facts) == 0 ? bytes_of(facts.f_blocks * facts.f_frsize) : 0_B;
}

Bytes SpillFolder::free_on_disk() const {
  struct statvfs facts {};
  return statvfs(path_.c_str(), &facts) == 0 ? bytes_of(facts.f_bavail * facts.f_frsize) : 0_B;
}

Result<SpillFile> SpillFolder::make_file() {
  Fd made(::open(path_.c_str(), O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, 0600));
  std::string name = path_ + "/spill-XXXXXX";
  const bool named = !made && (errno == EOPNOTSUPP || errno == EISDIR);
  if (named) made = Fd(mkostemp(name.data(), O_CLOEXEC));
  if (!made) return system_error("making a file");
  SpillFile file{reopen(made, O_RDWR), reopen(made, O_RDONLY)};
  const Error problem = system_error("opening a file");
  if (named) unlink(name.c_str());
  if (!file.for_writing || !file.for_reading) return problem;
  return file;
}

// What the ring has not moved whole is done again by a plain call, which also gives the error its words.
Result<void> SpillFolder::transfer(Direction direction, const Fd& file, std::byte* data, Bytes size,
                                   std::uint64_t offset) {
  const auto count = static_cast<unsigned>(size.count() / granule.count());
  std::array<bool, depth> done{};
  for (unsigned index = 0; ring_ && index < count; ++index) {
    io_uring_sqe* entry = io_uring_get_sqe(ring_.get());
    const std::size_t at = index * granule.size();
    io_uring_prep_rw(direction == Direction::write ? IORING_OP_WRITE : IORING_OP_READ, entry, file.get(),
                     data + at, granule.size(), offset + at);
    io_uring_sqe_set_data64(entry, index);
  }
  const int submitted = ring_ ? io_uring_submit(ring_.get()) : 0;
  for (int reaped = 0; reaped < submitted;) {
    io_uring_cqe* completion = nullptr;
    const int waited = io_uring_wait_cqe(ring_.get(), &completion);
    if (waited == -EINTR) continue;
    if (waited != 0) {
      ring_.reset();
      errno = -waited;
      return system_error("io_uring");
    }
    done.at(io_uring_cqe_get_data64(completion)) = completion->res == granule.count();
    io_uring_cqe_seen(ring_.get(), completion);
    ++reaped;
  }
  if (submitted != static_cast<int>(count)) ring_.reset();  // with the entries that it did not take
  for (unsigned index = 0; index < count; ++index) {
    const std::size_t at = index * granule.size();
    if (done.at(index)) continue;
    GPUSWAP_TRY(direction == Direction::write ? write_fully(file.get(), data + at, granule, offset + at)
                                              : read_fully(file.get(), data + at, granule, offset + at));
  }
  return {};
}

Result<std::vector<std::uint64_t>> SpillFolder::write(SpillFile& file, std::uint64_t offset, const Fd& store,
                                                      const Extents& source) {
  const Bytes total = total_of(source);
  if (!file.for_writing) {
    auto made = make_file();
    GPUSWAP_TRY(made);
    file = std::move(*made);
  }
  const Fd& disk = file.for_writing;
  const auto buffer = Buffer::make(std::min(batch, total));
  GPUSWAP_TRY(buffer);
  if (auto allocated = allocate(disk, offset, total); !allocated && allocated.error().code != EOPNOTSUPP)
    return allocated.error();

  std::vector<std::uint64_t> checksums;
  const auto add_checksums = [&](std::vector<std::uint64_t>& list, Bytes done, Bytes size) {
    for (Bytes at; at < size; at += granule)
      list.push_back(checksum_of_granule(buffer->data() + at.size(), offset + (done + at).size()));
  };
  for (Bytes done; done < total; done += batch) {
    const Bytes size = std::min(batch, total - done);
    // Read and not mapped: its owner may give the buffer back meanwhile, and a fault would make it again.
    GPUSWAP_TRY(read_pages(store.get(), slice_of(source, done, size), buffer->data()));
    add_checksums(checksums, done, size);
    GPUSWAP_TRY(transfer(Direction::write, disk, buffer->data(), size, offset + done.size()));
  }
  if (fdatasync(disk.get()) != 0) return system_error("syncing");
  drop_cache(disk, offset, total);

  std::vector<std::uint64_t> read_back;
  for (Bytes done; done < total; done += batch) {
    const Bytes size = std::min(batch, total - done);
    GPUSWAP_TRY(transfer(Direction::read, disk, buffer->data(), size, offset + done.size()));
    add_checksums(read_back, done, size);
  }
  drop_cache(disk, offset, total);
  if (read_back != checksums) return Error{"what was written reads back differently"};
  return checksums;
}

// Where the file system cannot, the blocks go with the file.
void SpillFolder::punch(const SpillFile& file, Extent extent) {
  fallocate(file.for_writing.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
            static_cast<off_t>(extent.offset), extent.bytes.count());
}

Result<void> SpillFolder::set_ballast(Bytes size) {
  if (size == ballast_size_) return {};
  Result<void> outcome;
  if (size > ballast_size_) outcome = allocate(ballast_, ballast_size_.size(), size - ballast_size_);
  if (outcome) ballast_size_ = size;
  if (ftruncate(ballast_.get(), ballast_size_.count()) != 0 && outcome) return system_error("freeing blocks");
  return outcome;
}

}  // namespace gpuswap
