#pragma once

// The back end through which a follower makes one update from a server. A small save is a few
// hundred kilobytes, which hold its record, its table, its nodes and its deltas. So this keeps what
// it has downloaded, asks for no byte twice, and reads ahead only where many reads have missed.

#include "tensorcas/backend.h"

namespace tensorcas {

/// What it has downloaded it takes to be still there, so it must serve only one short operation.
std::shared_ptr<Backend> downloading_once(std::shared_ptr<Backend> remote);

}  // namespace tensorcas
