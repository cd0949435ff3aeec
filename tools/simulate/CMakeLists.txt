add_library(gpuswap_simulate STATIC baselines.cpp flows.cpp notebooks.cpp scenario.cpp swapping.cpp)
target_link_libraries(gpuswap_simulate PUBLIC gpuswap_policy gpuswap_limits)
compile_in_batches(gpuswap_simulate)
