#include "clients/cache/redis_url.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cstdlib>
#include <map>
#include <utility>

#include "clients/cache/percent.h"
#include "tensorcas/cache_backend.h"
#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::cache {
namespace {

[[noreturn]] void refuse_url(const std::string& problem) {
  throw InvalidArgumentError("the Redis URL " + problem +
                             "; use redis[s]://[[user]:password@]host[:port][/db] or unix://path");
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

std::string in_lower_case(std::string_view text) {
  std::string lower(text);
  for (char& each : lower) each = static_cast<char>(std::tolower(static_cast<unsigned char>(each)));
  return lower;
}

/// The options after the question mark. As in Python, an empty one is none and the first one wins.
class UrlQuery {
 public:
  explicit UrlQuery(const std::string& text) {
    UriQueryListA* first = nullptr;
    if (uriDissectQueryMallocA(&first, nullptr, text.data(), text.data() + text.size()) !=
        URI_SUCCESS)
      throw std::bad_alloc();
    const std::unique_ptr<UriQueryListA, void (*)(UriQueryListA*)> owner(first, uriFreeQueryListA);
    for (const UriQueryListA* each = first; each != nullptr; each = each->next) {
      if (each->value != nullptr && *each->value != '\0') values_.emplace(each->key, each->value);
    }
  }

  std::string text(const std::string& name, const std::string& otherwise = {}) const {
    const auto found = values_.find(name);
    return found != values_.end() ? found->second : otherwise;
  }

  bool flag(const std::string& name, bool otherwise) const {
    const std::string word = in_lower_case(text(name));
    if (word.empty()) return otherwise;
    return word != "0" && word != "f" && word != "false" && word != "n" && word != "no";
  }

  std::optional<std::chrono::milliseconds> duration(const std::string& name) const {
    constexpr double kMostSeconds = 24 * 60 * 60;
    const std::string number = text(name);
    if (number.empty()) return std::nullopt;
    double seconds = 0;
    const char* last = number.data() + number.size();
    if (std::from_chars(number.data(), last, seconds).ptr != last || !(seconds > 0))
      refuse_url("has a " + name + " that is no positive number of seconds");
    return std::chrono::ceil<std::chrono::milliseconds>(
        std::chrono::duration<double>(std::min(seconds, kMostSeconds)));
  }

  bool mentions_tls() const {
    return std::ranges::any_of(values_,
                               [](const auto& each) { return each.first.starts_with("ssl_"); });
  }

 private:
  std::map<std::string, std::string> values_;
};

TlsOptions tls_options(const UrlQuery& query) {
  const std::string demand = in_lower_case(query.text("ssl_cert_reqs", "required"));
  if (demand != "required" && demand != "optional" && demand != "none")
    refuse_url("has an ssl_cert_reqs that is not required, optional or none");
  if (query.flag("ssl_validate_ocsp", false) || query.flag("ssl_validate_ocsp_stapled", false)) {
    throw InvalidArgumentError(
        "the Redis URL asks for OCSP, which tensorcas does not check; leave that option out, or "
        "check a revocation list with ssl_include_verify_flags=VERIFY_CRL_CHECK_LEAF");
  }
  return {.checks_certificate = demand != "none",
          .checks_host = query.flag("ssl_check_hostname", true),
          .authorities_file = query.text("ssl_ca_certs"),
          .authorities_folder = query.text("ssl_ca_path"),
          .authorities_pem = query.text("ssl_ca_data"),
          .certificate_file = query.text("ssl_certfile"),
          .key_file = query.text("ssl_keyfile"),
          .key_password = query.text("ssl_password"),
          .ciphers = query.text("ssl_ciphers"),
          .added_checks = query.text("ssl_include_verify_flags"),
          .removed_checks = query.text("ssl_exclude_verify_flags"),
          .oldest_version = url_number(query.text("ssl_min_version"), 0)};
}

/// A path that is no number names no database.
int database_in(std::string_view path) {
  std::string digits = percent_decoded(path);
  std::erase(digits, '/');
  return digits.find_first_not_of("0123456789") == std::string::npos ? url_number(digits, 0) : 0;
}

}  // namespace

RedisAddress RedisAddress::parse(std::string_view url) {
  const std::string scheme = in_lower_case(url.substr(0, url.find("://")));
  if (scheme.size() == url.size() || (scheme != "redis" && scheme != "rediss" && scheme != "unix"))
    refuse_url("has another scheme");
  url.remove_prefix(scheme.size() + 3);
  const std::string_view fragment = cut_after(url, url.find('#'));
  const UrlQuery query(std::string(cut_after(url, url.find('?'))));
  const std::string_view path = cut_after(url, url.find('/'));
  if (scheme != "unix" && std::min(path.find('@'), fragment.find('@')) != std::string_view::npos)
    refuse_url("seems to have a / or # in its password, which must be written %2F or %23");

  RedisAddress address{.user = query.text("username"),
                       .password = query.text("password"),
                       .timeout = query.duration("socket_timeout")};
  address.connect_timeout =
      query.duration("socket_connect_timeout").value_or(address.connect_timeout);
  if (url.find('@') != std::string_view::npos) {
    std::string_view user = url;
    url = cut_after(user, user.rfind('@'));
    const std::string_view password = cut_after(user, user.find(':'));
    if (!password.empty()) address.password = percent_decoded(password);
    if (!user.empty()) address.user = percent_decoded(user);
  }
  if (scheme == "unix") {
    address.socket_path = path.empty() ? query.text("path") : "/" + percent_decoded(path);
    if (address.socket_path.empty()) refuse_url("has no path");
  } else {
    address.port = url_number(query.text("port"), address.port);
    if (!url.ends_with(']'))
      address.port = url_number(cut_after(url, url.rfind(':')), address.port);
    if (url.starts_with('[') && url.ends_with(']')) url = url.substr(1, url.size() - 2);
    address.host = url.empty() ? query.text("host", "localhost") : percent_decoded(url);
    address.database = database_in(path);
  }
  address.database = url_number(query.text("db"), address.database);
  if (scheme == "rediss") address.tls = tls_options(query);
  if (!address.tls && query.mentions_tls()) refuse_url("has options for TLS, but is not rediss://");
  return address;
}

std::string RedisAddress::display() const {
  if (!socket_path.empty()) return escape("unix://" + socket_path);
  const bool is_ipv6 = host.find(':') != std::string::npos;
  return escape((tls ? "rediss://" : "redis://") + (is_ipv6 ? "[" + host + "]" : host) + ":" +
                std::to_string(port));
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
