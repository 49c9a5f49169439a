#include "tensorcas/follow.h"

#include <atomic>

#include "clients/structure/batches.h"
#include "python/bindings/casters.h"
#include "python/bindings/gil.h"
#include "python/bindings/hooks.h"
#include "python/bindings/module.h"
#include "python/bindings/open_snapshot.h"
#include "support/text.h"

namespace tensorcas::python {
namespace {

std::chrono::milliseconds in_milliseconds(double seconds) {
  return std::chrono::ceil<std::chrono::milliseconds>(std::chrono::duration<double>(seconds));
}

void warn_of_outage(const std::string& message) {
  const WithGil gil;
  if (PyErr_WarnEx(PyExc_RuntimeWarning, to_utf8(message).c_str(), 1) != 0)
    throw nb::python_error();
}

class StoppableFollower {
 public:
  using Read = nb::typed<nb::callable, nb::object(OpenSnapshot)>;

  StoppableFollower(const Store& store, const std::string& prefix, double interval)
      : follower_(store.follow(prefix, {in_milliseconds(interval),
                                        [this] { return is_stopped_.load(); }, warn_of_outage})) {}

  /// Returns the name of the checkpoint.
  std::optional<std::string> fetch(const Read& read, std::optional<double> timeout) {
    const auto limit = timeout ? std::optional(in_milliseconds(*timeout)) : std::nullopt;
    const auto pass_on = [&](Snapshot snapshot) { call(read, std::move(snapshot)); };
    if (!follower_.fetch(pass_on, limit, python_hooks())) return std::nullopt;
    return follower_.checkpoint();
  }
  void accept() { follower_.accept(); }
  void stop() { is_stopped_ = true; }

 private:
  /// The follower has to recognise the errors after which it starts again.
  static void call(const Read& read, Snapshot snapshot) {
    const WithGil gil;
    try {
      read(OpenSnapshot(std::move(snapshot)));
    } catch (const nb::python_error& error) {
      const nb::module_ errors = nb::module_::import_("tensorcas.errors");
      const nb::handle value = error.value();
      if (error.matches(errors.attr("NotFoundError"))) throw NotFoundError(nb::str(value).c_str());
      if (!error.matches(errors.attr("IoError"))) throw;
      throw IoError(nb::cast<int>(value.attr("errno")),
                    nb::cast<std::string>(value.attr("strerror")));
    }
  }

  std::atomic<bool> is_stopped_ = false;
  Follower follower_;
};

}  // namespace

void bind_follow(nb::module_& module) {
  nb::class_<Patch>(module, "Patch")
      .def(
          "__init__",
          [](Patch* self, const OpenSnapshot& snapshot, const structure::Batch& batch,
             ConstBuffer scratch) {
            new (self) Patch(batch.prepare(snapshot.get().reader(), host_bytes(scratch).data()));
          },
          NoGil())
      .def("fits", &Patch::fits, NoGil())
      .def("apply", &Patch::apply, NoGil());
  nb::class_<StoppableFollower>(module, "Follower")
      .def(nb::init<const Store&, const std::string&, double>(), NoGil())
      .def("fetch", &StoppableFollower::fetch, "read"_a, "timeout"_a.none(), NoGil())
      .def("accept", &StoppableFollower::accept, NoGil())
      .def("stop", &StoppableFollower::stop);
}

}  // namespace tensorcas::python
