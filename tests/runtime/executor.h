// What the recorder tells a device that runs kernels. This base class is the idle device, which runs none.
#pragma once

#include "image.h"

struct Dim3 {
  unsigned x, y, z;
};

// Images are known by the recorder's numbers. Each function throws std::runtime_error on a fault.
struct Executor {
  virtual ~Executor() = default;
  virtual void load(const std::vector<CodeObject> &) {}
  virtual void add_variable(size_t /*image*/, const std::string & /*name*/, const void * /*shadow*/) {}
  virtual void add_managed(size_t /*image*/, const std::string & /*name*/, void * /*storage*/, size_t /*size*/) {}
  virtual void launch(size_t /*image*/, const std::string & /*kernel*/, Dim3 /*grid*/, Dim3 /*block*/,
                      void ** /*arguments*/, size_t /*lds*/) {}
};

// Only `build --execute` links a definition in.
[[gnu::weak]] Executor &linked_executor();

// Reports a fault and exits with status 70.
[[noreturn]] void fail(const std::string &fault);

template <class Action> void fail_on_error(Action action) {
  try {
    action();
  } catch (const std::exception &error) {
    fail(error.what());
  }
}
