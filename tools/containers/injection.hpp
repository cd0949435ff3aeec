// What puts an unmodified container under gpuswap, and how the Container Device Interface says it.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace gpuswap::containers {

constexpr const char* shim_inside = "/opt/gpuswap/lib/libgpuswap.so";

struct Injection {
  std::map<std::string, std::string> mounts;  // the host's path by the container's; all are read-only
  std::map<std::string, std::string> variables;
  std::vector<std::string> device_files;
};

// `preload_list` is a file that names shim_inside. It becomes /etc/ld.so.preload, and so nothing rests on the
// environment, which a login drops.
Injection inject(const std::string& socket_folder, const std::string& shim, const std::string& preload_list);

// `kind` is such as "gpuswap.io/tenant". The devices are by name.
std::string cdi_spec(const std::string& kind, const std::map<std::string, Injection>& devices);

}  // namespace gpuswap::containers
