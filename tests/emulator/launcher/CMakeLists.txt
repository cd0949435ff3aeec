find_package(CLI11 REQUIRED)

add_executable(gpuswap-emu main.cpp)
target_link_libraries(gpuswap-emu PRIVATE emu_machine CLI11::CLI11)
target_link_options(gpuswap-emu PRIVATE -static-libstdc++ -static-libgcc)
add_dependencies(gpuswap-emu emu_amd_smi emu_cuda emu_hip emu_host emu_nvml)
