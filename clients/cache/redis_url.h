#pragma once

#include <string>

namespace tensorcas::cache {

struct RedisAddress {
  std::string host{};
  int port = 6379;
  std::string socket_path{};  ///< In the place of those two.
  std::string user{};
  std::string password{};
  int database = 0;

  /// Throws InvalidArgumentError, which does not repeat the URL, since that may hold a password.
  static RedisAddress parse(std::string_view url);
  std::string display() const;
};

}  // namespace tensorcas::cache
