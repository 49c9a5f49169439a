#pragma once

// An import must tell two kinds of error apart. A problem with one of the files is noted, and the
// import goes on with the others. A problem with the store ends it. Both may be an IoError, so the
// first kind travels in a BadInput, which never leaves import_path().

#include <exception>
#include <utility>

#include "clients/files/file.h"

namespace tensorcas::files {

struct BadInput : std::exception {
  BadInput(std::exception_ptr error, std::string what)
      : cause(std::move(error)), reason(std::move(what)) {}

  [[noreturn]] void rethrow_with(const std::string& context) const {
    try {
      std::rethrow_exception(cause);
    } catch (Error& error) {
      error.add_context(context);
      throw;
    }
  }

  std::exception_ptr cause;  ///< An Error.
  std::string reason;        ///< Its message.
};

/// Throws a BadInput with an error that is made from the arguments.
template <class Kind = FormatError, class... Arguments>
[[noreturn]] void refuse_input(const Arguments&... arguments) {
  const Kind error(arguments...);
  throw BadInput(std::make_exception_ptr(error), error.what());
}

/// Makes a BadInput of whatever goes wrong in `read`.
template <class Read>
auto reading_input(const Read& read) {
  try {
    return read();
  } catch (const InvalidArgumentError& error) {
    refuse_input(std::string("it is damaged: ") + error.what());
  } catch (const Error& error) {
    throw BadInput(std::current_exception(), error.what());
  } catch (const fs::filesystem_error& error) {
    refuse_input<IoError>(error.code().value(), error.code().message());
  }
}

}  // namespace tensorcas::files
