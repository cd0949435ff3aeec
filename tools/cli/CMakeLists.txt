# Static where there is a choice, so that the CLI runs in images that have no ncurses.
find_library(NCURSES NAMES libncursesw.a ncursesw REQUIRED)
find_library(TERMINFO NAMES libtinfo.a tinfo REQUIRED)

add_executable(gpuswap
  admin_commands.cpp
  attach.cpp
  command_table.cpp
  completion.cpp
  control.cpp
  daemon_client.cpp
  doctor.cpp
  drain.cpp
  jupyter.cpp
  main.cpp
  manual.cpp
  place.cpp
  plan.cpp
  preload.cpp
  quota_change.cpp
  quota_list.cpp
  reclaim.cpp
  records.cpp
  run.cpp
  sessions.cpp
  simulate.cpp
  solver.cpp
  status.cpp
  table.cpp
  top.cpp
  top_view.cpp
  why.cpp)
compile_in_batches(gpuswap)
set_source_files_properties(main.cpp top.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_link_libraries(gpuswap PRIVATE gpuswap_containers gpuswap_place gpuswap_plan gpuswap_simulate ${NCURSES} ${TERMINFO} ${CMAKE_DL_LIBS})
add_dependencies(gpuswap gpuswap_python)
