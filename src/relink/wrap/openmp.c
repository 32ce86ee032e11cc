/* Registers one group's images and entries with libomptarget.
 *
 * FATSAW_IMAGES lists IMAGE(start, end) for each image, as offsets in the fat binary. */

#define HIDDEN __attribute__((visibility("hidden")))

extern HIDDEN char __start_fatsaw_entries[], __stop_fatsaw_entries[];
extern HIDDEN const char fatsaw_fat_binary[];
int atexit(void (*)(void));
void __tgt_register_lib(void *descriptor);
void __tgt_unregister_lib(void *descriptor);

#define ENTRIES __start_fatsaw_entries, __stop_fatsaw_entries
#define IMAGE(start, end) {fatsaw_fat_binary + start, fatsaw_fat_binary + end, ENTRIES},

static struct image {
    const char *start, *end;
    void *entries_start, *entries_end;
} images[] = {FATSAW_IMAGES};

static struct {
    int image_count;
    struct image *images;
    void *entries_start, *entries_end;
} descriptor = {sizeof images / sizeof *images, images, ENTRIES};

#ifdef FATSAW_SHARED_ENTRIES
/* The section also has entries of other languages, on which libomptarget crashes. It gets a copy without them. */
static void keep_own_entries(void) {
    enum { OPENMP = 1 };
    struct entry {
        __UINT64_TYPE__ reserved;
        __UINT16_TYPE__ version, kind;
        __UINT32_TYPE__ flags;
        void *address, *name;
        __UINT64_TYPE__ size, data;
        void *second_address;
    };
    struct entry *copy = __builtin_malloc(__stop_fatsaw_entries - __start_fatsaw_entries + 1), *end = copy;
    if (!copy)
        __builtin_abort();
    for (const struct entry *entry = descriptor.entries_start; (void *)entry < descriptor.entries_end; ++entry)
        if (entry->kind == OPENMP)
            *end++ = *entry;
    descriptor.entries_start = copy, descriptor.entries_end = end;
    for (int image = 0; image < descriptor.image_count; ++image)
        images[image].entries_start = copy, images[image].entries_end = end;
}
#endif

static void unregister_images(void) { __tgt_unregister_lib(&descriptor); }

/* Before the first priority that users have, so that all their constructors can run target regions. */
__attribute__((constructor(100))) static void register_images(void) {
#ifdef FATSAW_KEEP_LIBOMP
    /* libomptarget needs libomp but does not say so. Without a reference, --as-needed would drop it. */
    int __kmpc_global_thread_num(void *);
    __asm__ volatile("" : : "r"(__kmpc_global_thread_num));
#endif
#ifdef FATSAW_SHARED_ENTRIES
    keep_own_entries();
#endif
    __tgt_register_lib(&descriptor);
    atexit(unregister_images);
}
