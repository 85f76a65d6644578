// The emulated address space, and the checks that g++'s sanitisers call before each access. Part of runtime.cpp.
//
//     | stacks, arguments | shared memory | heap |   then, for each of those bytes, one that says if it is usable
#pragma once

#include <string.h>
#include <sys/mman.h>

#include "runtime.h"

namespace emulator {
namespace {

constexpr int MAX_THREADS = 1024;
constexpr size_t STACK_BYTES = (64 << 10) + 192;  // No power of two, or all the tops would share a few cache sets.
constexpr size_t ARGUMENTS = MAX_THREADS * STACK_BYTES;
constexpr size_t SHARED = ARGUMENTS + 4096;
constexpr size_t HEAP = SHARED + (16 << 20);
constexpr size_t SPACE = size_t(64) << 30;
constexpr size_t SHARED_MARGIN = 32 << 10;
constexpr size_t STATIC_SHARED_LIMIT = 48 << 10;
constexpr int MAX_VARIABLES = 256;
constexpr unsigned POISON = 0x7ff7a5a5;  // NaN as a float and as a double, and absurd as an index

struct SharedVariable {
    const char* name;
    char* address;
    size_t size;
};

char* space;
const Kernel* kernel;
Launch* launch;
SharedVariable variables[MAX_VARIABLES];  // The first is the dynamic memory.
int variable_count;
size_t static_bytes;

void poison(char* address, size_t size) {
    size_t done = 0;
    for (; done + 4 <= size; done += 4) memcpy(address + done, &POISON, 4);
    memcpy(address + done, &POISON, size - done);
}

void mark(char* address, size_t size, bool usable) { memset(address + SPACE, usable, size); }

void* add_variable(const char* name, char* address, size_t size) {
    variables[variable_count++] = {name, address, size};
    mark(address, size, true);
    poison(address, size);
    return address;
}

void open_shared() {
    variable_count = static_bytes = 0;
    add_variable("dynamic shared memory", dynamic_shared, launch->dynamic_bytes);
}

void poison_shared() {
    for (int i = 0; i < variable_count; ++i) poison(variables[i].address, variables[i].size);
}

void close_shared() {
    for (int i = 0; i < variable_count; ++i) mark(variables[i].address, variables[i].size, false);
}

void blame(void* return_address) {
    launch->fault_instruction = static_cast<char*>(return_address) - 1 - kernel->image_begin;
}

__attribute__((noinline)) void check_elsewhere(char* address, size_t size, bool write, void* return_address) {
    if (address >= kernel->image_begin && address + size <= kernel->image_end) return;
    blame(return_address);
    const char* access = write ? "write" : "read";
    for (int i = 0; i < variable_count; ++i) {
        const SharedVariable& variable = variables[i];
        if (size_t(address - variable.address) + SHARED_MARGIN / 2 < variable.size + SHARED_MARGIN)
            fault("out-of-bounds %s of %zu bytes at byte %td of `%s`, which has %zu", access, size,
                  address - variable.address, variable.name, variable.size);
    }
    launch->fault_address = reinterpret_cast<size_t>(address);
    fault("out-of-bounds %s of %zu bytes at%s", access, size, address ? "" : " a null pointer");
}

__attribute__((always_inline)) inline void check(char* address, size_t size, bool write) {
    size_t offset = reinterpret_cast<size_t>(address) - reinterpret_cast<size_t>(space);
    if (offset < SHARED || (offset < SPACE - size && address[SPACE] && address[SPACE + size - 1])) return;
    check_elsewhere(address, size, write, __builtin_return_address(0));
}

}  // namespace

void* allocate_shared(const char* name, size_t size, size_t alignment) {
    static_bytes += size;
    if (static_bytes > STATIC_SHARED_LIMIT || static_bytes + launch->dynamic_bytes > launch->shared_limit)
        fault("launch limit: %zu bytes of static and %zu of dynamic shared memory", static_bytes,
              launch->dynamic_bytes);
    if (variable_count == MAX_VARIABLES) fault("too many shared variables for the emulator");
    const SharedVariable& last = variables[variable_count - 1];
    size_t page = (last.address + last.size + SHARED_MARGIN - space + 4095) / 4096 * 4096;
    // Aligned as declared and no better, so that a missing __align__ shows.
    return add_variable(name, space + page + alignment, size);
}

extern "C" {

int start() {
    void* mapped = mmap(nullptr, 2 * SPACE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapped == MAP_FAILED) return false;
    space = static_cast<char*>(mapped);
    dynamic_shared = space + SHARED + SHARED_MARGIN;
    return true;
}

char* heap_begin() { return space + HEAP; }
char* heap_end() { return space + SPACE; }

void allocate(char* address, size_t size) {
    mark(address, size, true);
    poison(address, size);
}

void release(char* address, size_t size) {
    if (size < (4 << 20)) return mark(address, size, false);
    // Large buffers go back to the system, and read as zero afterwards.
    madvise(address, size, MADV_DONTNEED);
    madvise(address + SPACE, size, MADV_DONTNEED);
}

#define CHECK_ACCESSES(size)                                               \
    void __asan_load##size(char* address) { check(address, size, false); } \
    void __asan_store##size(char* address) { check(address, size, true); }
CHECK_ACCESSES(1) CHECK_ACCESSES(2) CHECK_ACCESSES(4) CHECK_ACCESSES(8) CHECK_ACCESSES(16)
void __asan_loadN(char* address, size_t size) { check(address, size, false); }
void __asan_storeN(char* address, size_t size) { check(address, size, true); }
void __asan_handle_no_return() {}
void __asan_before_dynamic_init(const char*) {}
void __asan_after_dynamic_init() {}

#define REPORT(handler, message)                  \
    void __ubsan_handle_##handler##_abort() {     \
        blame(__builtin_return_address(0));       \
        fault(message);                           \
    }
REPORT(type_mismatch_v1, "misaligned access")
REPORT(out_of_bounds, "out-of-bounds index into an array")
REPORT(divrem_overflow, "integer division by zero")
REPORT(shift_out_of_bounds, "shift by a count that is negative or too large")

}  // extern "C"
}  // namespace emulator
