#!/usr/bin/env bash
# Installs the clients of the heavy tests from conda-forge (4 GB, once) and prints the environment's prefix.
# PREFIX has PyTorch, numba and PyCUDA, on CUDA 12.9. PREFIX/envs/bindings has cuda-bindings, on CUDA 13, and
# PREFIX/envs/hip has AMD's runtime.
set -euo pipefail

frameworks=(
  python=3.13 cuda-version=12.9 'pytorch=2.10.0=cuda129*' numba=0.68.0 numba-cuda=0.5.0 pycuda=2025.1.2
  numpy=2.4.6 ipykernel=7.4.0
  cuda-cuobjdump  # takes PyTorch's PTX out of its libraries
  cuda-nvvm-tools # numba's compiler
  cuda-nvcc-impl  # PyCUDA's compiler
)
bindings=(python=3.11 cuda-bindings=13.2.0 numpy=2 ipykernel=7.4.0)

cache=${XDG_CACHE_HOME:-$HOME/.cache}/gpuswap
prefix=$cache/heavy

if (($# > 0)); then
  echo "heavy-env.sh: unexpected argument '$1'" >&2
  exit 1
fi
# shellcheck source=scripts/conda.sh
source "$(dirname "$0")/conda.sh"
mkdir -p "$cache"
exec 9>"$prefix.lock"
flock 9
# The override lets the solver choose CUDA builds on a machine with no driver.
CONDA_OVERRIDE_CUDA=12.9 conda_install "$prefix" "${frameworks[@]}"
CONDA_OVERRIDE_CUDA=13.0 conda_install "$prefix/envs/bindings" "${bindings[@]}"
CONDA_OVERRIDE_CUDA=13.0 conda_install "$prefix/envs/hip" hip-runtime-amd=6.3.3
echo "$prefix"
