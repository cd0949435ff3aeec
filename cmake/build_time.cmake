# Two ways not to compile the same headers again for every file. `./dev lint --apart` reads each file by itself, so
# one that forgets an include fails there.
option(GPUSWAP_FILES_APART "Compile each file by itself" OFF)

# Names in the anonymous namespaces of such a target must differ from file to file.
function(compile_in_batches target)
  if(NOT GPUSWAP_FILES_APART)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12
      UNITY_BUILD_CODE_BEFORE_INCLUDE "// NOLINTNEXTLINE(bugprone-suspicious-include)")
  endif()
endfunction()

function(precompile target)
  if(NOT GPUSWAP_FILES_APART)
    target_precompile_headers(${target} PRIVATE <algorithm> <array> <atomic> <chrono> <condition_variable> <deque>
      <functional> <list> <map> <memory> <mutex> <optional> <set> <string> <thread> <variant> <vector>)
  endif()
endfunction()
