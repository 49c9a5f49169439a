#pragma once

// An ObjectTable lists every stored copy of every object, for gc, check and repair. A large store
// has hundreds of millions, so each takes about 90 bytes here, and a delta 32 more.
//
// The copies are numbered in the order in which they were added, and references to them stay valid.
// Many threads may read the table at once, while none adds to it.

#include <atomic>
#include <deque>

#include "store/format/pack.h"

namespace tensorcas {

enum class Health : std::uint8_t { kUnread, kSound, kDamaged };

struct LoggedPack : PackStatus {
  bool has_table = false;
  std::string table_problem{};   ///< Why it has none. Its objects then count as missing.
  std::uint32_t first_copy = 0;  ///< The numbers of its copies follow this one without a gap.
  std::uint32_t copy_count = 0;
  std::uint64_t object_bytes = 0;  ///< What they take, with their rows of the table.
  /// Of the file as a whole, even if its parity makes up for the damage.
  mutable std::atomic<Health> health = Health::kUnread;
  bool is_deleted = false;  ///< Whether its file is known to be gone.
};

class StoredCopy {
 public:
  /// A Lineage whose base's address is kept elsewhere, nearly always in the base's own entry.
  struct Ancestry {
    const Address* base;
    std::uint64_t history;
    std::uint64_t run_bytes;
    std::uint16_t run_length;
    Elements elements;
    std::uint32_t generation;
  };

  StoredCopy(const PackEntry& entry, const LoggedPack& in, const Ancestry* of, std::uint32_t own,
             std::uint32_t older);

  Slot slot() const;
  Copy copy() const { return {pack.ref.id, slot()}; }
  /// Null for a whole copy.
  const Address* base() const { return needs_base(codec_) ? ancestry->base : nullptr; }

  const Address address;
  const LoggedPack& pack;
  const Ancestry* const ancestry;
  const std::uint32_t number;
  const std::uint32_t size;
  const Form form;
  const std::uint8_t depth;
  mutable std::atomic<Health> health = Health::kUnread;

 private:
  friend class ObjectTable;

  Codec codec_;
  std::uint32_t older_;  // The copy with the same address that was added before, or this one.
  std::uint32_t offset_;
  std::uint32_t stored_size_;
  std::uint64_t checksum_;
};

class ObjectTable {
 public:
  void add(LoggedPack& pack, std::span<const PackEntry> entries);

  std::size_t size() const { return copies_.size(); }
  const StoredCopy& operator[](std::size_t number) const { return copies_[number]; }
  auto begin() const { return copies_.begin(); }
  auto end() const { return copies_.end(); }

  /// Those in live packs, then those in retired ones; newest first within each.
  std::vector<const StoredCopy*> copies_of(const Address& address) const;
  /// The number of the first copy that it ever had, which callers use in the place of its address.
  std::optional<std::uint32_t> id_of(const Address& address) const;

 private:
  static constexpr std::uint32_t kEmpty = UINT32_MAX;

  std::size_t bucket_of(const Address& address) const;
  const StoredCopy* newest(const Address& address) const;
  const StoredCopy* older(const StoredCopy& copy) const {
    return copy.older_ != copy.number ? &copies_[copy.older_] : nullptr;
  }
  void grow();

  std::deque<StoredCopy> copies_;
  std::deque<StoredCopy::Ancestry> ancestries_;
  std::deque<Address> unknown_bases_;
  // An open hash table, with the number of the newest copy of each address.
  std::vector<std::uint32_t> buckets_ = std::vector<std::uint32_t>(1024, kEmpty);
  std::uint64_t seed_ = random_word() | 1;
};

}  // namespace tensorcas
