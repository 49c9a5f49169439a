#include "store/log/commit.h"

#include <fmt/core.h>
#include <cerrno>

#include "store/backend/reserve.h"
#include "store/log/log_files.h"
#include "tensorcas/display.h"

namespace tensorcas {

bool commit_record(Backend& backend, const std::function<std::uint64_t()>& catch_up,
                   const PrepareChanges& prepare, bool is_maintenance) {
  bool has_won = false;
  for (std::uint64_t number = 0; !has_won;) {
    const std::uint64_t taken = std::exchange(number, catch_up() + 1);
    if (number == taken) {
      throw IoError(EAGAIN, fmt::format("{} in the store {} exists but cannot be read; try again",
                                        log_file(number), quote(backend.location())));
    }
    const std::vector<Change> changes = prepare();
    if (changes.empty()) return false;
    const auto append = [&] { has_won = try_append(backend, number, changes); };
    const bool makes_room = count_of<RemoveName>(changes) > 0 && count_of<SetName>(changes) == 0;
    is_maintenance || makes_room ? with_reserve(backend, append) : append();
  }
  return true;
}

}  // namespace tensorcas
