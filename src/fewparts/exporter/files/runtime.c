/* The public C interface: validate the arguments, select the variant of the compiled code that
 * suits this processor, and call it with the packed model. */
#include "fewparts.h"
#include "model.h"

/* These equal the values in the Python package. */
enum { CACHE_LINE_BYTES = 64, MAX_SIDE_PIXELS = 1000000, MAX_PIXEL_COUNT = 150000000 };

alignas(CACHE_LINE_BYTES) static const unsigned char packed_model[] = {
#embed "model.bin"
};
static const char *const class_names[] = {CLASS_NAMES};

/* The functions of c_abi.py, in numba's calling convention: they return a status, and the first
 * two arguments receive the result and any exception. The only exception is a full workspace. */
typedef int32_t RunInference(int64_t *result, void **exception, const void *model,
                             const uint8_t *pixels, int64_t height, int64_t width,
                             int64_t row_stride, int64_t pixel_format, int64_t scale_mode,
                             double min_confidence, uint8_t *workspace, int64_t workspace_bytes);
typedef int32_t ComputeWorkspaceSize(int64_t *result, void **exception, const void *model,
                                     int64_t height, int64_t width, uint8_t *scratch);
typedef struct {
    const char *name;
    RunInference *run_inference;
    ComputeWorkspaceSize *compute_workspace_size;
} Variant;

#define DECLARE_VARIANT(symbol, name)                                                              \
    [[gnu::visibility("hidden")]] RunInference fewparts_##symbol##_run_inference;                  \
    [[gnu::visibility("hidden")]] ComputeWorkspaceSize fewparts_##symbol##_compute_workspace_size; \
    static const Variant symbol = {name, fewparts_##symbol##_run_inference,                        \
                                   fewparts_##symbol##_compute_workspace_size}

#if defined __x86_64__
#include <cpuid.h>
DECLARE_VARIANT(vnni, "AVX-512 VNNI");
DECLARE_VARIANT(avx2, "AVX2");
DECLARE_VARIANT(sse4, "SSE4");

static bool has_all_bits(unsigned bits, unsigned required) { return (bits & required) == required; }

/* Return the fastest variant that this processor supports, or null if there is none. */
static const Variant *detect_variant(void) {
    enum { YMM_STATE = 0x06, ZMM_STATE = 0xe6 }; /* In XCR0: the registers that the OS saves. */
    unsigned eax, ebx, ecx, edx, basic_features, extended_features;
    __cpuid(1, eax, ebx, basic_features, edx);
    __cpuid(0x80000001, eax, ebx, extended_features, edx);
    if (!has_all_bits(basic_features, bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT))
        return nullptr;
    unsigned xcr0 = 0;
    if (has_all_bits(basic_features, bit_OSXSAVE))
        __asm__("xgetbv" : "=a"(xcr0), "=d"(edx) : "c"(0));
    bool has_avx2 = __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) &&
                    has_all_bits(xcr0, YMM_STATE) &&
                    has_all_bits(ebx, bit_AVX2 | bit_BMI | bit_BMI2) &&
                    has_all_bits(extended_features, bit_LZCNT) &&
                    has_all_bits(basic_features, bit_FMA | bit_MOVBE | bit_F16C);
    if (!has_avx2) return &sse4;
    unsigned avx512_bits = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    bool has_vnni = has_all_bits(xcr0, ZMM_STATE) && has_all_bits(ebx, avx512_bits) &&
                    has_all_bits(ecx, bit_AVX512VNNI);
    return has_vnni ? &vnni : &avx2;
}
#elif defined __aarch64__
DECLARE_VARIANT(dotprod, "ARM dot product");
DECLARE_VARIANT(neon, "NEON");

unsigned long getauxval(unsigned long);

static const Variant *detect_variant(void) {
    enum { AT_HWCAP = 16, HWCAP_ASIMDDP = 1 << 20 }; /* From the Linux headers. */
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? &dotprod : &neon;
}
#else
DECLARE_VARIANT(simd, "wasm SIMD");

static const Variant *detect_variant(void) { return &simd; }
#endif

/* Cache the result of detect_variant, because CPUID is slow in a virtual machine. */
static const Variant *get_variant(void) {
    static const Variant *cached_variant;
    if (!__atomic_load_n(&cached_variant, __ATOMIC_RELAXED))
        __atomic_store_n(&cached_variant, detect_variant(), __ATOMIC_RELAXED);
    return __atomic_load_n(&cached_variant, __ATOMIC_RELAXED);
}

static bool is_valid_image_size(int width, int height) {
    return width > 0 && height > 0 && width <= MAX_SIDE_PIXELS && height <= MAX_SIDE_PIXELS &&
           (int64_t)width * height <= MAX_PIXEL_COUNT;
}

/* Vector loads cover the padding of rows and arrays, whose lanes are then discarded or given the
 * weight 0, so no result depends on the workspace's initial bytes. Valgrind's Memcheck cannot see
 * that a product with 0 is defined, and clearing megabytes in each call would slow it down. This is
 * the client request VALGRIND_MAKE_MEM_DEFINED_IF_ADDRESSABLE, which a processor runs as a no-op.
 * Accesses out of bounds are still reported. */
static void mark_workspace_defined([[maybe_unused]] void *workspace, [[maybe_unused]] size_t size) {
#ifndef __wasm__
    enum { MAKE_MEM_DEFINED_IF_ADDRESSABLE = ('M' << 24 | 'C' << 16) + 11 };
    volatile uint64_t request[6] = {MAKE_MEM_DEFINED_IF_ADDRESSABLE, (uintptr_t)workspace, size};
#endif
#if defined __x86_64__
    __asm__ volatile("rolq $3, %%rdi; rolq $13, %%rdi; rolq $61, %%rdi; rolq $51, %%rdi;"
                     "xchgq %%rbx, %%rbx"
                     :
                     : "a"(request)
                     : "rdx", "cc", "memory");
#elif defined __aarch64__
    __asm__ volatile("mov x4, %0; ror x12, x12, #3; ror x12, x12, #13; ror x12, x12, #51;"
                     "ror x12, x12, #61; orr x10, x10, x10"
                     :
                     : "r"(request)
                     : "x3", "x4", "cc", "memory");
#endif
}

size_t fewparts_workspace_size(int width, int height) {
    alignas(CACHE_LINE_BYTES) uint8_t scratch[1024];
    int64_t size;
    void *exception;
    if (!is_valid_image_size(width, height) || !get_variant()) return 0;
    get_variant()->compute_workspace_size(&size, &exception, packed_model, height, width, scratch);
    return (uint64_t)size > SIZE_MAX ? 0 : (size_t)size;
}

int fewparts_run(const uint8_t *pixels, int width, int height, size_t stride,
                 fewparts_format format, fewparts_scale scale, double min_confidence,
                 void *workspace, size_t workspace_size, const fewparts_box **boxes) {
    if (!pixels || !workspace || !boxes || !is_valid_image_size(width, height) ||
        (unsigned)format > FEWPARTS_BGR || (unsigned)scale > FEWPARTS_NATIVE ||
        stride < (size_t)width * (format == FEWPARTS_GREY ? 1 : 3) ||
        stride > PTRDIFF_MAX / (size_t)height || workspace_size > PTRDIFF_MAX ||
        !(min_confidence >= 0 && min_confidence <= 1))
        return FEWPARTS_BAD_ARGUMENT;
    if (NEEDS_SINGLE_CHANNEL && format != FEWPARTS_GREY) return FEWPARTS_NEEDS_SINGLE_CHANNEL;
    if (!get_variant()) return FEWPARTS_OLD_PROCESSOR;
    if (workspace_size < 2 * CACHE_LINE_BYTES) return FEWPARTS_SMALL_WORKSPACE;
    mark_workspace_defined(workspace, workspace_size);
    size_t alignment_bytes = -(uintptr_t)workspace % CACHE_LINE_BYTES;
    uint8_t *memory = (uint8_t *)workspace + alignment_bytes;
    int64_t count;
    void *exception;
    if (get_variant()->run_inference(&count, &exception, packed_model, pixels, height, width,
                                     stride, format, scale, min_confidence, memory,
                                     workspace_size - alignment_bytes))
        return FEWPARTS_SMALL_WORKSPACE;
    *boxes = (const fewparts_box *)(memory + CACHE_LINE_BYTES);
    return (int)count;
}

int fewparts_detects(void) { return IS_DETECTOR; }

int fewparts_needs_single_channel(void) { return NEEDS_SINGLE_CHANNEL; }

double fewparts_threshold(void) { return THRESHOLD; }

int fewparts_class_count(void) { return sizeof class_names / sizeof *class_names; }

const char *fewparts_class_name(int class_id) {
    return class_id >= 0 && class_id < fewparts_class_count() ? class_names[class_id] : "";
}

const char *fewparts_instruction_set(void) { return get_variant() ? get_variant()->name : ""; }

const char *fewparts_error(int code) {
    switch (code) {
    case FEWPARTS_BAD_ARGUMENT:
        return "invalid argument; the image must have from 1 pixel to 150 million pixels, stride "
               "must be at least the size of a row, and min_confidence must be in [0, 1]";
    case FEWPARTS_SMALL_WORKSPACE:
        return "the workspace is too small for this image; retry with twice the workspace_size";
    case FEWPARTS_OLD_PROCESSOR:
        return "this processor does not support SSE4.2; use a newer processor";
    case FEWPARTS_NEEDS_SINGLE_CHANNEL:
        return "the model was trained on one channel; pass that channel as a gray image";
    default:
        return "";
    }
}
