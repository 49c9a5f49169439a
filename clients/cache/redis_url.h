#pragma once

// Reads a Redis URL as redis-py's from_url() does, so that PyTorch's settings work unchanged.
// uriparser splits the query and decodes escapes. The URL is cut into its parts here, because
// uriparser keeps to RFC 3986 and would refuse what redis-py takes, such as an '@' in a user's
// name.

#include <chrono>
#include <optional>
#include <string>

#include "clients/cache/tls.h"

namespace tensorcas::cache {

struct RedisAddress {
  std::string host{};
  int port = 6379;
  std::string socket_path{};  ///< In the place of those two.
  std::string user{};
  std::string password{};
  int database = 0;
  std::optional<TlsOptions> tls{};
  std::optional<std::chrono::milliseconds> timeout{};
  std::chrono::milliseconds connect_timeout{};  ///< On top of that, for a command that connects.

  /// Throws InvalidArgumentError, which does not repeat the URL, since that may hold a password.
  static RedisAddress parse(std::string_view url);
  std::string display() const;
};

}  // namespace tensorcas::cache
