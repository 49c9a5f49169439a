#pragma once

// An AddressTable is a set of addresses that only grows. A save puts every one of its objects in
// one, and a std::unordered_set of millions would spend most of its time waiting for memory.

#include <deque>
#include <vector>

#include "tensorcas/address.h"

namespace tensorcas {

class AddressTable {
 public:
  bool contains(const Address& address) const { return buckets_[bucket_of(address)].number != 0; }
  /// Returns whether the address is new.
  bool insert(const Address& address);
  /// Starts to fetch the memory that a call with this address will need.
  void prefetch(const Address& address) const {
    __builtin_prefetch(&buckets_[hash_of(address) & (buckets_.size() - 1)]);
  }

 private:
  struct Bucket {
    std::uint32_t hash = 0;
    std::uint32_t number = 0;  // In addresses_, counted from 1. It is 0 in an empty bucket.
  };

  static std::uint32_t hash_of(const Address& address) {
    return static_cast<std::uint32_t>(address.first_word());
  }
  /// The one that has the address, or else the empty one where it belongs.
  std::size_t bucket_of(const Address& address) const;
  void grow();

  std::deque<Address> addresses_;
  std::vector<Bucket> buckets_ = std::vector<Bucket>(64);  // Its size is a power of two.
};

}  // namespace tensorcas
