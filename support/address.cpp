#include "tensorcas/address.h"

#include "support/text.h"
#include "tensorcas/error.h"

namespace tensorcas {

Address Address::from_hex(std::string_view text) {
  Address address;
  if (!tensorcas::from_hex(text, std::as_writable_bytes(std::span(address.bytes)))) {
    throw InvalidArgumentError(quote(text) + " is not an address: it needs 64 hexadecimal digits");
  }
  return address;
}

std::string Address::hex() const { return to_hex(std::as_bytes(std::span(bytes))); }

}  // namespace tensorcas
