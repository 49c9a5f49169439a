#pragma once

// A Locator says where objects lie. Loads, saves and pushes find objects only through this
// interface. Its answers are hints: a reader checks whatever it finds at a location, so a wrong or
// outdated answer costs another try, and never gives wrong bytes.

#include <functional>
#include <span>
#include <vector>

#include "store/format/pack.h"

namespace tensorcas {

/// How many addresses to look up at a time.
inline constexpr std::size_t kLookupBatch = 1024;

class Locator {
 public:
  virtual ~Locator() = default;

  /// For each address, the ways to read the object, newest first. A delta counts only if its chain
  /// of bases ends in a whole copy.
  virtual std::vector<std::vector<Location>> locate(std::span<const Address> addresses) = 0;

  /// At first it leaves out the packs that other hosts wrote in bulk. After this call it answers
  /// for the whole store, which may take a read of every pack's table. Returns false if it did
  /// already.
  virtual bool widen() = 0;

  /// For any number of addresses. `take` gets the position of each in turn, and its first location
  /// or null.
  void locate_each(std::span<const Address> addresses,
                   const std::function<void(std::size_t, const Location*)>& take);
};

}  // namespace tensorcas
