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

static void unregister_images(void) { __tgt_unregister_lib(&descriptor); }

/* Early, so that the user's constructors can run target regions. */
__attribute__((constructor(101))) static void register_images(void) {
    __tgt_register_lib(&descriptor);
    atexit(unregister_images);
}
