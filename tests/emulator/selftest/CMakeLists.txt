add_executable(emulator-selftest array_test.cpp budget_test.cpp controls_test.cpp costs_test.cpp driver_test.cpp
                                 graph_test.cpp host_access_test.cpp launcher_test.cpp link_test.cpp memory_test.cpp
                                 sharing_test.cpp versions_test.cpp)
target_link_libraries(emulator-selftest PRIVATE contract_support)
compile_in_batches(emulator-selftest)
target_compile_definitions(emulator-selftest PRIVATE CUDA_HEADERS="${CUDA_HEADERS}")
add_dependencies(emulator-selftest gpuswap-emu)

add_test(NAME emulator COMMAND emulator-selftest)
set_tests_properties(emulator PROPERTIES TIMEOUT 300)
