#include "python/bindings/module.h"

#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "tensorcas/object_storage.h"
#include "tools/cli/run.h"

namespace tensorcas::python {
namespace {

/// Runs Python code on any thread, and turns the errors that it means to raise into ours.
template <class Call>
auto call_python(const Call& call) {
  if (Py_IsInitialized() == 0) {
    throw IoError(ETIMEDOUT, "a store at a URL cannot be used after Python has begun to exit");
  }
  const WithGil gil;
  try {
    return call();
  } catch (const nb::python_error& error) {
    if (!error.matches(PyExc_Exception)) throw;  // Ctrl-C.
    if (error.matches(PyExc_ValueError)) throw InvalidArgumentError(nb::str(error.value()).c_str());
    if (!error.matches(PyExc_OSError)) throw Error(nb::str(error.value()).c_str());
    throw IoError(nb::cast<int>(error.value().attr("errno")),
                  nb::cast<std::string>(error.value().attr("strerror")));
  }
}

class PythonStorage final : public ObjectStorage {
 public:
  explicit PythonStorage(const nb::object& storage)
      : storage_(share(storage)), location_(nb::cast<std::string>(storage.attr("location"))) {}

  std::string location() const override { return location_; }

  std::optional<std::uint64_t> size(const std::string& name) override {
    return ask<std::optional<std::uint64_t>>("size", name);
  }
  std::optional<Bytes> get(const std::string& name) override {
    return ask<std::optional<Bytes>>("get", name);
  }
  std::size_t read(const std::string& name, std::uint64_t offset, MutableByteSpan into) override {
    return call_python([&] {
      const auto bytes = nb::cast<nb::bytes>(storage_->attr("read")(name, offset, into.size()));
      const ByteSpan got(static_cast<const std::byte*>(bytes.data()),
                         std::min(bytes.size(), into.size()));
      without_gil([&] { std::copy(got.begin(), got.end(), into.begin()); });
      return got.size();
    });
  }
  void put(const std::string& name, ByteSpan bytes) override {
    call_python([&] { storage_->attr("put")(name, copy_of(bytes)); });
  }
  bool put_if_absent(const std::string& name, ByteSpan bytes) override {
    return call_python(
        [&] { return nb::cast<bool>(storage_->attr("put_if_absent")(name, copy_of(bytes))); });
  }
  std::vector<std::string> list(const std::string& folder) override {
    return ask<std::vector<std::string>>("list", folder);
  }
  void remove(const std::string& name) override {
    call_python([&] { storage_->attr("remove")(name); });
  }

 private:
  template <class Answer>
  Answer ask(const char* method, const std::string& name) const {
    return call_python([&] { return nb::cast<Answer>(storage_->attr(method)(name)); });
  }

  /// Copying a pack under the GIL would stall the training loop.
  static nb::object copy_of(ByteSpan bytes) {
    nb::object copy = nb::steal(PyBytes_FromStringAndSize(nullptr, std::ssize(bytes)));
    if (!copy) throw nb::python_error();
    auto* target = reinterpret_cast<std::byte*>(PyBytes_AsString(copy.ptr()));
    without_gil([&] { std::copy(bytes.begin(), bytes.end(), target); });
    return copy;
  }

  SharedObject storage_;
  std::string location_;
};

int command_line(const std::vector<nb::bytes>& words, const nb::bytes& python,
                 const nb::typed<nb::callable, Store(Bytes, bool)>& open) {
  std::vector<std::string> arguments;
  arguments.reserve(words.size());
  for (const nb::bytes& word : words) arguments.push_back(from_bytes(word));
  const auto open_url = [&](const std::string& url, const StoreOptions& options) {
    return call_python([&] { return nb::cast<Store>(open(to_bytes(url), options.create)); });
  };
  const cli::Environment environment{open_url, from_bytes(python)};
  return without_gil([&] { return run(arguments, environment); });
}

}  // namespace

std::shared_ptr<Backend> url_backend(const nb::object& storage) {
  const std::chrono::duration<double> patience(nb::cast<double>(storage.attr("retry_seconds")));
  return object_backend(std::make_shared<PythonStorage>(storage),
                        std::chrono::ceil<std::chrono::milliseconds>(patience));
}

void bind_command_line(nb::module_& module) { module.def("command_line", command_line); }

}  // namespace tensorcas::python
