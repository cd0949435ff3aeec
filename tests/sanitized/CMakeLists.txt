# These are in every build so that the linter knows them, and are made only by `./dev sanitize`.
set(fuzzed gpuswap_daemon gpuswap_simulate gpuswap_fit gpuswap_place gpuswap_plan gpuswap_usage)
add_executable(gpuswap-fuzz EXCLUDE_FROM_ALL fuzz.cpp fuzz_scheduler.cpp)
target_link_libraries(gpuswap-fuzz PRIVATE ${fuzzed})
add_library(canary SHARED EXCLUDE_FROM_ALL canary.cpp)
add_custom_target(sanitized DEPENDS gpuswapd gpuswap-probe gpuswap_shim canary)

if(GPUSWAP_SANITIZE STREQUAL address)
  foreach(target gpuswap-fuzz gpuswap_common gpuswap_toml gpuswap_limits ${fuzzed})
    target_compile_options(${target} PRIVATE -fsanitize=fuzzer-no-link)
  endforeach()
  target_link_options(gpuswap-fuzz PRIVATE -fsanitize=fuzzer)
  add_dependencies(sanitized gpuswap-fuzz)
endif()
