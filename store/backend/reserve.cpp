#include "store/backend/reserve.h"

#include <cerrno>
#include <random>

namespace tensorcas {
namespace {

constexpr const char* kReserveFile = "reserve";
constexpr std::size_t kReserveSize = std::size_t{128} << 10;

}  // namespace

bool is_out_of_space(const IoError& error) {
  return error.code() == ENOSPC || error.code() == EDQUOT;
}

void restore_reserve(Backend& backend) {
  if (!backend.free_space() || backend.open(kReserveFile)) return;
  Bytes noise(kReserveSize);  // Which a compressing file system cannot shrink.
  std::minstd_rand generator;
  for (std::byte& byte : noise) byte = static_cast<std::byte>(generator());
  try {
    backend.put_unsynced(kReserveFile, noise);
  } catch (const IoError& error) {
    if (!is_out_of_space(error)) throw;
  }
}

void with_reserve(Backend& backend, const std::function<void()>& commit) {
  try {
    return commit();
  } catch (const IoError& error) {
    if (!is_out_of_space(error) || !backend.open(kReserveFile)) throw;
  }
  backend.remove(kReserveFile);
  commit();
}

}  // namespace tensorcas
