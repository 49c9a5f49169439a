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

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const NotFoundError& error) {
    raise("NotFoundError", error);
  } catch (const CorruptError& error) {
    raise("CorruptError", error);
  } catch (const FormatError& error) {
    raise("FormatError", error);
  } catch (const LimitError& error) {
    raise("LimitError", error);
  } catch (const InvalidArgumentError& error) {
    raise("InvalidArgumentError", error);
  } catch (const ConflictError& error) {
    raise("ConflictError", error);
  } catch (const DeviceError& error) {
    raise("DeviceError", error);
  } catch (const IoError& error) {
    raise("IoError", error, error.code());
  } catch (const Error& error) {
    raise("Error", error);
  }
}

}  // namespace

void bind_errors() { nb::register_exception_translator(translate); }

}  // namespace tensorcas::python
