#pragma once

// Turns the objects of a Document back into a pickle. The caller may replace objects on the way,
// which is how tensors move between a checkpoint file and a snapshot.

#include <functional>

#include "clients/pickle/document.h"

namespace tensorcas::pickle {

/// Returns what to write in an object's place, or the object. Equal results stay one object.
using Substitute = std::function<Ref(Ref)>;

/// Pickles objects as read() returns them, and keeps their sharing and their cycles. Protocol 2
/// uses only the opcodes that `torch.load` accepts with `weights_only=True`, unless a cycle passes
/// through a tuple, a set or a call's arguments. Throws LimitError if cycles lead too deep.
Bytes dump(Ref root, int protocol, const Substitute& substitute);

}  // namespace tensorcas::pickle
