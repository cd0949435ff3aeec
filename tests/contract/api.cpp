#include "tests/contract/api.hpp"

#include <dlfcn.h>

#include <sstream>
#include <stdexcept>
#include <string>

namespace contract {
namespace {

void* load(const char* name) {
  void* library = dlopen(name, RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return library;
}

void* library_of(std::string_view symbol) {
  if (symbol.starts_with("nvml")) {
    static void* const nvml = load("libnvidia-ml.so.1");
    return nvml;
  }
  static void* const driver = load("libcuda.so.1");
  return driver;
}

}  // namespace

bool is_exported(const char* symbol) { return dlsym(library_of(symbol), symbol) != nullptr; }

void* exported(const char* symbol) {
  void* function = dlsym(library_of(symbol), symbol);
  if (function == nullptr) throw std::runtime_error(std::string(symbol) + " is not exported");
  return function;
}

std::string name_of(CUresult result) {
  std::ostringstream name;
  name << result;
  return name.str();
}

void must_succeed(CUresult result, const char* call) {
  if (result != CUDA_SUCCESS) throw std::runtime_error(call + (" returned " + name_of(result)));
}

void must_succeed(nvmlReturn_t result, const char* call) {
  if (result != NVML_SUCCESS) throw std::runtime_error(call + (" returned " + std::to_string(result)));
}

}  // namespace contract

std::ostream& operator<<(std::ostream& out, CUresult result) {
  const char* name = nullptr;
  if (API(cuGetErrorName)(result, &name) == CUDA_SUCCESS) return out << name;
  return out << static_cast<int>(result);
}
