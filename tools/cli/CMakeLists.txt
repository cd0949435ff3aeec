find_library(NCURSES ncursesw REQUIRED)
find_library(TERMINFO tinfo REQUIRED)

add_executable(gpuswap
  admin_commands.cpp
  attach.cpp
  child.cpp
  command_table.cpp
  completion.cpp
  control.cpp
  counters.cpp
  daemon_client.cpp
  doctor.cpp
  doctor_speed.cpp
  drain.cpp
  fit.cpp
  jupyter.cpp
  main.cpp
  manual.cpp
  place.cpp
  plan.cpp
  preload.cpp
  probing.cpp
  profile.cpp
  quota_change.cpp
  quota_list.cpp
  reclaim.cpp
  records.cpp
  report.cpp
  run.cpp
  sessions.cpp
  simulate.cpp
  solver.cpp
  status.cpp
  table.cpp
  top.cpp
  top_view.cpp
  usage_sources.cpp
  wake_estimates.cpp
  why.cpp
  workload.cpp)
compile_in_batches(gpuswap)
set_source_files_properties(main.cpp top.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gpuswap PRIVATE gpuswap_containers gpuswap_fit gpuswap_usage gpuswap_place gpuswap_plan gpuswap_simulate ${NCURSES} ${TERMINFO} ${CMAKE_DL_LIBS})
add_dependencies(gpuswap gpuswap_python)
