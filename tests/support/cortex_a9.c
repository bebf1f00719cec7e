// Runs the converts on structs and arrays that cortex_a9.py lays out in this process's memory.
// All numbers on the wire are words. Any page that holds no array faults.
#define _DEFAULT_SOURCE
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "converts.h"

enum { QUANTISE, DEQUANTISE, SPLIT, JOIN, TO_ROWS, FROM_ROWS, MOMENTS, WORK };
enum { ARENA = 1 << 28, PAGE = 4096, MOST_ARRAYS = 32, ARGUMENTS = 6 };

typedef struct {
  char* start;
  size_t bytes;
} Array;

static void get(void* to, size_t bytes) {
  if (fread(to, 1, bytes, stdin) != bytes) exit(0);
}

static void allow(Array array, int access) {
  const size_t lead = (uintptr_t)array.start % PAGE;
  if (mprotect(array.start - lead, lead + array.bytes, access)) abort();
}

static size_t work_bytes(size_t convert, const void* how) {
  if (convert == QUANTISE) return vta_quantise_work(how);
  if (convert == DEQUANTISE) return vta_dequantise_work(how);
  if (convert == TO_ROWS) return vta_to_rows_work(how);
  if (convert == FROM_ROWS) return vta_from_rows_work(how);
  return convert == SPLIT ? vta_split_work(how) : vta_join_work(how);
}

// A result that is one number comes as `highest`.
static VtaTally call(size_t function, void** a) {
  const VtaConverts* build = vta_converts(0);
  VtaTally result = {0, 0, 0, 0};
  if (function == QUANTISE) result = build->quantise(a[0], a[1], a[2], a[3]);
  if (function == DEQUANTISE) result = build->dequantise(a[0], a[1], a[2], a[3]);
  if (function == SPLIT) result.highest = build->split((size_t)a[0], a[1], a[2], a[3], a[4], a[5]);
  if (function == JOIN) build->join(a[0], a[1], a[2], a[3], a[4], a[5]);
  if (function == TO_ROWS) result = build->to_rows(a[0], a[1], a[2], a[3]);
  if (function == FROM_ROWS) result = build->from_rows(a[0], a[1], a[2], a[3]);
  if (function == MOMENTS) vta_moments(a[0], (size_t)a[1], a[2]);
  if (function == WORK) result.highest = work_bytes((size_t)a[0], a[1]);
  return result;
}

int main(void) {
  const void* arena = mmap(NULL, ARENA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  fwrite(&arena, sizeof arena, 1, stdout);
  while (!fflush(stdout)) {
    struct {
      size_t function, count;
      void* arguments[ARGUMENTS];
    } request;
    Array arrays[MOST_ARRAYS];
    get(&request, sizeof request);
    get(arrays, request.count * sizeof *arrays);
    for (size_t at = 0; at < request.count; at++) {
      allow(arrays[at], PROT_READ | PROT_WRITE);
      get(arrays[at].start, arrays[at].bytes);
    }
    const VtaTally result = call(request.function, request.arguments);
    fwrite(&result, sizeof result, 1, stdout);
    for (size_t at = 0; at < request.count; at++) {
      fwrite(arrays[at].start, 1, arrays[at].bytes, stdout);
      allow(arrays[at], PROT_NONE);
    }
  }
}
