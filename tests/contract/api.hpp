// Calls into whichever driver and NVML the loader finds, by the names and types of their headers.
#pragma once

#include <cuda.h>
#include <nvml.h>

#include <ostream>
#include <string>

namespace contract {

// The exported function `symbol` of libcuda.so.1 or libnvidia-ml.so.1. Throws if there is none.
[[nodiscard]] void* exported(const char* symbol);
[[nodiscard]] bool is_exported(const char* symbol);

[[nodiscard]] std::string name_of(CUresult result);

// These throw, and so fail the test, unless the call succeeded.
void must_succeed(CUresult result, const char* call);
void must_succeed(nvmlReturn_t result, const char* call);

}  // namespace contract

// Prints the name of the code.
std::ostream& operator<<(std::ostream& out, CUresult result);

// The headers rename functions with macros, so a name is expanded before it is quoted.
#define CONTRACT_QUOTE(text) #text
#define API(function) reinterpret_cast<decltype(&(function))>(::contract::exported(CONTRACT_QUOTE(function)))
#define MUST(function, ...) ::contract::must_succeed(API(function)(__VA_ARGS__), #function)
