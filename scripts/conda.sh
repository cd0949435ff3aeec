# shellcheck shell=bash
# Sourced by the scripts that take programs from conda-forge.

# conda_install FOLDER PACKAGE...: does nothing if FOLDER was completed from the same list.
conda_install() {
  local folder=$1 tool
  shift
  local stamp=$folder/.gpuswap-packages
  if [[ -f $stamp && $(<"$stamp") == "$*" ]]; then
    return
  fi
  if ! tool=$(command -v micromamba || command -v mamba || command -v conda); then
    echo "${0##*/}: this needs micromamba, mamba or conda on PATH" >&2
    return 1
  fi
  echo "Installing programs from conda-forge in $folder" >&2
  rm -rf "$folder"
  "$tool" create --yes --quiet --prefix "$folder" --override-channels -c conda-forge "$@" >&2 9>&- || return
  echo "$*" >"$stamp"
}
