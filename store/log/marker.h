#pragma once

// Empty files that tell gc about operations in progress. They spare those operations a failure,
// and explain the packs of one that died. Safety never rests on them.

#include <string>
#include <vector>

#include "store/format/pack.h"
#include "tensorcas/retention.h"

namespace tensorcas {

/// All of it is in the file's name.
struct MarkerInfo {
  std::uint64_t position = 0;  ///< The last record that the operation had seen when it began.
  std::int64_t began_at_s = 0;
  std::uint64_t host = 0;
  std::int64_t pid = 0;
  WriterTag tag = 0;

  std::string file() const;
  /// Whether its process has died or given up, or its time is `grace` away from this host's.
  bool has_expired(std::chrono::seconds grace = kDefaultGrace) const;
};

std::vector<MarkerInfo> list_markers(Backend& backend);

/// A marker with this tag says when the store was upgraded. Programs of version 1 may be running
/// until it expires, and a gc among them has no marker of its own.
inline constexpr WriterTag kUpgradeTag = 2;
void mark_upgrade(Backend& backend);

/// Exists for the length of one operation.
class Marker {
 public:
  /// An operation that is quick, and can simply start again, spares itself the file until need().
  enum class When { kNow, kIfNeeded };

  Marker(Backend& backend, std::uint64_t position, When when = When::kNow);
  Marker(const Marker&) = delete;
  Marker& operator=(const Marker&) = delete;
  ~Marker();

  /// Creates the file, unless it exists.
  void need();

  std::uint64_t position() const { return info_.position; }
  WriterTag tag() const { return info_.tag; }
  const MarkerInfo& info() const { return info_; }

  /// If not, a repair may have taken this tag's packs for those of a lost record.
  bool still_counts() const { return !info_.has_expired() && backend_.open(info_.file()); }

  /// Leaves an expired marker behind, so that gc may remove this tag's uncommitted packs.
  void abandon() { abandoned_ = true; }
  /// Says that another process may commit this tag's packs, and will then remove the file.
  void lend() { is_lent_ = true; }

 private:
  Backend& backend_;
  MarkerInfo info_;
  bool has_file_ = false;
  bool abandoned_ = false;
  bool is_lent_ = false;
};

}  // namespace tensorcas
