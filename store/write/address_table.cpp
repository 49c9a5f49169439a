#include "store/write/address_table.h"

#include <utility>

#include "tensorcas/error.h"

namespace tensorcas {

bool AddressTable::insert(const Address& address) {
  Bucket& bucket = buckets_[bucket_of(address)];
  if (bucket.number != 0) return false;
  if (addresses_.size() == INT32_MAX)
    throw LimitError("it has more than two billion objects; save it in several pieces");
  addresses_.push_back(address);
  bucket = {hash_of(address), static_cast<std::uint32_t>(addresses_.size())};
  if (2 * addresses_.size() > buckets_.size()) grow();
  return true;
}

std::size_t AddressTable::bucket_of(const Address& address) const {
  for (std::size_t at = hash_of(address);; ++at) {
    at &= buckets_.size() - 1;
    const auto [hash, number] = buckets_[at];
    if (number == 0 || (hash == hash_of(address) && addresses_[number - 1] == address)) return at;
  }
}

void AddressTable::grow() {
  for (const Bucket& bucket : std::exchange(buckets_, std::vector<Bucket>(2 * buckets_.size()))) {
    if (bucket.number == 0) continue;
    std::size_t at = bucket.hash & (buckets_.size() - 1);
    while (buckets_[at].number != 0) at = (at + 1) & (buckets_.size() - 1);
    buckets_[at] = bucket;
  }
}

}  // namespace tensorcas
