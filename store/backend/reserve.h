#pragma once

// Freeing space begins with a commit, which needs space. So a store keeps some in a file of its
// own.

#include <functional>

#include "tensorcas/backend.h"
#include "tensorcas/error.h"

namespace tensorcas {

bool is_out_of_space(const IoError& error);

/// Creates the reserve if it is missing and there is room.
void restore_reserve(Backend& backend);

/// Runs `commit`, and once more without the reserve if the disk is full.
void with_reserve(Backend& backend, const std::function<void()>& commit);

}  // namespace tensorcas
