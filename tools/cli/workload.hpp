// A command that runs under the shim while `profile` or `fit` watches it.
#pragma once

#include <vector>

#include "common/result.hpp"
#include "tools/cli/commands.hpp"

namespace gpuswap::cli {

// Of its executable, and of the first of its arguments that is a script.
Result<std::string> digest_of_command(const std::vector<std::string>& command);

// Makes one up, and puts it where the commands that this one starts will find it.
std::string export_new_tag();

class Watched {
 public:
  // A canary has a process group of its own, no input, and its output on standard error.
  static Result<Watched> start(const RunOptions& options, bool canary);

  // Its exit status, as a shell gives it.
  std::optional<int> ended();
  // Ends a canary, and all that it has started.
  void roll_back();

 private:
  explicit Watched(int pid) : pid_(pid) {}
  int pid_;
  std::optional<int> status_;
};

}  // namespace gpuswap::cli
