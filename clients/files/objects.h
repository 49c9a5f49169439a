// The names with which the readers and writers of checkpoint files take pickles apart and make
// them.
#pragma once

#include "clients/pickle/access.h"
#include "clients/pickle/builder.h"
#include "clients/structure/structure.h"

namespace tensorcas::files {

using pickle::as;
using pickle::Builder;
using pickle::callee_of;
using pickle::count_in;
using pickle::elements_of;
using pickle::followed;
using pickle::must_be;
using pickle::Ref;
using structure::children_of;
using structure::kRebuildWithState;
using structure::Reference;
using structure::reference_in;
using structure::tensor_state_of;

}  // namespace tensorcas::files
