# lib/emulator/lib<name>.so.1, which exports what the file `exports` lists. It binds its own symbols as a real
# driver does, needs no C++ runtime from its host, and is never unloaded, since its threads run on.
function(add_emulated_library target name exports)
  cmake_path(ABSOLUTE_PATH exports)
  add_library(${target} SHARED ${ARGN})
  target_link_libraries(${target} PRIVATE emu_machine nvidia_headers)
  target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc
                      LINKER:-Bsymbolic,--version-script=${exports},-z,defs,-z,nodelete)
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${name} SOVERSION 1 LINK_DEPENDS ${exports}
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/emulator)
endfunction()

add_subdirectory(machine)
add_subdirectory(ptx)
add_subdirectory(driver)
add_subdirectory(host)
add_subdirectory(nvml)
add_subdirectory(amd)
add_subdirectory(launcher)
add_subdirectory(cudart)
add_subdirectory(selftest)
