add_emulated_library(emu_host host_costs exports.map host_costs.cpp)
target_link_libraries(emu_host PRIVATE ${CMAKE_DL_LIBS})
