#include "clients/cache/redis_url.h"

#include <cstdlib>

#include "clients/cache/percent.h"
#include "tensorcas/cache_backend.h"
#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::cache {
namespace {

[[noreturn]] void refuse_url(const std::string& problem) {
  throw InvalidArgumentError("the Redis URL " + problem +
                             "; use redis://[[user]:password@]host[:port][/db] or unix://path");
}

/// Cuts off and returns what follows the position, if there is one.
std::string_view cut_after(std::string_view& text, std::size_t position) {
  if (position == std::string_view::npos) return {};
  return std::exchange(text, text.substr(0, position)).substr(position + 1);
}

int url_number(std::string_view text, int otherwise) {
  if (text.empty()) return otherwise;
  std::uint16_t value = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end())
    refuse_url("has a port or database that is no number up to 65535");
  return value;
}

void apply_query(std::string_view query, RedisAddress& address) {
  while (!query.empty()) {
    std::string_view name = query;
    query = cut_after(name, name.find('&'));
    const std::string_view value = cut_after(name, name.find('='));
    if (name == "db") address.database = url_number(value, 0);
    if (name == "username") address.user = percent_decoded(value);
    if (name == "password") address.password = percent_decoded(value);
  }
}

}  // namespace

RedisAddress RedisAddress::parse(std::string_view url) {
  const bool is_unix = url.starts_with("unix://");
  if (url.starts_with("rediss://"))
    refuse_url("asks for TLS, which needs a local tunnel such as stunnel");
  if (!is_unix && !url.starts_with("redis://")) refuse_url("has another scheme");
  url.remove_prefix(url.find("//") + 2);
  const std::string_view query = cut_after(url, url.find('?'));
  const std::string_view path = cut_after(url, url.find('/'));

  RedisAddress address;
  if (url.find('@') != std::string_view::npos) {
    std::string_view user = url;
    url = cut_after(user, user.rfind('@'));
    address.password = percent_decoded(cut_after(user, user.find(':')));
    address.user = percent_decoded(user);
  }
  if (is_unix) {
    address.socket_path = "/" + percent_decoded(path);
  } else {
    if (!url.ends_with(']'))
      address.port = url_number(cut_after(url, url.rfind(':')), address.port);
    address.host = url.starts_with('[') && url.ends_with(']') ? url.substr(1, url.size() - 2) : url;
    if (address.host.empty()) refuse_url("has no host");
    address.database = url_number(path, 0);
  }
  apply_query(query, address);
  return address;
}

std::string RedisAddress::display() const {
  return escape(socket_path.empty() ? "redis://" + host + ":" + std::to_string(port)
                                    : "unix://" + socket_path);
}

std::optional<std::string> redis_url_from_environment() {
  const auto setting = [](const std::string& name) -> std::string {
    const char* value = std::getenv(("TORCHINDUCTOR_REDIS_" + name).c_str());
    return value != nullptr ? value : "";
  };
  if (!setting("URL").empty()) return setting("URL");
  std::string host = setting("HOST");
  if (host.empty() && setting("PORT").empty()) return std::nullopt;
  if (host.find(':') != std::string::npos) host = "[" + host + "]";
  return "redis://" + (host.empty() ? "localhost" : host) + ":" + setting("PORT");
}

}  // namespace tensorcas::cache
