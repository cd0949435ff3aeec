add_library(gpuswap_containers STATIC injection.cpp)
target_link_libraries(gpuswap_containers PUBLIC gpuswap_common)
configure_file(ld.so.preload ${PROJECT_BINARY_DIR}/share/gpuswap/ld.so.preload COPYONLY)
