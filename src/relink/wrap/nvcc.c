/* Registers the device-linked image of FATSAW_MODULES nvcc compilations with the CUDA runtime.
 *
 * The constructor of each compilation calls fatsaw_register. The runtime is told only after the
 * last call, because it takes the relocatable fatbins of all of them at once: on a GPU for which
 * there is no image, it links their PTX instead. */

#define HIDDEN __attribute__((visibility("hidden")))

struct wrapper {
    unsigned magic, version;
    const void *fat_binary, *relocatable_fat_binaries;
};

typedef void register_symbols(void **handle);

extern HIDDEN const char fatsaw_fat_binary[];
int atexit(void (*)(void));
void **__cudaRegisterFatBinary(void *wrapper);
void __cudaRegisterFatBinaryEnd(void **handle);
void __cudaUnregisterFatBinary(void **handle);

/* Ends with a null pointer. */
static const void *relocatable[FATSAW_MODULES + 1];
static register_symbols *waiting[FATSAW_MODULES];
static int arrived;
static void **handle;

__attribute__((section(".nvFatBinSegment"), aligned(8))) static struct wrapper linked = {
    0x466243b1, 2, fatsaw_fat_binary, relocatable};

static void unregister_fat_binary(void) { __cudaUnregisterFatBinary(handle); }

HIDDEN void fatsaw_register(register_symbols *symbols, const struct wrapper *own) {
    relocatable[arrived] = own->fat_binary;
    waiting[arrived] = symbols;
    if (++arrived < FATSAW_MODULES)
        return;
    handle = __cudaRegisterFatBinary(&linked);
    atexit(unregister_fat_binary);
    for (int module = 0; module < FATSAW_MODULES; ++module)
        waiting[module](handle);
    __cudaRegisterFatBinaryEnd(handle);
}
