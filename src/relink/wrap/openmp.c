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
/* The section also has entries of other languages, on which libomptarget crashes. They are all
 * long. */
static char *copy_entries(char *to, const char *from, const char *end) {
    enum { OPENMP = 1 };
    struct entry {
        __UINT64_TYPE__ reserved;
        __UINT16_TYPE__ version, kind;
        __UINT32_TYPE__ flags;
        void *address, *name;
        __UINT64_TYPE__ size, data;
        void *second_address;
    } *copy = (struct entry *)to;
    for (const struct entry *entry = (const void *)from; (const char *)entry < end; ++entry)
        if (entry->kind == OPENMP)
            *copy++ = *entry;
    return (char *)copy;
}
#else
static char *copy_entries(char *to, const char *from, const char *end) {
    return (char *)__builtin_memcpy(to, from, end - from) + (end - from);
}
#endif

/* libomptarget tells libraries apart by where their entries start. An empty section starts where
 * the next one does, and then takes that one's images. So it gets a copy, whose address no section
 * has, whichever of the two is empty. */
static void move_entries(void) {
    const char *start = descriptor.entries_start, *end = descriptor.entries_end;
    char *copy = __builtin_malloc(end - start + 1);
    if (!copy)
        __builtin_abort();
    descriptor.entries_start = copy, descriptor.entries_end = copy_entries(copy, start, end);
    for (int image = 0; image < descriptor.image_count; ++image)
        images[image].entries_start = copy, images[image].entries_end = descriptor.entries_end;
}

static void unregister_images(void) { __tgt_unregister_lib(&descriptor); }

/* Before the first priority that users have, so that all their constructors can run target
 * regions. */
__attribute__((constructor(100))) static void register_images(void) {
#ifdef FATSAW_KEEP_LIBOMP
    /* libomptarget needs libomp but does not say so. Without a reference, --as-needed would drop
     * it. */
    int __kmpc_global_thread_num(void *);
    __asm__ volatile("" : : "r"(__kmpc_global_thread_num));
#endif
    move_entries();
    __tgt_register_lib(&descriptor);
    atexit(unregister_images);
}
