#pragma once

// These functions list the packs of a store and read their tables. The log says which packs count,
// and each pack's table says which objects it holds.

#include "store/log/mended_pack.h"

namespace tensorcas {

/// Those that are files of their own.
std::vector<PackId> list_packs(Backend& backend);

/// Whether the file is there, with the size and the table that were written.
bool is_intact(Backend& backend, const PackRef& pack);

/// Throws CorruptError if the file is missing, or its table is damaged beyond its parity. If the
/// parity was needed, it sets `was_mended`.
std::vector<PackEntry> read_pack_table(Backend& backend, const PackRef& pack,
                                       bool* was_mended = nullptr);

/// The bytes of the record in an inline pack, not yet checked. Throws CorruptError if it finds
/// none.
Bytes read_inline_record(FileReader& file, std::uint64_t number);

}  // namespace tensorcas
