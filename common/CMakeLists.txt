find_package(nlohmann_json 3.11 REQUIRED)

add_library(gpuswap_common STATIC
  base/extent.cpp
  base/machine_speeds.cpp
  base/store_pages.cpp
  buffer.cpp
  callers.cpp
  checksum.cpp
  connection.cpp
  csv.cpp
  envelope.cpp
  fd.cpp
  files.cpp
  fingerprint.cpp
  launch_settings.cpp
  locate.cpp
  log.cpp
  messages.cpp
  numbers.cpp
  sheet.cpp
  text.cpp
  units.cpp
  uuid.cpp
  version.cpp
  wall_time.cpp
  wire.cpp)
target_link_libraries(gpuswap_common PRIVATE nlohmann_json::nlohmann_json)
# spdlog and fmt stay header-only, so that the shim needs nothing but the C library.
set_source_files_properties(log.cpp PROPERTIES COMPILE_DEFINITIONS "SPDLOG_FMT_EXTERNAL;FMT_HEADER_ONLY")
compile_in_batches(gpuswap_common)
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS GPUSWAP_VERSION="${PROJECT_VERSION}")
set_source_files_properties(base/machine_speeds.cpp checksum.cpp log.cpp numbers.cpp wire.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

add_library(gpuswap_toml STATIC toml.cpp toml_keys.cpp)
target_link_libraries(gpuswap_toml PUBLIC gpuswap_common)
