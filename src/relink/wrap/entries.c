/* Registers one HIP or CUDA fat binary of the new offload driver, and its entries.
 *
 * fatsaw compiles this with FATSAW_HIP or FATSAW_CUDA, and with FATSAW_LONG_ENTRIES if the
 * entries have the long layout. It then adds the fat binary to the object, and gives the names that
 * start with fatsaw_ their final form. No header is included, so it compiles for any host. */

typedef __SIZE_TYPE__ size_t;
typedef __UINT16_TYPE__ uint16_t;
typedef __UINT32_TYPE__ uint32_t;
typedef __UINT64_TYPE__ uint64_t;

#define HIDDEN __attribute__((visibility("hidden")))

struct entry {
#ifdef FATSAW_LONG_ENTRIES
    uint64_t reserved;
    uint16_t version, kind;
    uint32_t flags;
    void *address;
    const char *name;
    uint64_t size, data;
    void *managed_pointer;
#else
    void *address;
    const char *name;
    size_t size;
    uint32_t flags, data;
#endif
};

extern HIDDEN struct entry __start_fatsaw_entries[], __stop_fatsaw_entries[];
extern HIDDEN const char fatsaw_fat_binary[];
int atexit(void (*)(void));

#ifdef FATSAW_HIP
#define RUNTIME(name) __hip##name
#define WRAPPER_SECTION ".hipFatBinSegment"
#define WRAPPER_MAGIC 0x48495046
/* LLVM 20 numbers HIP 3, and later versions 4. */
#define IS_OWN_KIND(kind) ((kind) == 3 || (kind) == 4)
#define MAY_BE_ABSENT
#else
#define RUNTIME(name) __cuda##name
#define WRAPPER_SECTION ".nvFatBinSegment"
#define WRAPPER_MAGIC 0x466243b1
#define IS_OWN_KIND(kind) ((kind) == 2)
/* CUDA 12 has no surface or texture references, and no functions to register them. */
#define MAY_BE_ABSENT __attribute__((weak))
#endif

void **RUNTIME(RegisterFatBinary)(void *wrapper);
void RUNTIME(RegisterFatBinaryEnd)(void **handle);
void RUNTIME(UnregisterFatBinary)(void **handle);
void RUNTIME(RegisterFunction)(void **handle, void *address, const char *, const char *name,
                               int thread_limit, void *, void *, void *, void *, void *);
void RUNTIME(RegisterVar)(void **handle, void *address, const char *, const char *name,
                          int is_extern, size_t size, int is_constant, int is_global);
void RUNTIME(RegisterManagedVar)(void **handle, void *pointer, void *initial_value,
                                 const char *name, size_t size, unsigned alignment);
MAY_BE_ABSENT void RUNTIME(RegisterSurface)(void **handle, void *address, const char *,
                                            const char *name, int type, int is_extern);
MAY_BE_ABSENT void RUNTIME(RegisterTexture)(void **handle, void *address, const char *,
                                            const char *name, int type, int is_normalized,
                                            int is_extern);

enum {
    VARIABLE, MANAGED, SURFACE, TEXTURE,
    TYPE_MASK = 7, EXTERN = 8, CONSTANT = 16, NORMALIZED = 32
};

__attribute__((section(WRAPPER_SECTION), aligned(8))) static struct {
    uint32_t magic, version;
    const void *fat_binary, *unused;
} wrapper = {WRAPPER_MAGIC, 1, fatsaw_fat_binary, 0};

static void **handle;

static void register_entry(const struct entry *entry) {
    void *address = entry->address;
    const char *name = entry->name;
    int is_extern = !!(entry->flags & EXTERN);
#ifdef FATSAW_LONG_ENTRIES
    /* All languages share the section. */
    if (!IS_OWN_KIND(entry->kind))
        return;
#endif
    if (entry->size == 0) {
        RUNTIME(RegisterFunction)(handle, address, name, name, -1, 0, 0, 0, 0, 0);
        return;
    }
    switch (entry->flags & TYPE_MASK) {
    case VARIABLE:
        RUNTIME(RegisterVar)(handle, address, name, name, is_extern, entry->size,
                             !!(entry->flags & CONSTANT), 0);
        break;
#if defined(FATSAW_LONG_ENTRIES) && defined(FATSAW_HIP)
    case MANAGED:
        RUNTIME(RegisterManagedVar)(handle, entry->managed_pointer, address, name, entry->size,
                                    entry->data);
        break;
#endif
    case SURFACE:
        RUNTIME(RegisterSurface)(handle, address, name, name, entry->data, is_extern);
        break;
    case TEXTURE:
        RUNTIME(RegisterTexture)(handle, address, name, name, entry->data,
                                 !!(entry->flags & NORMALIZED), is_extern);
        break;
    }
}

static void unregister_fat_binary(void) { RUNTIME(UnregisterFatBinary)(handle); }

/* Before the first priority that users have, so that all their constructors can launch kernels. */
__attribute__((constructor(100))) static void register_fat_binary(void) {
    handle = RUNTIME(RegisterFatBinary)(&wrapper);
    for (const struct entry *entry = __start_fatsaw_entries; entry < __stop_fatsaw_entries; ++entry)
        register_entry(entry);
#ifdef FATSAW_CUDA
    RUNTIME(RegisterFatBinaryEnd)(handle);
#endif
    atexit(unregister_fat_binary);
}
