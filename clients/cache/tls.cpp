#include "clients/cache/tls.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <system_error>

#include "tensorcas/display.h"
#include "tensorcas/error.h"

namespace tensorcas::cache {
namespace {

/// The most that one record of TLS holds.
constexpr std::size_t kTlsRecordSize = std::size_t{16} << 10;

[[noreturn]] void fail_tls(const std::string& problem, const std::string& advice) {
  const auto code = ERR_get_error();
  const char* words = ERR_reason_error_string(code);
  std::string reason = words != nullptr ? words : "the connection was closed";
  if (ERR_GET_LIB(code) == ERR_LIB_SYS)
    reason = std::generic_category().message(ERR_GET_REASON(code));
  ERR_clear_error();  // Python's ssl module reads the same queue.
  throw IoError(EPROTO, problem + ": " + reason + "; " + advice);
}

void check_tls_option(bool is_accepted, const std::string& option) {
  if (!is_accepted) fail_tls("cannot use " + option, "correct it in the URL");
}

/// A wheel's OpenSSL looks where Debian keeps them, which other systems do not.
void trust_the_system(SSL_CTX* context) {
  SSL_CTX_set_default_verify_paths(context);
  if (std::getenv("SSL_CERT_FILE") != nullptr || std::getenv("SSL_CERT_DIR") != nullptr ||
      access(X509_get_default_cert_dir(), F_OK) == 0) {
    return;
  }
  for (const char* file : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (SSL_CTX_load_verify_locations(context, file, nullptr) == 1) return;
  }
}

bool trust_pem(SSL_CTX* context, const std::string& pem) {
  const std::unique_ptr<BIO, int (*)(BIO*)> text(BIO_new_mem_buf(pem.c_str(), -1), BIO_free);
  bool has_any = false;
  while (X509* certificate = PEM_read_bio_X509(text.get(), nullptr, nullptr, nullptr)) {
    has_any |= X509_STORE_add_cert(SSL_CTX_get_cert_store(context), certificate) == 1;
    X509_free(certificate);
  }
  return has_any;
}

void set_authorities(SSL_CTX* context, const TlsOptions& options) {
  trust_the_system(context);
  ERR_clear_error();
  if (const std::string& file = options.authorities_file; !file.empty()) {
    check_tls_option(SSL_CTX_load_verify_locations(context, file.c_str(), nullptr) == 1,
                     "ssl_ca_certs " + quote(file));
  }
  if (const std::string& folder = options.authorities_folder; !folder.empty()) {
    check_tls_option(SSL_CTX_load_verify_locations(context, nullptr, folder.c_str()) == 1,
                     "ssl_ca_path " + quote(folder));
  }
  if (!options.authorities_pem.empty())
    check_tls_option(trust_pem(context, options.authorities_pem), "ssl_ca_data");
  ERR_clear_error();
}

void set_identity(SSL_CTX* context, const TlsOptions& options) {
  const std::string& file = options.certificate_file;
  const std::string& key = options.key_file.empty() ? file : options.key_file;
  if (key.empty()) return;
  // Even an empty one keeps OpenSSL from asking on the terminal.
  std::string password = options.key_password;
  SSL_CTX_set_default_passwd_cb_userdata(context, password.data());
  check_tls_option(SSL_CTX_use_certificate_chain_file(context, file.c_str()) == 1,
                   "ssl_certfile " + quote(file));
  check_tls_option(SSL_CTX_use_PrivateKey_file(context, key.c_str(), SSL_FILETYPE_PEM) == 1,
                   "ssl_keyfile " + quote(key));
  SSL_CTX_set_default_passwd_cb_userdata(context, nullptr);
}

std::uint64_t verify_flags(std::string_view names) {
  constexpr std::pair<std::string_view, std::uint64_t> kFlags[] = {
      {"VERIFY_DEFAULT", 0},
      {"VERIFY_ALLOW_PROXY_CERTS", X509_V_FLAG_ALLOW_PROXY_CERTS},
      {"VERIFY_CRL_CHECK_CHAIN", X509_V_FLAG_CRL_CHECK | X509_V_FLAG_CRL_CHECK_ALL},
      {"VERIFY_CRL_CHECK_LEAF", X509_V_FLAG_CRL_CHECK},
      {"VERIFY_X509_PARTIAL_CHAIN", X509_V_FLAG_PARTIAL_CHAIN},
      {"VERIFY_X509_STRICT", X509_V_FLAG_X509_STRICT},
      {"VERIFY_X509_TRUSTED_FIRST", X509_V_FLAG_TRUSTED_FIRST}};
  constexpr std::string_view kSeparators = "[], ";
  std::uint64_t flags = 0;
  for (std::size_t at = 0; (at = names.find_first_not_of(kSeparators, at)) < names.size();) {
    const std::string_view name = names.substr(at, names.find_first_of(kSeparators, at) - at);
    const auto* flag =
        std::ranges::find_if(kFlags, [&](const auto& each) { return each.first == name; });
    if (flag == std::end(kFlags))
      throw IoError(EINVAL, quote(name) + " is no flag of ssl.VerifyFlags; correct it in the URL");
    flags |= flag->second;
    at += name.size();
  }
  return flags;
}

SSL* new_session(const TlsOptions& options) {
  ERR_clear_error();
  const std::unique_ptr<SSL_CTX, void (*)(SSL_CTX*)> owner(SSL_CTX_new(TLS_client_method()),
                                                           SSL_CTX_free);
  SSL_CTX* context = owner.get();
  if (context == nullptr) fail_tls("cannot start OpenSSL", "check its configuration");
  const int oldest = options.oldest_version != 0 ? options.oldest_version : TLS1_2_VERSION;
  check_tls_option(SSL_CTX_set_min_proto_version(context, oldest) == 1, "ssl_min_version");
  if (!options.ciphers.empty())
    check_tls_option(SSL_CTX_set_cipher_list(context, options.ciphers.c_str()) == 1, "ssl_ciphers");
  set_identity(context, options);
  if (options.checks_certificate) {
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER, nullptr);
    set_authorities(context, options);
    X509_VERIFY_PARAM* checks = SSL_CTX_get0_param(context);
    X509_VERIFY_PARAM_set_flags(checks, verify_flags(options.added_checks));
    X509_VERIFY_PARAM_clear_flags(checks, verify_flags(options.removed_checks));
  }
  return SSL_new(context);
}

}  // namespace

TlsSession::TlsSession(const std::string& host, const TlsOptions& options)
    : session_(new_session(options), SSL_free) {
  SSL* session = session_.get();
  if (session == nullptr) throw std::bad_alloc();
  SSL_set_bio(session, BIO_new(BIO_s_mem()), BIO_new(BIO_s_mem()));
  if (SSL_get_rbio(session) == nullptr || SSL_get_wbio(session) == nullptr) throw std::bad_alloc();
  SSL_set_connect_state(session);

  X509_VERIFY_PARAM* checks = SSL_get0_param(session);
  const bool is_address = X509_VERIFY_PARAM_set1_ip_asc(checks, host.c_str()) == 1;
  if (!is_address)
    check_tls_option(SSL_set_tlsext_host_name(session, host.c_str()) == 1, "the host");
  if (!options.checks_host) {
    X509_VERIFY_PARAM_set1_ip(checks, nullptr, 0);
  } else if (!is_address) {
    X509_VERIFY_PARAM_set_hostflags(checks, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    check_tls_option(X509_VERIFY_PARAM_set1_host(checks, host.data(), host.size()) == 1,
                     "the host");
  }
}

void TlsSession::write(std::string_view bytes, const Transport& transport) {
  while (!bytes.empty()) {
    const auto size = static_cast<int>(std::min(bytes.size(), kTlsRecordSize));
    bytes.remove_prefix(
        drive([&] { return SSL_write(session_.get(), bytes.data(), size); }, transport));
  }
}

std::size_t TlsSession::read(std::span<char> into, const Transport& transport) {
  const auto size = static_cast<int>(std::min(into.size(), kTlsRecordSize));
  return drive([&] { return SSL_read(session_.get(), into.data(), size); }, transport);
}

std::size_t TlsSession::drive(const std::function<int()>& step, const Transport& transport) {
  SSL* session = session_.get();
  std::array<char, 2 * kTlsRecordSize> buffer{};
  while (true) {
    ERR_clear_error();
    const int moved = step();
    if (moved <= 0 && SSL_get_error(session, moved) != SSL_ERROR_WANT_READ) break;
    for (int size = 0;
         (size = BIO_read(SSL_get_wbio(session), buffer.data(), buffer.size())) > 0;) {
      transport.send(std::string_view(buffer.data(), size));
    }
    if (moved > 0) return moved;
    const auto size = static_cast<int>(transport.receive(buffer));
    if (BIO_write(SSL_get_rbio(session), buffer.data(), size) != size) throw std::bad_alloc();
  }
  const auto verdict = SSL_get_verify_result(session);
  if (verdict != X509_V_OK && SSL_get_verify_mode(session) != SSL_VERIFY_NONE) {
    fail_tls(
        std::string("the server is not trusted (") + X509_verify_cert_error_string(verdict) + ")",
        "check the host's name, or name its authority with ?ssl_ca_certs=FILE");
  }
  fail_tls("TLS failed", "check that the port serves TLS, and whether it wants ?ssl_certfile=FILE");
}

}  // namespace tensorcas::cache
