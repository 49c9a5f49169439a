#pragma once

// Trouble with the index. The log handles both kinds, so neither reaches a caller.

#include <stdexcept>

namespace tensorcas {

/// Its contents cannot be trusted: rebuild it.
class IndexDamaged : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Its folder is unwritable, full, or locked by a process that has stopped: use another folder.
class IndexUnavailable : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

/// Throws one of the above unless `status` is LMDB's or the system's code for success.
void check_index(int status);

[[noreturn]] void throw_damaged_page();

}  // namespace tensorcas
