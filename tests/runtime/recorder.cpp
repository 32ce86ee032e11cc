// A stand-in for the HIP and CUDA runtimes. It checks what a real runtime only notices on a GPU: that
// each registered or launched name is in its image, for every target. It runs no kernel, unless it was
// built with `build --execute`.
//
// Standard output gets one line per event, with images numbered in order of registration:
//
//   image IMAGE TARGET                  once per code object
//   holds IMAGE NAME TARGET             each writable variable in a code object, registered or not
//   function|variable|managed|surface|texture IMAGE NAME
//   launch IMAGE NAME
//
// The first fault goes to standard error, and the program exits with status 70.
// RECORDER_DUMP names a folder that gets each code object, as IMAGE-TARGET.co.
// RECORDER_ALLOW_UNDEFINED accepts undefined symbols in code objects, as some shipped libraries have them.
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <fstream>
#include <stdexcept>

#include "executor.h"

void fail(const std::string &fault) {
  std::fflush(stdout);
  std::fprintf(stderr, "recorder: %s\n", fault.c_str());
  std::_Exit(70);
}

namespace {

struct Wrapper {
  uint32_t magic, version;
  const char *data;
  // In version 2, which nvcc's device link makes: the fatbins that were linked, and then a null pointer.
  const char *const *relocatable;
};

struct Image {
  size_t number;
  const char *data;
  std::vector<CodeObject> objects;
  // CUDA loads an image only once it is told that all names are registered.
  bool is_complete;
};

struct Registration {
  const Image *image;
  std::string name;
};

struct Configuration {
  Dim3 grid, block;
  size_t lds;
  void *stream;
};

struct State {
  std::deque<Image> images;
  std::map<const void *, Registration> kernels, variables;
  std::vector<Configuration> configurations;
};

// Constructors register before this file's own statics exist, and unregister after they are gone.
State &state() {
  static State &instance = *new State;
  return instance;
}

Executor &executor() {
  static Executor &instance = linked_executor ? linked_executor() : *new Executor;
  return instance;
}

void record(const char *event, const Image &image, const std::string &detail) {
  std::printf("%s %zu %s\n", event, image.number, detail.c_str());
}

Image &image_of(const void *handle) {
  for (Image &image : state().images)
    if (&image == handle) return image;
  fail("a registration uses a handle that no fat binary has");
}

void require_symbol(const Image &image, const std::string &name, bool is_function, uint64_t size = 0) {
  for (const CodeObject &object : image.objects) {
    std::string where = " image " + std::to_string(image.number) + " for " + object.target;
    const Symbol *symbol = object.exported(name);
    if (!symbol || symbol->is_function != is_function) fail(name + " is not in" + where);
    if (size != 0 && symbol->size != size && symbol->size != Symbol::unknown_size) fail(name + " has another size in" + where);
  }
}

const Image &register_variable(const char *event, void *handle, const void *shadow, const char *name, size_t size) {
  const Image &image = image_of(handle);
  require_symbol(image, name, false, size);
  if (state().variables.try_emplace(shadow, Registration{&image, name}).first->second.image != &image)
    fail(std::string(name) + " is registered with two images");
  record(event, image, name);
  return image;
}

void describe(const Image &image, const CodeObject &object) {
  record("image", image, object.target);
  for (const auto &[name, symbol] : object.symbols)
    if (symbol.is_writable) record("holds", image, name + " " + object.target);
  if (const char *folder = std::getenv("RECORDER_DUMP")) {
    std::string path = folder + ("/" + std::to_string(image.number)) + "-" + object.target + ".co";
    if (!(std::ofstream(path, std::ios::binary) << object.bytes)) fail("cannot write " + path);
  }
}

Image &register_image(const char *data, std::vector<CodeObject> (*read)(const char *), bool is_complete) {
  auto &images = state().images;
  for (Image &image : images)
    if (image.data == data) return image;
  try {
    images.push_back({images.size(), data, read(data), is_complete});
    executor().load(images.back().objects);
  } catch (const std::exception &error) {
    fail("image " + std::to_string(images.size()) + ": " + error.what());
  }
  for (const CodeObject &object : images.back().objects) describe(images.back(), object);
  return images.back();
}

void register_kernel(const Image &image, const void *stub, const char *name) {
  require_symbol(image, name, true);
  // As in the real runtimes, the first registration of a template or inline kernel wins.
  state().kernels.try_emplace(stub, Registration{&image, name});
  record("function", image, name);
}

} // namespace

extern "C" {

void *__hipRegisterFatBinary(const Wrapper *wrapper) {
  if (wrapper->magic != 0x48495046 || wrapper->version != 1 || !wrapper->data) fail("bad fat binary wrapper");
  return &register_image(wrapper->data, read_hip_fat_binary, true);
}

void __hipUnregisterFatBinary(void *handle) { image_of(handle); }

int __hipRegisterFunction(void *handle, const void *stub, char *, const char *name, unsigned, void *, void *,
                          void *, void *, int *) {
  register_kernel(image_of(handle), stub, name);
  require_symbol(image_of(handle), name + std::string(".kd"), false);
  return 0;
}

void __hipRegisterVar(void *handle, void *shadow, char *, const char *name, int, size_t size, int, int) {
  const Image &image = register_variable("variable", handle, shadow, name, size);
  fail_on_error([&] { executor().add_variable(image.number, name, shadow); });
}

// On both sides a managed variable is a pointer that the runtime fills in.
void __hipRegisterManagedVar(void *handle, void **pointer, void *initial, const char *name, size_t size, unsigned) {
  const Image &image = register_variable("managed", handle, pointer, name, sizeof(uint64_t));
  if (!*pointer) *pointer = std::memcpy(std::malloc(size), initial, size);
  fail_on_error([&] { executor().add_managed(image.number, name, *pointer, size); });
}

void __hipRegisterSurface(void *handle, void *shadow, char *, const char *name, int, int) {
  register_variable("surface", handle, shadow, name, 0);
}

void __hipRegisterTexture(void *handle, void *shadow, char *, const char *name, int, int, int) {
  register_variable("texture", handle, shadow, name, 0);
}

int __hipPushCallConfiguration(Dim3 grid, Dim3 block, size_t lds, void *stream) {
  state().configurations.push_back({grid, block, lds, stream});
  return 0;
}

int __hipPopCallConfiguration(Dim3 *grid, Dim3 *block, size_t *lds, void **stream) {
  if (state().configurations.empty()) fail("a kernel stub was called without a launch configuration");
  Configuration top = state().configurations.back();
  state().configurations.pop_back();
  *grid = top.grid, *block = top.block, *lds = top.lds, *stream = top.stream;
  return 0;
}

int hipLaunchKernel(const void *stub, Dim3 grid, Dim3 block, void **arguments, size_t lds, void *) {
  auto kernel = state().kernels.find(stub);
  if (kernel == state().kernels.end()) fail("launch of a kernel that is not registered");
  if (!kernel->second.image->is_complete) fail("launch from an image whose registration has not ended");
  record("launch", *kernel->second.image, kernel->second.name);
  fail_on_error([&] {
    executor().launch(kernel->second.image->number, kernel->second.name, grid, block, arguments, lds);
  });
  return 0;
}

void *__cudaRegisterFatBinary(const Wrapper *wrapper) {
  if (wrapper->magic != 0x466243b1 || wrapper->version - 1 > 1 || !wrapper->data) fail("bad fat binary wrapper");
  for (auto *at = wrapper->relocatable; wrapper->version == 2 && *at; ++at)
    if (std::memcmp(*at, "\x50\xed\x55\xba", 4) != 0) fail("a wrapper lists something that is no fatbin");
  return &register_image(wrapper->data, read_cuda_fat_binary, false);
}

void __cudaRegisterFatBinaryEnd(void *handle) { image_of(handle).is_complete = true; }

void __cudaUnregisterFatBinary(void *handle) { image_of(handle); }

// nvcc's host code calls this before it first touches a managed variable.
char __cudaInitModule(void *handle) { return image_of(handle).is_complete; }

void __cudaRegisterFunction(void *handle, const void *stub, char *, const char *name, int, void *, void *, void *,
                            void *, int *) {
  register_kernel(image_of(handle), stub, name);
}

void __cudaRegisterVar(void *handle, void *shadow, char *, const char *name, int, size_t size, int, int) {
  register_variable("variable", handle, shadow, name, size);
}

// Here only the host has a pointer, and the initial value stays in the image.
void __cudaRegisterManagedVar(void *handle, void **pointer, char *, const char *name, int, size_t size, int, int) {
  register_variable("managed", handle, pointer, name, size);
  *pointer = std::calloc(1, size);
}

// CUDA 13 launches a kernel through a handle. Here that is the stub's address.
int __cudaGetKernel(const void **kernel, const void *stub) {
  *kernel = stub;
  return 0;
}

int __cudaLaunchKernel(const void *kernel, Dim3 grid, Dim3 block, void **arguments, size_t lds, void *stream) {
  return hipLaunchKernel(kernel, grid, block, arguments, lds, stream);
}

int __cudaPushCallConfiguration(Dim3 grid, Dim3 block, size_t lds, void *stream) {
  return __hipPushCallConfiguration(grid, block, lds, stream);
}

int __cudaPopCallConfiguration(Dim3 *grid, Dim3 *block, size_t *lds, void **stream) {
  return __hipPopCallConfiguration(grid, block, lds, stream);
}

int cudaLaunchKernel(const void *stub, Dim3 grid, Dim3 block, void **arguments, size_t lds, void *stream) {
  return hipLaunchKernel(stub, grid, block, arguments, lds, stream);
}

} // extern "C"
