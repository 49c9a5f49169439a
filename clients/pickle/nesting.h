#pragma once

// A snapshot that was saved without a structure, such as a safetensors file, has only keys. This
// builds the nested dicts that those keys imply, so that readers can treat all snapshots alike.

#include <span>

#include "clients/pickle/document.h"
#include "tensorcas/snapshot.h"

namespace tensorcas::pickle {

/// The structure of a snapshot that has none: its entries in dicts, nested by their keys. Null if a
/// key is empty, is too deep or clashes with another; `clash` then gets it.
Ref nest_by_key(std::span<const Entry> entries, Document& document, KeyPath* clash = nullptr);

}  // namespace tensorcas::pickle
