#pragma once

namespace tensorcas::python {

/// Makes each C++ error surface as the class of the same name in tensorcas.errors.
void register_errors();

}  // namespace tensorcas::python
