#include "python/bindings/module.h"

#include "python/bindings/casters.h"
#include "support/text.h"
#include "tensorcas/error.h"

namespace tensorcas::python {
namespace {

template <class... Leading>
void raise(const char* name, const Error& error, Leading... leading) {
  const nb::object type = nb::module_::import_("tensorcas.errors").attr(name);
  PyErr_SetObject(type.ptr(), type(leading..., to_utf8(error.what())).ptr());
}

const char* class_of(const Error& error) {
  if (dynamic_cast<const NotFoundError*>(&error)) return "NotFoundError";
  if (dynamic_cast<const CorruptError*>(&error)) return "CorruptError";
  if (dynamic_cast<const FormatError*>(&error)) return "FormatError";
  if (dynamic_cast<const LimitError*>(&error)) return "LimitError";
  if (dynamic_cast<const InvalidArgumentError*>(&error)) return "InvalidArgumentError";
  if (dynamic_cast<const ConflictError*>(&error)) return "ConflictError";
  if (dynamic_cast<const DeviceError*>(&error)) return "DeviceError";
  return "Error";
}

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const IoError& error) {
    raise("IoError", error, error.code());
  } catch (const Error& error) {
    raise(class_of(error), error);
  }
}

}  // namespace

void bind_errors() { nb::register_exception_translator(translate); }

}  // namespace tensorcas::python
