#pragma once

// Freeing space begins with a commit, which itself needs space and an inode. So a store keeps a few
// small files in reserve. On a full disk a record takes the place of one of those, and a file that
// gc deletes becomes the next. Another job that keeps filling the disk never gets that space.

#include <cstddef>

#include "tensorcas/backend.h"
#include "tensorcas/error.h"

namespace tensorcas {

inline constexpr std::size_t kReserveFileSize = std::size_t{16} << 10;

bool is_out_of_space(const IoError& error);

/// Creates the missing files of the reserve, as far as there is room.
void restore_reserve(Backend& backend);

/// Frees what is not needed for records, to make room for a small pack. False if there is none.
bool release_reserve(Backend& backend);

/// put_if_absent(), which draws on the reserve if the disk is full.
bool put_using_reserve(Backend& backend, const std::string& name, ByteSpan bytes);

/// Deletes files, and returns a flag for each that is gone. In a folder with the sticky bit,
/// another user's file is left to that user. If they are `finished`, so that no writer can have one
/// open, it first refills the reserve from their space.
std::vector<std::uint8_t> remove_files(Backend& backend, std::span<const std::string> names,
                                       bool finished = true);

/// What put_using_reserve() can still write on a full disk.
std::uint64_t reserve_size(Backend& backend);

}  // namespace tensorcas
