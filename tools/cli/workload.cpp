#include "tools/cli/workload.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <random>
#include <thread>

#include "common/checksum.hpp"
#include "common/fd.hpp"
#include "common/locate.hpp"
#include "common/log.hpp"
#include "common/text.hpp"

namespace gpuswap::cli {
namespace {

constexpr Duration time_to_end = 2s;

std::string digest_of_file(const std::string& path) {
  std::string digests;
  std::ifstream file(path, std::ios::binary);
  for (std::string block(1 << 20, '\0'); file.read(block.data(), std::ssize(block)).gcount() > 0;)
    digests += digest_of({block.data(), static_cast<std::size_t>(file.gcount())});
  return digests;
}

bool is_file(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

}  // namespace

Result<std::string> digest_of_command(const std::vector<std::string>& command) {
  std::string program = command.front();
  const std::string path = variable("PATH").value_or("/usr/bin:/bin");
  for (const std::string_view folder : split(path, ':')) {
    const std::string candidate = cat(folder.empty() ? "." : folder, "/", program);
    if (program.find('/') == std::string::npos && is_file(candidate) && access(candidate.c_str(), X_OK) == 0)
      program = candidate;
  }
  if (program.find('/') == std::string::npos || !is_file(program))
    return Error{"cannot run " + quoted(command.front()) + ": there is no such program"};
  const auto script = std::find_if(command.begin() + 1, command.end(), [](const std::string& word) {
    const auto ends = [&](std::string_view suffix) { return word.ends_with(suffix); };
    return std::ranges::any_of(split(".py .sh .jl .R .ipynb", ' '), ends) && is_file(word);
  });
  return digest_of(digest_of_file(program) + (script != command.end() ? digest_of_file(*script) : ""));
}

std::string export_new_tag() {
  std::random_device random;
  std::string tag = cat(random(), "-", random());
  setenv("GPUSWAP_TAG", tag.c_str(), 1);
  return tag;
}

Result<Watched> Watched::start(const RunOptions& options, bool canary) {
  std::fflush(nullptr);
  const pid_t pid = fork();
  if (pid < 0) return system_error("fork");
  if (canary) setpgid(pid, pid);  // in both, since either may come first
  if (pid > 0) return Watched(pid);
  if (canary) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);  // it must not outlive its bounds
    dup2(open("/dev/null", O_RDONLY | O_CLOEXEC), STDIN_FILENO);
    dup2(STDERR_FILENO, STDOUT_FILENO);
  }
  const auto outcome = run(options);
  if (!outcome) log::error(outcome.error().message);
  _exit(127);
}

std::optional<int> Watched::ended() {
  // It is not reaped, so that its id stays its own for as long as we may signal its group.
  siginfo_t found{};
  if (!status_ && waitid(P_PID, static_cast<id_t>(pid_), &found, WEXITED | WNOHANG | WNOWAIT) == 0 &&
      found.si_pid == pid_)
    status_ = found.si_code == CLD_EXITED ? found.si_status : 128 + found.si_status;
  return status_;
}

void Watched::roll_back() {
  kill(-pid_, SIGTERM);
  for (const Instant deadline = Clock::now() + time_to_end; !ended() && Clock::now() < deadline;)
    std::this_thread::sleep_for(5ms);
  kill(-pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

}  // namespace gpuswap::cli
