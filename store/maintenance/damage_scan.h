#pragma once

// A DamageScan reads the objects of a store, and finds the packs that are damaged and the names
// that no longer load whole. It changes nothing.

#include <set>

#include "store/log/replayed_log.h"
#include "store/maintenance/thread_pool.h"
#include "tensorcas/health.h"

namespace tensorcas {

class DamageScan {
 public:
  DamageScan(Backend& backend, const ReplayedLog& log, ThreadPool& pool, bool deep);

  /// The last record that it took into account.
  std::uint64_t position() const { return position_; }
  /// With what is wrong with each.
  const std::map<const LoggedPack*, std::string>& damaged_packs() const { return damaged_packs_; }
  /// The objects that a name needs and that have no sound copy.
  const std::set<Address>& lost() const { return lost_; }
  const std::vector<Hurt>& hurt() const { return hurt_; }
  /// Those of the hurt names that need an object of which nothing at all is left.
  const std::vector<NameRecord>& gone() const { return gone_; }
  std::uint64_t read_bytes() const { return read_bytes_; }

 private:
  /// Of an object with all that is below it, from the best to the worst.
  enum class Verdict : std::uint8_t { kUnknown, kSound, kHurt, kGone };

  void read_objects(Backend& backend, ThreadPool& pool, bool deep);
  void find_damaged_packs();
  Verdict judge(const Address& root);
  bool is_hurt(const Address& root) { return judge(root) != Verdict::kSound; }
  Verdict note_lost(const Address& address);
  /// Nothing if the object is lost.
  std::optional<std::vector<Address>> children_of(const Address& address);
  Hurt describe_hurt(const NameRecord& record);

  const ReplayedLog& log_;
  std::uint64_t position_ = log_.position();
  PackReader reader_;
  std::vector<Verdict> verdicts_;  // By the objects' ids.
  std::map<const LoggedPack*, std::string> damaged_packs_;
  std::set<Address> lost_;
  std::vector<Hurt> hurt_;
  std::vector<NameRecord> gone_;
  std::uint64_t read_bytes_ = 0;
};

/// Reads and unfolds a node without the index. Throws CorruptError if that fails.
Node read_node(const ReplayedLog& log, const Address& address, PackReader& reader);

}  // namespace tensorcas
