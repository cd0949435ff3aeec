# The `nvidia_headers` target: NVIDIA's headers, and none of its libraries.
# A toolkit's copy is used where it is CUDA 13.0, which the hook table is written against. Otherwise the
# copy is the one that `./dev build` installs from NVIDIA's packages and names in GPUSWAP_NVIDIA_HEADERS,
# or the one that pip installs for its own build.

set(GPUSWAP_NVIDIA_HEADERS "" CACHE PATH "A folder with cuda.h, cuda_runtime_api.h and nvml.h")

function(gpuswap_is_cuda_13_0 result folder)
  file(STRINGS ${folder}/cuda.h version REGEX "^#define CUDA_VERSION 13000")
  if(NOT version)
    set(${result} FALSE PARENT_SCOPE)
  endif()
endfunction()

set(header_folders ${GPUSWAP_NVIDIA_HEADERS} $ENV{CUDA_HOME}/include /usr/local/cuda/include)
find_path(CUDA_HEADERS cuda.h HINTS ${header_folders} PATH_SUFFIXES nvidia/cu13/include
          VALIDATOR gpuswap_is_cuda_13_0 NO_CMAKE_FIND_ROOT_PATH REQUIRED)
find_path(NVML_HEADERS nvml.h HINTS ${header_folders} PATH_SUFFIXES nvidia/cu13/include
          NO_CMAKE_FIND_ROOT_PATH REQUIRED)

add_library(nvidia_headers INTERFACE)
target_include_directories(nvidia_headers SYSTEM INTERFACE ${CUDA_HEADERS} ${NVML_HEADERS})
