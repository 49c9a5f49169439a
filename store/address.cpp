#include "tensorcas/address.h"

#include <charconv>

#include "store/text.h"
#include "tensorcas/error.h"

namespace tensorcas {

Address Address::from_hex(std::string_view text) {
  Address address;
  bool valid = text.size() == 2 * address.bytes.size();
  for (std::size_t i = 0; valid && i < address.bytes.size(); ++i) {
    const char* digits = text.data() + 2 * i;
    valid = std::from_chars(digits, digits + 2, address.bytes[i], 16).ptr == digits + 2;
  }
  if (!valid) throw InvalidArgumentError(quote(text) + " is not an address of 64 hex digits");
  return address;
}

std::string Address::hex() const { return to_hex(std::as_bytes(std::span(bytes))); }

}  // namespace tensorcas
