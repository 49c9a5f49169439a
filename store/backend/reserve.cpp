#include "store/backend/reserve.h"

#include <algorithm>
#include <cerrno>
#include <random>

#include "store/backend/file_names.h"
#include "store/backend/latency.h"

namespace tensorcas {
namespace {

/// A prune and a gc write up to eight small files before they can delete one, and perhaps a pack.
constexpr int kReserveFiles = 16;
constexpr std::size_t kFilesForRecords = 8;

std::vector<std::string> reserve_files(Backend& backend, bool that_exist) {
  std::vector<std::string> names;
  if (!backend.free_space()) return names;
  const std::vector<std::string> listed = backend.list(kReserveFolder);
  for (int i = 0; i < kReserveFiles; ++i) {
    if ((std::ranges::count(listed, std::to_string(i)) != 0) == that_exist)
      names.push_back(kReserveFolder + ("/" + std::to_string(i)));
  }
  return names;
}

/// It is noise, which a compressing file system cannot shrink.
Bytes filler() {
  Bytes noise(kReserveFileSize);
  std::minstd_rand generator;
  for (std::byte& byte : noise) byte = static_cast<std::byte>(generator());
  return noise;
}

}  // namespace

bool is_out_of_space(const IoError& error) {
  return error.code() == ENOSPC || error.code() == EDQUOT;
}

void restore_reserve(Backend& backend) {
  const Bytes noise = filler();
  try {
    for (const std::string& name : reserve_files(backend, false)) backend.put_unsynced(name, noise);
  } catch (const IoError& error) {
    // Another gc may have taken the unfinished file for a leftover.
    if (!is_out_of_space(error) && error.code() != ENOENT) throw;
  }
}

std::uint64_t reserve_size(Backend& backend) {
  return reserve_files(backend, true).size() * kReserveFileSize;
}

bool release_reserve(Backend& backend) {
  const std::vector<std::string> files = reserve_files(backend, true);
  for (std::size_t i = kFilesForRecords; i < files.size(); ++i) backend.remove(files[i]);
  return files.size() > kFilesForRecords;
}

bool put_using_reserve(Backend& backend, const std::string& name, ByteSpan bytes) {
  try {
    return backend.put_if_absent(name, bytes);
  } catch (const IoError& error) {
    if (!is_out_of_space(error)) throw;
    const std::vector<std::string> donors = reserve_files(backend, true);
    const std::size_t needed = bytes.size() / kReserveFileSize + 1;
    if (donors.size() < needed) throw;
    for (std::size_t i = 1; i < needed; ++i) backend.remove(donors[i]);
    return backend.put_in_place_of(donors.front(), name, bytes);
  }
}

std::vector<std::uint8_t> remove_files(Backend& backend, std::span<const std::string> names,
                                       bool finished) {
  std::vector<std::uint8_t> is_gone(names.size());
  if (names.empty()) return is_gone;
  const std::vector<std::string> wanted = reserve_files(backend, false);
  parallel_requests(backend, names.size(), [&](std::size_t i) {
    try {
      try {
        if (finished && i < wanted.size()) backend.put_in_place_of(names[i], wanted[i], filler());
      } catch (const IoError& error) {
        if (!is_out_of_space(error)) throw;
      }
      backend.remove(names[i]);
      is_gone[i] = 1;
    } catch (const IoError& error) {
      if (error.code() != EPERM) throw;
    }
  });
  return is_gone;
}

}  // namespace tensorcas
