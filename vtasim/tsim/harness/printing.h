// Included ahead of everything in a build of edited RTL, so that its $display goes to standard
// error. Standard output may be a command's JSON.
#pragma once

#include <cstdio>

#define VL_PRINTF(...) std::fprintf(stderr, __VA_ARGS__)
