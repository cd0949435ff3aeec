add_executable(driver_costs costs/calls.cpp costs/host_handles.cpp costs/host_pages.cpp costs/link.cpp costs/main.cpp
                            costs/measure.cpp costs/stalls.cpp costs/virtual_memory.cpp)
target_link_libraries(driver_costs PRIVATE contract_support)
set_target_properties(driver_costs PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin/tests)
compile_in_batches(driver_costs)
