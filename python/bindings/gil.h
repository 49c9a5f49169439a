// Guards that release and take the GIL, and that are safe while Python exits.
//
// Once Python is exiting, it ends any other thread that asks for the GIL, by unwinding its stack.
// Through a destructor, that aborts the process before its pending saves are done. These guards
// put such a thread to sleep for good instead.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/shared_ptr.h>
#include <unistd.h>

#include <memory>

namespace tensorcas::python {

template <class Take>
void take_gil_or_sleep(const Take& take) noexcept {
  try {
    take();
  } catch (...) {
    while (true) pause();
  }
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    take_gil_or_sleep([&] { PyEval_RestoreThread(thread_); });
  }

 private:
  PyThreadState* thread_ = PyEval_SaveThread();
};

using NoGil = nanobind::call_guard<WithoutGil>;

template <class Call>
auto without_gil(const Call& call) {
  const WithoutGil no_gil;
  return call();
}

class WithGil {
 public:
  WithGil() {
    take_gil_or_sleep([&] { before_ = PyGILState_Ensure(); });
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(before_); }

 private:
  PyGILState_STATE before_{};
};

/// For an object whose destructor may wait for threads that need the GIL, as those of a store at a
/// URL do. Only Python may own the result.
template <class T, class... Arguments>
std::shared_ptr<T> make_destroyed_without_gil(Arguments&&... arguments) {
  return {new T(std::forward<Arguments>(arguments)...), [](T* object) {
            const WithoutGil no_gil;
            delete object;
          }};
}

/// A Python object that any thread may copy and release. Using it takes the GIL.
using SharedObject = std::shared_ptr<const nanobind::handle>;

inline SharedObject share(nanobind::object object) {
  return {new nanobind::handle(object.release()), [](const nanobind::handle* handle) {
            if (Py_IsInitialized() != 0) {
              const WithGil gil;
              handle->dec_ref();
            }
            delete handle;
          }};
}

}  // namespace tensorcas::python
