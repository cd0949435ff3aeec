// GoogleTest's own main() prints a line, which every child process would repeat.
#include <gtest/gtest.h>

#include <cstdio>

int main(int argc, char** argv) {
  // A report that follows the output keeps every result, even if the suite is killed.
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
