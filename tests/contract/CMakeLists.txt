# The emulator's own tests are written with this library too.
add_library(contract_support STATIC api.cpp child.cpp gpu.cpp main.cpp monitor.cpp question.cpp)
target_link_libraries(contract_support PUBLIC nvidia_headers GTest::gtest Threads::Threads ${CMAKE_DL_LIBS})
# Tests spend their time in the driver, and optimising them would double the time to build them.
target_compile_options(contract_support PUBLIC -O0)
compile_in_batches(contract_support)
# Kept apart, so that a program with a main() of its own can use the rest.
set_source_files_properties(main.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_executable(gpuswap-contract accounting_test.cpp capture_test.cpp checkpoint_test.cpp graph_test.cpp
                                limits_test.cpp lookup_test.cpp parked_graph_test.cpp pool_test.cpp questions_test.cpp
                                seams_test.cpp shared_pages_test.cpp sharing_test.cpp threads_test.cpp
                                transparency_test.cpp virtual_memory_test.cpp waiting_test.cpp work_test.cpp)
target_link_libraries(gpuswap-contract PRIVATE contract_support)
compile_in_batches(gpuswap-contract)
target_link_options(gpuswap-contract PRIVATE -static-libstdc++ -static-libgcc)

set(flipped host_location=off host_atomics=off host_tma=off host_textures=off mixed_copy=off mixed_fill=off
            mixed_graph_copy=off vmm_in_capture=invalidates unregister_waits=on peer_access=off nvml_pids=other
            checkpoint=loses_reservations checkpoint_moves=visible)
list(TRANSFORM flipped PREPEND --set=)
add_test(NAME contract COMMAND gpuswap-emu --gpus 2 -- $<TARGET_FILE:gpuswap-contract>)
add_test(NAME contract_flipped COMMAND gpuswap-emu --gpus 2 ${flipped} -- $<TARGET_FILE:gpuswap-contract>)
set_tests_properties(contract contract_flipped PROPERTIES TIMEOUT 300)
