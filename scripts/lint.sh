#!/usr/bin/env bash
# Every linter over every file, with warnings as errors. `./dev lint` prepares build/lint for clang-tidy.
set -euo pipefail

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

# The build's batches of our files, which share the work on their headers, and then each file that is in none.
units() {
  local batches=() batched
  mapfile -t batches < <(sed -n 's|^ *"file": "\(.*/Unity/.*\)".*|\1|p' build/lint/compile_commands.json | sort -u)
  batched=$(sed -n 's|^#include "\(.*\.cpp\)"$|\1|p' /dev/null "${batches[@]}")
  grep -l '\.cpp"$' /dev/null "${batches[@]}" || true
  files '*.cpp' | xargs -0 realpath | grep -vxFf <(echo "$batched")
}

files '*.cpp' '*.hpp' '*.cu' | xargs -0 clang-format --dry-run --Werror
files dev .ci/run '*.sh' | xargs -0 shellcheck --external-sources
ruff check --quiet .
ruff format --check --quiet .
files '*.py' ':!tests/' | xargs -0 mypy --no-error-summary tests/emulator/driver/generate_entry_points.py
# Versions before 22 check the system's headers again for every file, and take four times as long.
# It counts, on standard error, the warnings that it has suppressed in system headers.
units | xargs -d '\n' -n 1 -P "$(nproc)" clang-tidy-22 -p build/lint --quiet 2> >(grep -v ' generated\.$' >&2)
echo "The linters have nothing to say."
