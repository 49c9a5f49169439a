// Reads the state dict out of a whole `torch.nn.Module` that was pickled, without its code. Every
// module keeps its tensors and children in the same three attributes, whatever its class.
#pragma once

#include "clients/structure/children.h"

namespace tensorcas::structure {

bool is_module(Ref object);

/// Its parameters and persistent buffers, with the keys and in the order of `state_dict()`. What
/// only its code could add, such as extra state, is not among them.
std::vector<std::pair<std::string, Ref>> state_of_module(Ref module);

}  // namespace tensorcas::structure
