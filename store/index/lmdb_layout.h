#pragma once

// This is how LMDB 0.9 lays out a file with one database and no duplicate keys. Its own header does
// not say. Whatever the bytes are, these views throw IndexDamaged rather than read outside them.
//
// The file is an array of pages. The first two take turns to say where the roots of two B+ trees
// are: one of the entries, and one of the lists of free pages. A value that is too large for a leaf
// lies in a run of overflow pages. A transaction changes no page that is in use, but copies it to a
// free one.

#include <bit>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

#include "store/index/errors.h"
#include "support/bytes.h"

namespace tensorcas::lmdb {

static_assert(sizeof(std::size_t) == 8 && std::endian::native == std::endian::little);

using PageNumber = std::uint64_t;

inline constexpr std::size_t kPageHeaderSize = 16;
inline constexpr unsigned kMaxDepth = 32;

inline void expect_intact(bool condition) {
  if (!condition) throw_damaged_page();
}

inline ByteSpan part_of(ByteSpan bytes, std::size_t offset, std::size_t size) {
  expect_intact(offset <= bytes.size() && size <= bytes.size() - offset);
  return {bytes.data() + offset, size};
}

template <class T>
T field_at(ByteSpan bytes, std::size_t offset) {
  T value;
  std::memcpy(&value, part_of(bytes, offset, sizeof value).data(), sizeof value);
  return value;
}

struct Tree {
  std::uint32_t page_size;  ///< Only in the tree of free lists.
  std::uint16_t flags;
  std::uint16_t depth;  ///< 0 if it is empty, and 1 if the root is a leaf.
  std::uint64_t branch_pages, leaf_pages, overflow_pages, entry_count;
  PageNumber root;
};

/// What follows the header in each of the first two pages.
struct Meta {
  std::uint32_t magic, version;
  std::uint64_t address, map_size;
  Tree free_lists, entries;
  PageNumber last_page;
  std::uint64_t transaction;
};

/// A branch or a leaf: a header, the offsets of its nodes in the order of their keys, a gap, and
/// the nodes.
class Page {
 public:
  Page() = default;
  explicit Page(ByteSpan bytes) : bytes_(bytes) {}

  ByteSpan before_gap() const { return part_of(bytes_, 0, gap_start()); }
  ByteSpan after_gap() const { return part_of(bytes_, gap_end(), bytes_.size() - gap_end()); }

  std::size_t count() const { return (gap_start() - kPageHeaderSize) / sizeof(Offset); }

  /// The first key of a branch means nothing.
  std::string_view key(std::size_t i) const {
    const Node at = node(i);
    return {reinterpret_cast<const char*>(part_of(bytes_, at.key_offset, at.key_size).data()),
            at.key_size};
  }

  /// In a branch, the page with the keys from key(i) up to the next.
  PageNumber child(std::size_t i) const {
    const Node at = node(i);
    return at.size | PageNumber{at.flags} << 32;
  }

  std::size_t value_size(std::size_t i) const { return node(i).size; }

  /// In a leaf, the page after whose header the value begins, unless it is a local_value().
  std::optional<PageNumber> overflow_page(std::size_t i) const {
    constexpr std::uint16_t kOverflows = 1;
    const Node at = node(i);
    if ((at.flags & kOverflows) == 0) return std::nullopt;
    return field_at<PageNumber>(bytes_, at.key_offset + at.key_size);
  }

  ByteSpan local_value(std::size_t i) const {
    const Node at = node(i);
    return part_of(bytes_, at.key_offset + at.key_size, at.size);
  }

 private:
  using Offset = std::uint16_t;
  struct Node {
    std::uint32_t size;
    std::uint16_t flags, key_size;
    std::size_t key_offset;
  };

  std::size_t gap_start() const { return field_at<Offset>(bytes_, 12); }
  std::size_t gap_end() const { return field_at<Offset>(bytes_, 14); }

  Node node(std::size_t i) const {
    const std::size_t offset = field_at<Offset>(bytes_, kPageHeaderSize + i * sizeof(Offset));
    const auto header = field_at<std::uint64_t>(bytes_, offset);
    return {static_cast<std::uint32_t>(header), static_cast<std::uint16_t>(header >> 32),
            static_cast<std::uint16_t>(header >> 48), offset + sizeof header};
  }

  ByteSpan bytes_;
};

}  // namespace tensorcas::lmdb
