// page_supply SIZE STEP WAY THREADS: makes SIZE bytes of shared pages, STEP at a time, and prints the bytes a
// second. WAY is fault, allocate or collapse. Each thread has a file of its own, so that they share no lock.
// It prints 0 if the kernel refuses that way.
#include <atomic>
#include <deque>
#include <string>
#include <thread>
#include <vector>

#include "tests/bench/plain_pages.hpp"

int main(int argc, char** argv) {
  plain::require(argc == 5, "usage: page_supply SIZE STEP WAY THREADS");
  const std::size_t size = std::stoull(argv[1]);
  const std::size_t step = std::stoull(argv[2]);
  const std::string way = argv[3];
  const auto make = way == "fault"      ? &plain::Pages::fault
                    : way == "allocate" ? &plain::Pages::allocate
                                        : &plain::Pages::collapse;
  std::deque<plain::Pages> files;
  for (int thread = 0; thread < std::stoi(argv[4]); ++thread) files.emplace_back(size);

  std::atomic<std::size_t> next = 0;
  std::atomic<bool> refused = false;
  const double taken = plain::seconds([&] {
    std::vector<std::jthread> threads;
    threads.reserve(files.size());
    for (const plain::Pages& file : files) {
      threads.emplace_back([&] {
        for (std::size_t offset = 0; !refused && (offset = next.fetch_add(step)) < size;) {
          if (!(file.*make)(offset, step)) refused = true;
        }
      });
    }
  });
  std::printf("%.0f\n", refused ? 0 : static_cast<double>(size) / taken);
}
