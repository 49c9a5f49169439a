#pragma once

// Joins the structures of several checkpoints into one, for containers that hold many: an archive,
// or a folder of torch.distributed.checkpoint, in which every value is a `torch.save` of its own.

#include <deque>

#include "clients/files/objects.h"
#include "clients/files/parsed_file.h"

namespace tensorcas::files {

class NestedStructures {
 public:
  /// Takes over the structure of a file that is not opaque. Its tensors become the entries from
  /// `first_entry` on.
  Ref adopt(const ParsedFile& inner, std::size_t first_entry);
  /// Stands for one entry, as a plain tensor.
  Ref tensor(std::size_t entry) { return make_.persistent(make_(entry)); }

  /// Pickles dicts nested by the keys, in which an integer is a position in a list. Nothing if the
  /// keys make no tree. A value with an empty key is the whole.
  std::optional<Bytes> nest(std::span<const std::pair<KeyPath, Ref>> values);

 private:
  /// The values all have `depth` keys in common. Null if they make no tree.
  Ref branch(std::span<const std::pair<KeyPath, Ref>* const> values, std::size_t depth);

  pickle::Document own_;
  Builder make_{own_};
  std::deque<pickle::Document> adopted_;
};

}  // namespace tensorcas::files
