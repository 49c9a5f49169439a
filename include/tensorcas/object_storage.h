#pragma once

// Stores on S3 and its like. The library links no client for any: Python brings fsspec's, and a C++
// program brings its own.

#include "tensorcas/backend.h"

namespace tensorcas {

/// One request for each call, from any number of threads. What has been written must be visible at
/// once, and never in part.
///
/// Failures throw IoError. Its code is EAGAIN if trying again may help, and EACCES if the request
/// was denied. EIO says that the stored bytes are damaged, so it is not for a server's errors. Only
/// the server's own word that an object is absent counts as that.
class ObjectStorage {
 public:
  virtual ~ObjectStorage() = default;

  /// The URL, without any password.
  virtual std::string location() const = 0;

  /// These two give nothing if there is no such object.
  virtual std::optional<std::uint64_t> size(const std::string& name) = 0;
  virtual std::optional<Bytes> get(const std::string& name) = 0;
  /// The range is not empty. Returns how much of it there is, which is 0 if the object is gone.
  virtual std::size_t read(const std::string& name, std::uint64_t offset, MutableByteSpan into) = 0;
  virtual void put(const std::string& name, ByteSpan bytes) = 0;
  /// Returns false if the object exists. It must be atomic among all writers: where that cannot
  /// be promised, throw EROFS.
  virtual bool put_if_absent(const std::string& name, ByteSpan bytes) = 0;
  /// As for a Backend.
  virtual std::vector<std::string> list(const std::string& folder) = 0;
  virtual void remove(const std::string& name) = 0;
};

/// Adds reading ahead, and retries with backoff until an outage has lasted for `patience`.
std::shared_ptr<Backend> object_backend(
    std::shared_ptr<ObjectStorage> storage,
    std::chrono::milliseconds patience = std::chrono::minutes(1));

}  // namespace tensorcas
