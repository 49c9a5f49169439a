#pragma once

#include <exception>
#include <utility>

#include "clients/files/file.h"

namespace tensorcas::files {

/// A problem with what is being imported, as opposed to one with the store.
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
