#include "clients/cache/base64.h"

#include <openssl/evp.h>

#include <climits>

#include "tensorcas/error.h"

namespace tensorcas::cache {

std::string to_base64(ByteSpan bytes) {
  std::string text((bytes.size() + 2) / 3 * 4, '=');
  if (text.size() >= INT_MAX) throw LimitError("a value has more than 1.5 GiB");
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

Bytes from_base64(std::string_view text) {
  if (text.empty()) return {};
  // OpenSSL decodes each '=' as zeros, wherever it stands.
  const std::size_t padding = text.size() - std::min(text.size(), text.find('='));
  Bytes bytes((text.size() + 3) / 4 * 3);
  if (text.size() >= INT_MAX ||
      !std::string_view("==").ends_with(text.substr(text.size() - padding)) ||
      EVP_DecodeBlock(reinterpret_cast<unsigned char*>(bytes.data()),
                      reinterpret_cast<const unsigned char*>(text.data()),
                      static_cast<int>(text.size())) != std::ssize(bytes)) {
    throw FormatError("it is damaged: some of its text is not base64");
  }
  bytes.erase(bytes.end() - static_cast<std::ptrdiff_t>(padding), bytes.end());
  return bytes;
}

}  // namespace tensorcas::cache
