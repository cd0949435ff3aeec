// Finding the driver: which function a name, a version and a flag lead to.
#include <sys/wait.h>
#include <unistd.h>

#include "tests/contract/gpu.hpp"
#include "tests/contract/question.hpp"

namespace contract {
namespace {

using OldGetProcAddress = CUresult (*)(const char*, void**, int, cuuint64_t);

struct Found {
  void* function = nullptr;
  CUdriverProcAddressQueryResult status = CU_GET_PROC_ADDRESS_SUCCESS;
};

Found look_up(const char* name, int version, cuuint64_t flags = CU_GET_PROC_ADDRESS_DEFAULT) {
  Found found;
  API(cuGetProcAddress)(name, &found.function, version, flags, &found.status);
  return found;
}

TEST(Lookup, WorksBeforeInitialisation) {
  in_child([] {
    int count = 0;
    EXPECT_EQ(API(cuDeviceGetCount)(&count), CUDA_ERROR_NOT_INITIALIZED);
    const auto init = reinterpret_cast<decltype(&cuInit)>(look_up("cuInit", 2000).function);
    ASSERT_NE(init, nullptr);
    EXPECT_EQ(init(0), CUDA_SUCCESS);
    EXPECT_EQ(API(cuDeviceGetCount)(&count), CUDA_SUCCESS);
  });
}

TEST(Lookup, EmptyAndUnknownNamesAreNotFound) {
  for (const char* name : {"", "cuNoSuchFunction", "cuMemAlloc_v2"}) {
    const Found found = look_up(name, 12000);
    EXPECT_EQ(found.function, nullptr) << name;
    EXPECT_EQ(found.status, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND) << name;
  }
}

TEST(Lookup, AVersionFromBeforeTheFunctionIsNotSufficient) {
  const Found found = look_up("cuMemCreate", 10000);
  EXPECT_EQ(found.function, nullptr);
  EXPECT_EQ(found.status, CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT);
}

TEST(Lookup, AVersionFromAfterTheDriverIsRefused) {
  void* function = nullptr;
  EXPECT_EQ(API(cuGetProcAddress)("cuInit", &function, driver_version() + 1000, 0, nullptr),
            CUDA_ERROR_INVALID_VALUE);
}

TEST(Lookup, TheVersionChoosesTheSignature) {
  EXPECT_NE(look_up("cuMemAlloc", 2000).function, look_up("cuMemAlloc", 3020).function);
  EXPECT_EQ(look_up("cuMemAlloc", 12000).function, look_up("cuMemAlloc", 3020).function);
  if (driver_version() < 13000) return;
  CUcontext context = use_gpu();
  MUST(cuCtxSetCurrent, nullptr);
  EXPECT_EQ(reinterpret_cast<CUresult (*)()>(look_up("cuCtxSynchronize", 2000).function)(),
            CUDA_ERROR_INVALID_CONTEXT);
  EXPECT_EQ(reinterpret_cast<CUresult (*)(CUcontext)>(look_up("cuCtxSynchronize", 13000).function)(context),
            CUDA_SUCCESS);
}

TEST(Lookup, TheFlagChoosesWhatANullStreamMeans) {
  use_gpu();
  const auto id_of = [](cuuint64_t flags, CUstream stream) {
    unsigned long long id = 0;
    const auto get =
        reinterpret_cast<decltype(&cuStreamGetId)>(look_up("cuStreamGetId", 12000, flags).function);
    must_succeed(get(stream, &id), "cuStreamGetId");
    return id;
  };
  EXPECT_NE(id_of(0, CU_STREAM_LEGACY), id_of(0, CU_STREAM_PER_THREAD));
  EXPECT_EQ(id_of(CU_GET_PROC_ADDRESS_DEFAULT, nullptr), id_of(0, CU_STREAM_LEGACY));
  EXPECT_EQ(id_of(CU_GET_PROC_ADDRESS_LEGACY_STREAM, nullptr), id_of(0, CU_STREAM_LEGACY));
  EXPECT_EQ(id_of(CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, nullptr), id_of(0, CU_STREAM_PER_THREAD));
}

TEST(Lookup, TheFlagFallsBackToTheOnlyVariant) {
  const Found found = look_up("cuMemAlloc", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
  EXPECT_NE(found.function, nullptr);
  EXPECT_EQ(found.function, look_up("cuMemAlloc", 12000).function);
}

TEST(Lookup, BothFormsAreExportedAndFoundThroughItself) {
  void* const expected = look_up("cuMemCreate", 11030).function;
  ASSERT_NE(expected, nullptr);
  for (void* old_form : {exported("cuGetProcAddress"), look_up("cuGetProcAddress", 11030).function}) {
    void* function = nullptr;
    EXPECT_EQ(reinterpret_cast<OldGetProcAddress>(old_form)("cuMemCreate", &function, 11030, 0),
              CUDA_SUCCESS);
    EXPECT_EQ(function, expected);
  }
  Found found = {.status = CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND};
  const auto new_form =
      reinterpret_cast<decltype(&cuGetProcAddress)>(look_up("cuGetProcAddress", 12000).function);
  EXPECT_EQ(new_form("cuMemCreate", &found.function, 11030, 0, &found.status), CUDA_SUCCESS);
  EXPECT_EQ(found.function, expected);
  EXPECT_EQ(found.status, CU_GET_PROC_ADDRESS_SUCCESS);
}

// The exported symbol that a lookup leads to, as the suffix that it adds to `name`.
std::string suffix_found(const std::string& name, int version, cuuint64_t flags) {
  const void* function = look_up(name.c_str(), version, flags).function;
  if (function == nullptr) return "none";
  for (const std::string revision : {"", "_v2", "_v3", "_v4"}) {
    for (const char* stream : {"", "_ptds", "_ptsz"}) {
      const std::string suffix = revision + stream;
      const std::string symbol = name + suffix;
      if (!is_exported(symbol.c_str()) || exported(symbol.c_str()) != function) continue;
      return suffix.empty() ? "bare" : suffix;
    }
  }
  return "unexported";
}

// The shim chooses its hooks by the versions in cudaTypedefs.h, and the driver may draw the lines elsewhere.
TEST(Question, WhichSymbolEachVersionLeadsTo) {
  ask([] {
    Findings findings;
    for (const char* name : {"cuMemAlloc", "cuMemcpyHtoD", "cuMemcpyAsync", "cuMemcpyBatchAsync",
                             "cuLaunchKernel", "cuStreamBeginCapture", "cuStreamSynchronize",
                             "cuGraphInstantiate", "cuCtxCreate", "cuCtxSynchronize", "cuIpcOpenMemHandle"}) {
      std::string changes;
      std::string previous = "none/none";
      for (const int version : {2000, 3020, 4000, 7000, 10000, 10010, 11000, 11040, 12000, 12080, 13000}) {
        const std::string found = suffix_found(name, version, CU_GET_PROC_ADDRESS_LEGACY_STREAM) + "/" +
                                  suffix_found(name, version, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
        if (found == previous) continue;
        changes += (changes.empty() ? "" : ", ") + found + " from " + std::to_string(version);
        previous = found;
      }
      findings.add(name, changes);
    }
    return "legacy/per-thread stream. " + findings.text();
  });
}

TEST(Lookup, AForkedChildCannotUseCuda) {
  use_gpu();
  const auto init = API(cuInit);
  const auto allocate_memory = API(cuMemAlloc);
  const pid_t child = fork();
  if (child == 0) {
    CUdeviceptr address = 0;
    _exit(init(0) != CUDA_SUCCESS && allocate_memory(&address, 1) != CUDA_SUCCESS ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace contract
