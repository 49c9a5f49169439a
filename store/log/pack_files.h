#pragma once

// These functions list the packs of a store and read their tables. The log says which packs count,
// and each pack's table says which objects it holds.

#include "store/format/pack.h"
#include "tensorcas/backend.h"

namespace tensorcas {

std::vector<PackId> list_packs(Backend& backend);

/// Calls `read`, but what a disk cannot read on a second try is a CorruptError.
std::size_t read_from_pack(FileReader& file, std::uint64_t offset, MutableByteSpan into,
                           decltype(&FileReader::read) read = &FileReader::read);

/// Whether the file is there, with the size and the table that were written.
bool is_intact(Backend& backend, const PackRef& pack);

/// Throws CorruptError if the file is missing, has another size, or its table is damaged.
std::vector<PackEntry> read_pack_table(Backend& backend, const PackRef& pack);

}  // namespace tensorcas
