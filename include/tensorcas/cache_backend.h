#pragma once

// Lets machines share a cache through a server. Use redis_backend(), or implement Backend for
// another kind of server, and pass it as Options::remote of cache.h.

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "tensorcas/buffer.h"

namespace tensorcas::cache {

/// A remote place for bytes under keys. The cache adds variants and checksums. It must be
/// thread-safe, answer within a bounded time, and throw a tensorcas::Error when it fails.
class Backend {
 public:
  virtual ~Backend() = default;
  /// For messages, so without any password.
  virtual std::string location() const = 0;
  virtual std::optional<Bytes> get(const std::string& key) = 0;
  virtual void put(const std::string& key, ByteSpan value) = 0;
};

struct RedisOptions {
  /// For one command, connecting included. Each 10 MB that it moves earns a second more. A
  /// socket_timeout in the URL takes its place.
  std::chrono::milliseconds timeout = std::chrono::seconds(2);
  /// How long calls fail at once after the server could not be reached, or did not answer.
  std::chrono::milliseconds pause = std::chrono::seconds(60);
};

/// For redis://[[user]:password@]host[:port][/db], rediss:// or unix://path, with the options that
/// redis-py takes after a question mark. TLS checks the server's certificate and name. It connects
/// on first use.
std::shared_ptr<Backend> redis_backend(const std::string& url, const RedisOptions& options = {});

/// From TORCHINDUCTOR_REDIS_URL, or else _HOST and _PORT. Nothing if none of them is set.
std::optional<std::string> redis_url_from_environment();

}  // namespace tensorcas::cache
