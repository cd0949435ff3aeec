add_library(gpuswap_place STATIC
  place/baselines.cpp
  place/cluster.cpp
  place/files.cpp
  place/mix.cpp
  place/placer.cpp
  place/replay.cpp
  place/residual.cpp)
target_link_libraries(gpuswap_place PUBLIC gpuswap_common)
compile_in_batches(gpuswap_place)

add_library(gpuswap_plan STATIC
  plan/fifo.cpp
  plan/gantt.cpp
  plan/layout.cpp
  plan/plan.cpp
  plan/program.cpp
  plan/realtime.cpp
  plan/replay.cpp
  plan/scenario.cpp
  plan/search.cpp)
target_link_libraries(gpuswap_plan PUBLIC gpuswap_toml)
compile_in_batches(gpuswap_plan)
