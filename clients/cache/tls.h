#pragma once

// The client's side of a TLS connection, over OpenSSL. By default it checks the server's
// certificate and name. It touches no socket, so that its caller can keep one deadline for a whole
// command.

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

struct ssl_st;

namespace tensorcas::cache {

struct TlsOptions {
  bool checks_certificate = true;
  bool checks_host = true;
  /// These three are trusted beside the system's authorities.
  std::string authorities_file{};
  std::string authorities_folder{};
  std::string authorities_pem{};
  std::string certificate_file{};  ///< The client's own.
  std::string key_file{};          ///< By default the key is in the certificate's file.
  std::string key_password{};
  std::string ciphers{};
  /// These two list names from Python's ssl.VerifyFlags.
  std::string added_checks{};
  std::string removed_checks{};
  int oldest_version = 0;  ///< As the protocol numbers it. By default it is TLS 1.2.
};

/// One connection, for one thread at a time. The first write() shakes hands, and sends none of its
/// bytes to a server that fails a check. Failures throw IoError, after which it is of no use.
class TlsSession {
 public:
  /// Moves the encrypted bytes. `receive` waits until it has some.
  struct Transport {
    std::function<void(std::string_view)> send;
    std::function<std::size_t(std::span<char>)> receive;
  };

  TlsSession(const std::string& host, const TlsOptions& options);

  void write(std::string_view bytes, const Transport& transport);
  /// Waits until it has some bytes, and returns how many.
  std::size_t read(std::span<char> into, const Transport& transport);

 private:
  /// Repeats an SSL_read() or SSL_write() until it has had what it needs from the server.
  std::size_t drive(const std::function<int()>& step, const Transport& transport);

  std::unique_ptr<ssl_st, void (*)(ssl_st*)> session_;
};

}  // namespace tensorcas::cache
