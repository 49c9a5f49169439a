#pragma once

// These are the exceptions that the library throws. Each message names the cause, and what to do
// next.

#include <stdexcept>
#include <string>

namespace tensorcas {

/// Base of everything the library throws, std::bad_alloc and callbacks' own exceptions aside.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;

  /// Puts "context: " before the message.
  void add_context(const std::string& context) {
    std::runtime_error::operator=(std::runtime_error(context + ": " + what()));
  }
};

/// No such store, name or key.
class NotFoundError : public Error {
 public:
  using Error::Error;
};

/// Stored bytes are damaged or missing. They are never handed to the caller.
class CorruptError : public Error {
 public:
  using Error::Error;
};

/// Not a store, or written in a newer format.
class FormatError : public Error {
 public:
  using Error::Error;
};

/// A size, count or depth is past a documented limit.
class LimitError : public Error {
 public:
  using Error::Error;
};

/// The call itself is wrong. Nothing was changed.
class InvalidArgumentError : public Error {
 public:
  using Error::Error;
};

/// Stored objects that a save counted on were deleted while it ran. Nothing was changed.
class ConflictError : public Error {
 public:
  using Error::Error;
};

/// CUDA is missing or reported a failure.
class DeviceError : public Error {
 public:
  using Error::Error;
};

/// The operating system or the backend refused an operation.
class IoError : public Error {
 public:
  IoError(int code, const std::string& message) : Error(message), code_(code) {}

  /// An errno value.
  int code() const noexcept { return code_; }

 private:
  int code_;
};

}  // namespace tensorcas
