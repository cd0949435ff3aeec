// The dynamic loader's own dlsym and dlvsym, which cannot be asked for by name since we define both.
#pragma once

namespace gpuswap::shim {

using Dlsym = void* (*)(void*, const char*);
using Dlvsym = void* (*)(void*, const char*, const char*);

// What the program would have called without us: a later preload's, or else the C library's.
Dlsym next_dlsym();
Dlvsym next_dlvsym();

// The C library's, past every other preload. RTLD_NEXT means after the shim.
void* libc_dlsym(void* handle, const char* symbol);

// What RTLD_NEXT finds, unless that is the hook of another copy of the shim.
void* next_definition(const char* symbol);

}  // namespace gpuswap::shim
