#pragma once

// An import must tell two kinds of error apart. A problem with one of the files is noted, and the
// import goes on with the others. A problem with the store ends it. Both may be an IoError, so the
// first kind travels in a BadInput, which never leaves import_path().

#include <exception>
#include <utility>

#include "clients/files/file.h"

namespace tensorcas::files {

struct BadInput : std::exception {
  explicit BadInput(std::exception_ptr error) : cause(std::move(error)) {}

  std::string reason() const {
    try {
      std::rethrow_exception(cause);
    } catch (const Error& error) {
      return error.what();
    }
  }

  [[noreturn]] void rethrow_with(const std::string& context) const {
    try {
      std::rethrow_exception(cause);
    } catch (Error& error) {
      error.add_context(context);
      throw;
    }
  }

  std::exception_ptr cause;  ///< An Error.
};

/// Makes a BadInput of whatever goes wrong in `read`.
template <class Read>
auto reading_input(const Read& read) {
  try {
    return read();
  } catch (const InvalidArgumentError& error) {
    throw BadInput(
        std::make_exception_ptr(FormatError(std::string("it is damaged: ") + error.what())));
  } catch (const Error&) {
    throw BadInput(std::current_exception());
  } catch (const fs::filesystem_error& error) {
    throw BadInput(std::make_exception_ptr(IoError(error.code().value(), error.code().message())));
  }
}

[[noreturn]] inline void refuse_input(const std::string& reason) {
  throw BadInput(std::make_exception_ptr(FormatError(reason)));
}

}  // namespace tensorcas::files
